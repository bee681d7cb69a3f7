package postern

import (
	"cmp"
	"context"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// Send stores up to 1,000 messages, all or none. Its retries share an
// idempotency key, so they never double a message.
func (c *Connection) Send(ctx context.Context, destination string, messages ...Message) ([]api.Sent, error) {
	encoded, err := encodeAll(messages)
	if err != nil {
		return nil, err
	}
	var result api.SendResult
	err = c.post(ctx, destination+"/send", api.SendRequest{Messages: encoded}, &result)
	return result.Messages, err
}

// RequestOptions says when a Request is over.
type RequestOptions struct {
	// Replies is how many to wait for. On a queue the default is one for each message; a topic needs it.
	Replies int
	// Wait is at most a minute. The default is 30 s.
	Wait time.Duration
}

// Request sends messages and returns the replies that come in time, which may be
// none. It is not repeated once a gateway may have taken it.
func (c *Connection) Request(ctx context.Context, destination string, options RequestOptions, messages ...Message) ([]*Received, error) {
	encoded, err := encodeAll(messages)
	if err != nil {
		return nil, err
	}
	request := api.RepliesRequest{Messages: encoded, Replies: optional(int64(options.Replies)), WaitMs: optional(millis(options.Wait))}
	var result api.RepliesResult
	err = c.post(ctx, destination+"/request", request, &result)
	return received(result.Messages), err
}

// Reply sends reply to request's ReplyTo. Unless reply has a CorrelationID, it
// gets the request's, or else the request's ID.
func (c *Connection) Reply(ctx context.Context, request *Received, reply Message) error {
	if request.ReplyTo == "" {
		return invalid("%s has no reply_to, so it cannot be replied to", request.ID)
	}
	reply.CorrelationID = cmp.Or(reply.CorrelationID, request.CorrelationID, request.ID)
	_, err := c.Send(ctx, request.ReplyTo, reply)
	return err
}
