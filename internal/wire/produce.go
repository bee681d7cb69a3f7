package wire

import (
	"encoding/json"

	"github.com/postern/postern/internal/core"
)

// The tags on requests describe them in the OpenAPI document.

// SendRequest is messages for one destination.
type SendRequest struct {
	Messages []*core.Message `json:"messages" minItems:"1" maxItems:"1000" doc:"All are stored, or none."`
}

// RepliesRequest is a send that waits for replies.
type RepliesRequest struct {
	Messages   []*core.Message `json:"messages" minItems:"1" maxItems:"1000" doc:"The gateway sets their reply_to, and a missing correlation_id and ttl_ms."`
	Replies    int64           `json:"replies,omitempty" minimum:"1" maximum:"1000" doc:"How many replies to wait for. On a queue the default is the number of messages; a topic needs it."`
	WaitMillis int64           `json:"wait_ms,omitempty" minimum:"0" maximum:"60000" doc:"How long to wait for them. The default is 30 s."`
}

// TransactionRequest is acks and sends that commit together.
type TransactionRequest struct {
	Ack  []string          `json:"ack,omitempty" maxItems:"1000" doc:"Receipts, all of which must be current."`
	Send []TransactionSend `json:"send,omitempty" doc:"At most 1,000 messages in all."`
}

// TransactionSend is a transaction's messages for one destination.
type TransactionSend struct {
	Destination core.Path       `json:"destination" example:"queues/invoices"`
	Messages    []*core.Message `json:"messages" minItems:"1" maxItems:"1000"`
}

// SelectorCheck tries a selector on a message that is not sent.
type SelectorCheck struct {
	Selector string        `json:"selector" example:"region = 'eu' AND qty > 1"`
	Message  *core.Message `json:"message,omitempty" doc:"The default is an empty message."`
}

// PluginTest tries a plugin on a message that is not sent.
type PluginTest struct {
	Message *core.Message   `json:"message,omitempty" doc:"The default is an empty message."`
	Config  json.RawMessage `json:"config,omitempty" doc:"Any JSON, handed to the plugin first."`
}

const defaultReplyWaitMillis = 30_000

// ParseSend reads a send.
func ParseSend(data []byte) (messages []*core.Message, err error) {
	err = scan(TrimBOM(data), func(s *scanner) error {
		return s.object("the request", func(name string) (err error) {
			if name != "messages" {
				return core.Errorf(core.Invalid, `unknown field %.100q; a send is {"messages": [{"body": ...}, ...]}`, name)
			}
			messages, err = s.messages()
			return err
		})
	})
	if err == nil && len(messages) == 0 {
		err = errNoMessages
	}
	return messages, err
}

// ParseRequest reads a send that waits for replies.
func ParseRequest(data []byte) (RepliesRequest, error) {
	r := RepliesRequest{WaitMillis: defaultReplyWaitMillis}
	err := scan(TrimBOM(data), func(s *scanner) error {
		return s.record("the request", "messages, replies, wait_ms", func(name string) (err error) {
			switch name {
			case "messages":
				r.Messages, err = s.messages()
			case "replies":
				r.Replies, err = s.integerIn(name, 1, core.MaxBatch)
			case "wait_ms":
				r.WaitMillis, err = s.wait(name)
			default:
				err = errUnknown
			}
			return err
		})
	})
	if err == nil && len(r.Messages) == 0 {
		err = errNoMessages
	}
	return r, err
}

// ParseTransaction reads a transaction.
func ParseTransaction(data []byte) (TransactionRequest, error) {
	var r TransactionRequest
	err := scan(TrimBOM(data), func(s *scanner) error {
		return s.record("the request", "ack, send", func(name string) (err error) {
			switch name {
			case "ack":
				r.Ack, err = s.receipts(name)
			case "send":
				r.Send, err = s.sends(name)
			default:
				err = errUnknown
			}
			return err
		})
	})
	return r, err
}

func (s *scanner) sends(what string) (sends []TransactionSend, err error) {
	total := 0
	err = s.array(what, func() error {
		var destination string
		var send TransactionSend
		err := s.record("a send", "destination, messages", func(name string) (err error) {
			switch name {
			case "destination":
				destination, err = s.text(name)
			case "messages":
				send.Messages, err = s.messages()
			default:
				err = errUnknown
			}
			return err
		})
		if err != nil {
			return err
		}
		if send.Destination, err = core.ParseDestination(destination); err != nil {
			return core.At("destination", err)
		}
		if len(send.Messages) == 0 {
			return errNoMessages
		}
		if total += len(send.Messages); total > core.MaxBatch {
			return core.Errorf(core.Invalid, "the transaction has more than %d messages; split it", core.MaxBatch)
		}
		sends = append(sends, send)
		return nil
	})
	return sends, err
}

// ParseSelectorCheck reads a selector and the message to try it on.
func ParseSelectorCheck(data []byte) (r SelectorCheck, err error) {
	r.Message, err = parseTrial(data, "selector", func(s *scanner) (err error) {
		r.Selector, err = s.text("selector")
		return err
	})
	return r, err
}

// ParsePluginTest reads a plugin's config and the message to try it on.
func ParsePluginTest(data []byte) (r PluginTest, err error) {
	r.Message, err = parseTrial(data, "config", func(s *scanner) (err error) {
		r.Config, err = s.copyValue()
		return err
	})
	return r, err
}

func parseTrial(data []byte, other string, read func(*scanner) error) (*core.Message, error) {
	m := &core.Message{Priority: core.DefaultPriority, BodyType: core.BodyNone}
	err := scan(TrimBOM(data), func(s *scanner) error {
		return s.record("the request", "message, "+other, func(name string) (err error) {
			switch name {
			case "message":
				m, err = s.message()
				return core.At(name, err)
			case other:
				return read(s)
			}
			return errUnknown
		})
	})
	return m, err
}
