package postern

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// Send stores up to 1,000 messages, all or none. Its retries share an
// idempotency key, so they never double a message. Calls that overlap share
// requests, and each still succeeds or fails by itself.
func (c *Connection) Send(ctx context.Context, destination string, messages ...Message) ([]api.Sent, error) {
	encoded, err := marshalAll(messages)
	if err != nil {
		return nil, err
	}
	key := sendKey{destination: destination}
	switch {
	case !slices.ContainsFunc(messages, func(m Message) bool { return m.DedupID != "" }):
		return c.sends.do(ctx, key, encoded)
	case slices.ContainsFunc(messages, func(m Message) bool { return m.DedupID == "" }):
		// It may be held up, and only one Idempotency-Key for all its tries keeps it from doubling.
		return c.postSend(ctx, key, encoded)
	}
	key.deduplicated = true
	sent, err := c.sends.do(ctx, key, encoded)
	// A conflict does not say whose dedup_id an open transaction has, so each caller goes on alone.
	for giveUp, late := time.Now().Add(c.gateways.retryFor), false; CodeOf(err) == api.CodeConflict && !late; late = time.Now().After(giveUp) {
		sleep(ctx, firstPause)
		sent, err = c.postSend(ctx, key, encoded)
	}
	return sent, err
}

// sendKey is what sends must have in common to share a request.
type sendKey struct {
	destination string
	// Every message has a dedup_id. That can wait for an application's open transaction, which must not hold up other sends.
	deduplicated bool
}

func (c *Connection) postSend(ctx context.Context, key sendKey, messages [][]byte) ([]api.Sent, error) {
	body := slices.Concat([]byte(`{"messages":[`), bytes.Join(messages, []byte(",")), []byte("]}"))
	if key.deduplicated {
		ctx = withPolicy(ctx, policy{deduplicated: true})
	}
	result := api.SendResult{Messages: make([]api.Sent, 0, len(messages))}
	if err := c.exchange(ctx, http.MethodPost, key.destination+"/send", nil, body, &result); err != nil {
		return nil, err
	}
	if len(result.Messages) != len(messages) {
		return nil, newError(api.CodeOutcomeUnknown, nil, "the response names %d messages, not %d; check the URL and any proxy", len(result.Messages), len(messages))
	}
	return result.Messages, nil
}

// RequestOptions says when a Request is over.
type RequestOptions struct {
	// Replies is how many to wait for. On a queue the default is one for each message; a topic needs it.
	Replies int
	// Wait is at most a minute. The default is 30 s.
	Wait time.Duration
	// Typed makes Received.Property return numbers with their JMS types.
	Typed bool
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
	err = c.Call(ctx, http.MethodPost, destination+"/request", typedQuery(options.Typed), request, &result)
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
