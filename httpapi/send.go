package httpapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const idempotencyHeader = "Idempotency-Key"

var sendProblems = []core.Code{core.Conflict, core.QuotaExceeded}

type sendInput struct {
	IdempotencyKey string `header:"Idempotency-Key" doc:"Makes a retry of this very request return the first response instead of sending again."`
	Traceparent    string `header:"traceparent" doc:"A W3C trace context, which the messages carry to their consumers."`
}

type requestInput struct {
	Typed       bool   `query:"typed" doc:"Give every number among the properties with its JMS type."`
	Traceparent string `header:"traceparent" doc:"A W3C trace context, which the messages carry to their consumers."`
}

func (a *api) sendRoutes() {
	register(a, route{
		id: "sendTo{Kind}", method: http.MethodPost, under: destinations, path: "/send", tag: tagSending, access: toSend,
		summary:     "Send messages to a {kind}",
		description: "All are stored or none, and the response comes after the commit.",
		reads:       wire.SendRequest{},
		status:      http.StatusCreated,
		problems:    sendProblems,
	}, a.send)
	register(a, route{
		id: "sendRawTo{Kind}", method: http.MethodPost, under: destinations, path: "/messages", tag: tagSending, access: toSend,
		summary: "Send the request's body to a {kind} as one message",
		description: "It takes any Content-Type, which decides the body's type: JSON types give object, UTF-8 text and curl's default form type " +
			"give text, and anything else gives bytes. An empty body gives none. The bytes are stored as they came. " +
			"The ce- headers of a CloudEvent become properties.",
		reads:    rawBody(bytesType),
		status:   http.StatusCreated,
		problems: sendProblems,
		withoutQuery: func(c *call) error {
			_, err := a.sendRaw(c, rawHeaders(c.r.Header))
			return err
		},
	}, a.sendRaw)
	register(a, route{
		id: "requestFrom{Kind}", method: http.MethodPost, under: destinations, path: "/request", tag: tagSending, access: toSend,
		summary:     "Send messages to a {kind} and wait for replies",
		description: "Responds as soon as all the replies have come, or at wait_ms with those that have. A responder sends to the message's reply_to.",
		reads:       wire.RepliesRequest{},
		problems:    sendProblems,
	}, a.request)
	register(a, route{
		id: "commitTransaction", method: http.MethodPost, path: "/v1/transactions", tag: tagSending, access: byContent,
		summary:     "Ack and send in one transaction",
		description: "If any receipt is not current, the response is 409 lease_lost and nothing happens.",
		reads:       wire.TransactionRequest{},
		problems:    sendProblems,
	}, a.transact)
}

func (a *api) send(c *call, in *sendInput) (*body[sendResult], error) {
	tx, err := readJSON(c, func(data []byte) (tx core.Transaction, err error) {
		messages, err := wire.ParseSend(data)
		if err != nil {
			return tx, err
		}
		tx.Sends = []core.Send{{Destination: c.path, Messages: messages}}
		tx.Idempotency, err = c.idempotency(in.IdempotencyKey, data)
		return tx, err
	})
	if err != nil {
		return nil, err
	}
	sents, err := a.commit(c, tx, in.Traceparent)
	if err != nil {
		return nil, err
	}
	return nil, c.respondSents(http.StatusCreated, sents)
}

func (a *api) sendRaw(c *call, in *rawInput) (*body[sent], error) {
	tx, err := readRaw(c, in)
	if err != nil {
		return nil, err
	}
	sents, err := a.commit(c, tx, in.Traceparent)
	if err != nil {
		return nil, err
	}
	return nil, c.respondWith(http.StatusCreated, func(b []byte) []byte { return wire.AppendSent(b, sents[0]) })
}

