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

var (
	idempotencyHeader = parameter{name: "Idempotency-Key", value: "", doc: "Makes a retry of this very request return the first answer instead of sending again."}
	traceparentHeader = parameter{name: "traceparent", value: "", doc: "A W3C trace context, which the messages carry to their consumers."}

	sendProblems = []core.Code{core.Conflict, core.QuotaExceeded}
)

func (a *api) sendRoutes() {
	a.registerEach(destinations, operation{
		id: "sendTo{Kind}", method: http.MethodPost, path: "/send", tag: tagSending,
		summary:     "Send messages to a {kind}",
		description: "All are stored or none, and the answer comes after the commit.",
		headers:     []parameter{idempotencyHeader, traceparentHeader},
		request:     wire.SendRequest{},
		answers:     answers{http.StatusCreated: sendResult{}},
		problems:    sendProblems,
	}, a.send)
	a.registerEach(destinations, operation{
		id: "sendRawTo{Kind}", method: http.MethodPost, path: "/messages", tag: tagSending,
		summary: "Send the request's body to a {kind} as one message",
		description: "The Content-Type decides the body's type: JSON types give object, UTF-8 text and curl's default form type give text, " +
			"and anything else gives bytes. An empty body gives none.",
		query:    rawParameters,
		headers:  []parameter{propertiesHeader, idempotencyHeader, traceparentHeader},
		request:  rawBody("*/*"),
		answers:  answers{http.StatusCreated: sent{}},
		problems: sendProblems,
	}, a.sendRaw)
	a.registerEach(destinations, operation{
		id: "requestFrom{Kind}", method: http.MethodPost, path: "/request", tag: tagSending,
		summary:     "Send messages to a {kind} and wait for replies",
		description: "Answers as soon as all the replies have come, or at wait_ms with those that have. A responder sends to the message's reply_to.",
		query:       []parameter{typedParameter},
		headers:     []parameter{traceparentHeader},
		request:     wire.RepliesRequest{},
		answers:     answers{http.StatusOK: repliesResult{}},
		problems:    sendProblems,
	}, a.request)
	a.register(operation{
		id: "commitTransaction", method: http.MethodPost, path: "/v1/transactions", tag: tagSending,
		summary:     "Ack and send in one transaction",
		description: "If any receipt is not current, the answer is 409 lease_lost and nothing happens.",
		headers:     []parameter{idempotencyHeader, traceparentHeader},
		request:     wire.TransactionRequest{},
		answers:     answers{http.StatusOK: sendResult{}},
		problems:    sendProblems,
	}, a.transact)
}

func (a *api) send(c *call) error {
	tx, err := readJSON(c, func(data []byte) (tx core.Transaction, err error) {
		messages, err := wire.ParseSend(data)
		if err != nil {
			return tx, err
		}
		tx.Sends = []core.Send{{Destination: c.path, Messages: messages}}
		tx.Idempotency, err = c.idempotency(data)
		return tx, err
	})
	if err != nil {
		return err
	}
	sents, err := a.commit(c, tx)
	if err != nil {
		return err
	}
	return c.answerSents(http.StatusCreated, sents)
}

func (a *api) sendRaw(c *call) error {
	tx, err := readRaw(c)
	if err != nil {
		return err
	}
	sents, err := a.commit(c, tx)
	if err != nil {
		return err
	}
	return c.answerWith(http.StatusCreated, func(b []byte) []byte { return wire.AppendSent(b, sents[0]) })
}

func (a *api) transact(c *call) error {
	tx, err := readJSON(c, func(data []byte) (tx core.Transaction, err error) {
		request, err := wire.ParseTransaction(data)
		if err != nil {
			return tx, err
		}
		tx.Acks = parseReceipts(request.Ack)
		for _, send := range request.Send {
			tx.Sends = append(tx.Sends, core.Send(send))
		}
		tx.Idempotency, err = c.idempotency(data)
		return tx, err
	})
	if err != nil {
		return err
	}
	var sents []core.Sent
	if len(tx.Acks)+len(tx.Sends) > 0 {
		if sents, err = a.commit(c, tx); err != nil {
			return err
		}
	}
	return c.answerSents(http.StatusOK, sents)
}

func (a *api) request(c *call) error {
	if c.r.Header.Get(idempotencyHeader.name) != "" {
		return core.Errorf(core.Invalid, "request takes no Idempotency-Key, since its replies are not kept for a retry; "+
			"leave the header out, or use send with a lasting queue as reply_to")
	}
	request, err := readJSON(c, wire.ParseRequest)
	if err != nil {
		return err
	}
	send := core.Send{Destination: c.path, Messages: request.Messages}
	c.stamp(send)
	replies, err := a.Broker.Request(c.ctx(), send, c.caller.Name, int(request.Replies), millis(request.WaitMillis), &c.memory)
	if err != nil {
		return err
	}
	return c.answerInPieces(http.StatusOK, func(b []byte, spill wire.Spill) []byte {
		b = wire.AppendSents(append(b, `{"sent":`...), replies.Sent)
		b = wire.AppendMessages(append(b, `,"messages":`...), replies.Messages, c.typed(), spill)
		return append(strconv.AppendBool(append(b, `,"complete":`...), replies.Complete), '}')
	})
}

// commit is the way of every send but a request's.
func (a *api) commit(c *call, tx core.Transaction) ([]core.Sent, error) {
	if err := cmp.Or(a.allowSends(c, tx.Sends), a.allowReceipts(c, tx.Acks)); err != nil {
		return nil, err
	}
	c.stamp(tx.Sends...)
	return a.Broker.Commit(c.ctx(), tx)
}

func (c *call) answerSents(status int, sents []core.Sent) error {
	return c.answerWith(status, func(b []byte) []byte {
		return append(wire.AppendSents(append(b, `{"messages":`...), sents), '}')
	})
}

// stamp sets what messages take from the request that brings them.
func (c *call) stamp(sends ...core.Send) {
	sender, trace := c.caller.Name, c.traceparent()
	for _, send := range sends {
		for _, m := range send.Messages {
			m.Sender, m.Traceparent = sender, trace
		}
	}
}

var traceparentShape = regexp.MustCompile(`^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)

// traceparent ignores a faulty header, as W3C Trace Context asks.
func (c *call) traceparent() string {
	header := c.r.Header.Get("Traceparent")
	if header == "" || !traceparentShape.MatchString(header) ||
		strings.Trim(header[3:35], "0") == "" || strings.Trim(header[36:52], "0") == "" {
		return ""
	}
	return header
}

// idempotency returns nil if the request has no key. The body, and whatever
// else makes its messages, goes into the fingerprint. The traceparent does not,
// since each retry has its own.
func (c *call) idempotency(body []byte, others ...string) (*core.Idempotency, error) {
	key := c.r.Header.Get(idempotencyHeader.name)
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
	}, core.CheckField(idempotencyHeader.name, key)
}
