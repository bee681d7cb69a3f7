package wire

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
)

// ReceiveRequest asks a source for messages.
type ReceiveRequest struct {
	Max         int64            `json:"max,omitempty" minimum:"1" maximum:"1000" example:"10" doc:"The most messages to take. The default is 1."`
	WaitMillis  int64            `json:"wait_ms,omitempty" minimum:"0" maximum:"60000" example:"20000" doc:"How long to wait for the first message. The default is 0."`
	LeaseMillis int64            `json:"lease_ms,omitempty" minimum:"100" maximum:"43200000" doc:"The time to settle. The default is the source's."`
	Selector    string           `json:"selector,omitempty" doc:"Takes only the messages that match, and leaves the rest for others."`
	AckMode     core.AckMode     `json:"ack_mode,omitempty" enum:"client,at_most_once" doc:"The default is client."`
	Plugins     []core.PluginRef `json:"plugins,omitempty" maxItems:"16" doc:"Run after the selector and the source's own plugins."`
	Typed       bool             `json:"typed,omitempty" doc:"Give every number among the properties with its JMS type, and the items of maps and streams with the types that they were sent with."`
	Consumer    string           `json:"consumer,omitempty" doc:"A label for reports and the list of consumers. The default is the caller's name."`
	Ack         []string         `json:"ack,omitempty" maxItems:"1000" doc:"Receipts to ack first, in the same round trip."`
	Connection  string           `json:"connection,omitempty" doc:"The id of a connection. The leases end when it does."`
	MaxPerGroup int64            `json:"max_per_group,omitempty" minimum:"1" maximum:"1000" doc:"The most messages of one group to take, in order. The default is 1."`
	Follow      []string         `json:"follow,omitempty" maxItems:"1000" doc:"The latest receipt that the consumer holds of each group. It may then take the next messages of their groups too."`
}

// AckRequest finishes messages.
type AckRequest struct {
	Receipts []string `json:"receipts" maxItems:"1000" example:"[\"AAAAAAAAAAEAAAAAAAAAKkv5Ly0PZ3ri\"]" doc:"Those that came with the messages."`
}

// NackRequest hands messages back.
type NackRequest struct {
	Receipts    []string `json:"receipts" maxItems:"1000" example:"[\"AAAAAAAAAAEAAAAAAAAAKkv5Ly0PZ3ri\"]" doc:"Those that came with the messages."`
	DelayMillis *int64   `json:"delay_ms,omitempty" minimum:"0" maximum:"3153600000000" doc:"The wait before the next delivery. The default is the source's backoff; 0 is JMS recover."`
	Reason      string   `json:"reason,omitempty" example:"the card was declined" doc:"Kept as the delivery's last_error."`
	DeadLetter  bool     `json:"dead_letter,omitempty" doc:"Make them dead now."`
	Release     bool     `json:"release,omitempty" doc:"They were not worked on: make them ready now, and count no delivery."`
}

// ExtendRequest asks for more time.
type ExtendRequest struct {
	Receipts    []string `json:"receipts" maxItems:"1000" example:"[\"AAAAAAAAAAEAAAAAAAAAKkv5Ly0PZ3ri\"]" doc:"Those that came with the messages."`
	LeaseMillis int64    `json:"lease_ms,omitempty" minimum:"100" maximum:"43200000" doc:"The new lease, counted from now. The default is the source's."`
}

// ParseReceive reads a receive.
func ParseReceive(data []byte) (ReceiveRequest, error) {
	r, err := parse(lenient, data, ReceiveRequest{Max: 1})
	switch {
	case err != nil, r.AckMode == "", r.AckMode == core.AckClient, r.AckMode == core.AckAtMostOnce:
	case r.AckMode == core.AckDupsOK:
		err = core.Errorf(core.Invalid, "ack_mode dups_ok is for streams; here, pass the last batch's receipts as ack")
	default:
		err = core.Errorf(core.Invalid, `ack_mode is %.40q; it must be "client" or "at_most_once"`, r.AckMode)
	}
	return r, err
}

// ParseAck reads an ack.
func ParseAck(data []byte) (AckRequest, error) {
	r, err := parse(lenient, data, AckRequest{})
	return r, cmp.Or(err, checkPresent(r.Receipts))
}

// A reason is often a stack trace cut in mid-character, and the failure must be
// recorded all the same.
var repairText = jsontext.AllowInvalidUTF8(true)

// ParseNack reads a nack, and cleans its reason.
func ParseNack(data []byte) (NackRequest, error) {
	r, err := parse(repairText, data, NackRequest{})
	if err == nil && r.Release && (r.DeadLetter || r.DelayMillis != nil && *r.DelayMillis > 0) {
		err = core.Errorf(core.Invalid, "release makes messages ready at once, so it cannot go with dead_letter or delay_ms")
	}
	r.Reason = core.CleanText(r.Reason)
	return r, cmp.Or(err, checkPresent(r.Receipts))
}

// ParseExtend reads an extension of leases.
func ParseExtend(data []byte) (ExtendRequest, error) {
	r, err := parse(lenient, data, ExtendRequest{})
	return r, cmp.Or(err, checkPresent(r.Receipts))
}

func checkPresent(receipts []string) error {
	if receipts == nil {
		return core.Errorf(core.Invalid, `receipts is missing; send {"receipts": ["..."]} with the receipt of each message`)
	}
	return nil
}
