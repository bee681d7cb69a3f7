package wire

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
)

// The tags on requests describe them in the OpenAPI document.

// ReceiveRequest asks a source for messages.
type ReceiveRequest struct {
	Max         int64            `json:"max,omitempty" minimum:"1" maximum:"1000" example:"10" doc:"The most messages to take. The default is 1."`
	WaitMillis  int64            `json:"wait_ms,omitempty" minimum:"0" maximum:"60000" example:"20000" doc:"How long to wait for the first message. The default is 0."`
	LeaseMillis int64            `json:"lease_ms,omitempty" minimum:"100" maximum:"43200000" doc:"The time to settle. The default is the source's."`
	Selector    string           `json:"selector,omitempty" example:"region = 'eu'" doc:"Takes only the messages that match, and leaves the rest for others."`
	AckMode     core.AckMode     `json:"ack_mode,omitempty" doc:"client, the default, or at_most_once."`
	Plugins     []core.PluginRef `json:"plugins,omitempty" doc:"Run after the selector and the source's own plugins."`
	Typed       bool             `json:"typed,omitempty" doc:"Give every number among the properties with its JMS type."`
	Consumer    string           `json:"consumer,omitempty" doc:"A label for reports."`
	Ack         []string         `json:"ack,omitempty" maxItems:"1000" doc:"Receipts to ack first, in the same round trip."`
}

// AckRequest finishes messages.
type AckRequest struct {
	Receipts []string `json:"receipts" maxItems:"1000"`
}

// NackRequest hands messages back.
type NackRequest struct {
	Receipts    []string `json:"receipts" maxItems:"1000"`
	DelayMillis *int64   `json:"delay_ms,omitempty" minimum:"0" doc:"The wait before the next delivery. The default is the source's backoff; 0 is JMS recover."`
	Reason      string   `json:"reason,omitempty" example:"the card was declined" doc:"Kept as the delivery's last_error."`
	DeadLetter  bool     `json:"dead_letter,omitempty" doc:"Make them dead now."`
	Release     bool     `json:"release,omitempty" doc:"They were not worked on: make them ready now, and count no delivery."`
}

// ExtendRequest asks for more time.
type ExtendRequest struct {
	Receipts    []string `json:"receipts" maxItems:"1000"`
	LeaseMillis int64    `json:"lease_ms,omitempty" minimum:"100" maximum:"43200000" doc:"The new lease, counted from now. The default is the source's."`
}

// ParseReceive reads a receive, and checks its numbers.
func ParseReceive(data []byte) (ReceiveRequest, error) {
	r := ReceiveRequest{Max: 1}
	err := scan(TrimBOM(data), func(s *scanner) error {
		return s.record("the request", "max, wait_ms, lease_ms, selector, ack_mode, plugins, typed, consumer, ack", func(name string) (err error) {
			switch name {
			case "max":
				r.Max, err = s.integerIn(name, 1, core.MaxBatch)
			case "wait_ms":
				r.WaitMillis, err = s.wait(name)
			case "lease_ms":
				r.LeaseMillis, err = s.lease(name)
			case "selector":
				r.Selector, err = s.text(name)
			case "ack_mode":
				var mode string
				mode, err = s.text(name)
				r.AckMode = core.AckMode(mode)
			case "plugins":
				r.Plugins, err = s.plugins(name)
			case "typed":
				r.Typed, err = s.boolean(name)
			case "consumer":
				r.Consumer, err = s.text(name)
			case "ack":
				r.Ack, err = s.receipts(name)
			default:
				err = errUnknown
			}
			return err
		})
	})
	return r, err
}

// ParseAck reads an ack.
func ParseAck(data []byte) (r AckRequest, err error) {
	r.Receipts, err = parseSettling(lenient, data, "receipts", func(*scanner, string) error { return errUnknown })
	return r, err
}

// A reason is often a stack trace cut in mid-character, and the failure must be
// recorded all the same.
var mendText = jsontext.AllowInvalidUTF8(true)

// ParseNack reads a nack, and cleans its reason.
func ParseNack(data []byte) (NackRequest, error) {
	var r NackRequest
	receipts, err := parseSettling(mendText, data, "receipts, delay_ms, reason, dead_letter, release", func(s *scanner, name string) (err error) {
		switch name {
		case "delay_ms":
			r.DelayMillis = new(int64)
			*r.DelayMillis, err = s.integerIn(name, 0, core.MaxMillis)
		case "reason":
			r.Reason, err = s.text(name)
		case "dead_letter":
			r.DeadLetter, err = s.boolean(name)
		case "release":
			r.Release, err = s.boolean(name)
		default:
			err = errUnknown
		}
		return err
	})
	if err == nil && r.Release && (r.DeadLetter || r.DelayMillis != nil && *r.DelayMillis > 0) {
		err = core.Errorf(core.Invalid, "release makes messages ready at once, so it cannot go with dead_letter or delay_ms")
	}
	r.Receipts, r.Reason = receipts, core.CleanText(r.Reason)
	return r, err
}

// ParseExtend reads an extension of leases.
func ParseExtend(data []byte) (ExtendRequest, error) {
	var lease int64
	receipts, err := parseSettling(lenient, data, "receipts, lease_ms", func(s *scanner, name string) (err error) {
		if name != "lease_ms" {
			return errUnknown
		}
		lease, err = s.lease(name)
		return err
	})
	return ExtendRequest{Receipts: receipts, LeaseMillis: lease}, err
}

func parseSettling(options jsontext.Options, data []byte, known string, other func(*scanner, string) error) (receipts []string, err error) {
	err = scanWith(options, TrimBOM(data), func(s *scanner) error {
		return s.record("the request", known, func(name string) (err error) {
			if name != "receipts" {
				return other(s, name)
			}
			receipts, err = s.receipts(name)
			return err
		})
	})
	if err == nil && receipts == nil {
		err = core.Errorf(core.Invalid, `receipts is missing; send {"receipts": ["..."]} with the receipt of each message`)
	}
	return receipts, err
}

func (s *scanner) receipts(what string) ([]string, error) {
	receipts := []string{}
	err := s.array(what, func() error {
		receipt, err := s.text("a receipt")
		receipts = append(receipts, receipt)
		return err
	})
	return receipts, err
}

func (s *scanner) plugins(what string) (refs []core.PluginRef, err error) {
	err = s.array(what, func() error {
		var ref core.PluginRef
		err := s.record("a plugin", "name, config", func(name string) (err error) {
			switch name {
			case "name":
				ref.Name, err = s.text(name)
			case "config":
				ref.Config, err = s.copyValue()
			default:
				err = errUnknown
			}
			return err
		})
		refs = append(refs, ref)
		return err
	})
	return refs, err
}

func (s *scanner) copyValue() ([]byte, error) {
	value, err := s.value()
	return bytes.Clone(value), err
}

func (s *scanner) wait(what string) (int64, error) {
	return s.integerIn(what, 0, core.MaxWait.Milliseconds())
}

func (s *scanner) lease(what string) (int64, error) {
	return s.integerIn(what, core.MinLease.Milliseconds(), core.MaxLease.Milliseconds())
}