func (a *api) transact(c *call, in *sendInput) (*body[sendResult], error) {
	tx, err := readJSON(c, func(data []byte) (tx core.Transaction, err error) {
		request, err := wire.ParseTransaction(data)
		if err != nil {
			return tx, err
		}
		tx.Acks = parseReceipts(request.Ack)
		for _, send := range request.Send {
			tx.Sends = append(tx.Sends, core.Send(send))
		}
		tx.Idempotency, err = c.idempotency(in.IdempotencyKey, data)
		return tx, err
	})
	if err != nil {
		return nil, err
	}
	var sents []core.Sent
	if len(tx.Acks)+len(tx.Sends) > 0 {
		if sents, err = a.commit(c, tx, in.Traceparent); err != nil {
			return nil, err
		}
	}
	return nil, c.respondSents(http.StatusOK, sents)
}

func (a *api) request(c *call, in *requestInput) (*body[repliesResult], error) {
	if c.r.Header.Get(idempotencyHeader) != "" {
		return nil, core.Errorf(core.Invalid, "request takes no Idempotency-Key, since its replies are not kept for a retry; "+
			"leave the header out, or use send with a durable queue as reply_to")
	}
	request, err := readJSON(c, wire.ParseRequest)
	if err != nil {
		return nil, err
	}
	send := core.Send{Destination: c.path, Messages: request.Messages}
	c.stamp(in.Traceparent, send)
	replies, err := a.Broker.Request(c.ctx(), send, c.caller.Name, int(request.Replies), millis(request.WaitMillis), &c.memory)
	if err != nil {
		return nil, err
	}
	c.warnOfSents(replies.Sent)
	return nil, c.respondInPieces(http.StatusOK, func(b []byte, spill wire.Spill) []byte {
		b = wire.AppendSents(append(b, `{"sent":`...), replies.Sent)
		b = wire.AppendMessages(append(b, `,"messages":`...), replies.Messages, in.Typed, spill)
		return append(strconv.AppendBool(append(b, `,"complete":`...), replies.Complete), '}')
	})
}

// commit is the way of every send but a request's.
func (a *api) commit(c *call, tx core.Transaction, traceparent string) ([]core.Sent, error) {
	if err := cmp.Or(a.allowSends(c, tx.Sends), a.allowReceipts(c, tx.Acks)); err != nil {
		return nil, err
	}
	c.stamp(traceparent, tx.Sends...)
	sents, err := a.Broker.Commit(c.ctx(), tx)
	c.warnOfSents(sents)
	return sents, err
}

func (c *call) respondSents(status int, sents []core.Sent) error {
	return c.respondWith(status, func(b []byte) []byte {
		return append(wire.AppendSents(append(b, `{"messages":`...), sents), '}')
	})
}

// stamp sets what messages take from the request that brings them.
func (c *call) stamp(traceparent string, sends ...core.Send) {
	c.warnOfUnreadHeaders()
	sender, trace := c.caller.Name, validTraceparent(traceparent)
	for _, send := range sends {
		for _, m := range send.Messages {
			m.Sender, m.Traceparent = sender, trace
		}
	}
}

var traceparentShape = regexp.MustCompile(`^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)

// validTraceparent ignores a faulty header, as W3C Trace Context asks.
func validTraceparent(header string) string {
	if header == "" || !traceparentShape.MatchString(header) ||
		strings.Trim(header[3:35], "0") == "" || strings.Trim(header[36:52], "0") == "" {
		return ""
	}
	return header
}

// idempotency returns nil if the request has no key. The body, and whatever
// else makes its messages, goes into the fingerprint. The traceparent does not,
// since each retry has its own.
func (c *call) idempotency(key string, body []byte, others ...string) (*core.Idempotency, error) {
	if key == "" {
		return nil, nil
	}
	digest := sha256.Sum256(body)
	for _, other := range others {
		digest = sha256.Sum256(append(digest[:], other...))
	}
	return &core.Idempotency{
		Key:         key,
		Scope:       c.r.URL.Path + " " + c.caller.Name, // a path has no spaces
		Fingerprint: int64(binary.BigEndian.Uint64(digest[:])),
	}, core.CheckField(idempotencyHeader, key)
}
