package wire

import (
	"github.com/postern/postern/internal/core"
)

// SendRequest is messages for one destination.
type SendRequest struct {
	Messages []*core.Message `json:"messages" minItems:"1" maxItems:"1000" doc:"All are stored, or none."`
}

// RepliesRequest is a send that waits for replies.
type RepliesRequest struct {
	Messages   []*core.Message `json:"messages" minItems:"1" maxItems:"1000" doc:"The gateway sets their reply_to, and a missing correlation_id and ttl_ms."`
	Replies    int64           `json:"replies,omitempty" minimum:"1" maximum:"1000" example:"1" doc:"How many replies to wait for. On a queue the default is the number of messages; a topic needs it."`
	WaitMillis int64           `json:"wait_ms,omitempty" minimum:"0" maximum:"60000" example:"500" doc:"How long to wait for them. The default is 30 s."`
}

// TransactionRequest is acks and sends that commit together.
type TransactionRequest struct {
	Ack  []string          `json:"ack,omitempty" maxItems:"1000" doc:"Receipts, all of which must be current."`
	Send []TransactionSend `json:"send,omitempty" maxItems:"1000" example:"[{\"destination\":\"queues/invoices\",\"messages\":[{\"body\":\"due\"}]}]" doc:"At most 1,000 messages in all."`
}

// TransactionSend is a transaction's messages for one destination.
type TransactionSend struct {
	Destination core.Path       `json:"destination" example:"queues/invoices" doc:"A queue or a topic."`
	Messages    []*core.Message `json:"messages" minItems:"1" maxItems:"1000" doc:"In send order."`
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
	r, err := parse(lenient, data, RepliesRequest{WaitMillis: defaultReplyWaitMillis})
	if err == nil && len(r.Messages) == 0 {
		err = errNoMessages
	}
	return r, err
}

// ParseTransaction reads a transaction.
func ParseTransaction(data []byte) (TransactionRequest, error) {
	return parse(lenient, data, TransactionRequest{})
}

func (s *scanner) sends(what string) (sends []TransactionSend, err error) {
	total := 0
	err = s.array(what, func() error {
		var send TransactionSend
		if err := s.record("a send", &send); err != nil {
			return err
		}
		if send.Destination, err = core.ParseDestination(string(send.Destination)); err != nil {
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
