package httpapi

import (
	"context"
	"net/http"
	"strconv"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

type settleCode string

type settleFailure struct {
	Receipt string     `json:"receipt"`
	Code    settleCode `json:"code"`
}

// settleFunc returns a code for each receipt, which is empty if it was settled.
type settleFunc func(context.Context, []core.Receipt) ([]core.Code, error)

func (a *api) settleRoutes() {
	settled := answers{http.StatusOK: settleResult{}}
	a.register(operation{
		id: "ack", method: http.MethodPost, path: "/v1/ack", tag: tagSettling,
		summary:     "Finish messages",
		description: "A receipt works on any gateway, and even after its lease, until the message is handed out again or dead.",
		request:     wire.AckRequest{},
		answers:     settled,
	}, a.ack)
	a.register(operation{
		id: "nack", method: http.MethodPost, path: "/v1/nack", tag: tagSettling,
		summary: "Hand messages back",
		request: wire.NackRequest{},
		answers: settled,
	}, a.nack)
	a.register(operation{
		id: "extend", method: http.MethodPost, path: "/v1/extend", tag: tagSettling,
		summary: "Extend leases",
		request: wire.ExtendRequest{},
		answers: settled,
	}, a.extend)
}

func (a *api) ack(c *call) error {
	request, err := readJSON(c, wire.ParseAck)
	if err != nil {
		return err
	}
	return a.answerSettled(c, request.Receipts, a.Broker.Ack)
}

func (a *api) nack(c *call) error {
	request, err := readJSON(c, wire.ParseNack)
	if err != nil {
		return err
	}
	nack := core.Nack{DelayMillis: request.DelayMillis, Reason: request.Reason, DeadLetter: request.DeadLetter, Release: request.Release}
	return a.answerSettled(c, request.Receipts, func(ctx context.Context, receipts []core.Receipt) ([]core.Code, error) {
		return a.Broker.Nack(ctx, receipts, nack)
	})
}

func (a *api) extend(c *call) error {
	request, err := readJSON(c, wire.ParseExtend)
	if err != nil {
		return err
	}
	return a.answerSettled(c, request.Receipts, func(ctx context.Context, receipts []core.Receipt) ([]core.Code, error) {
		return a.Broker.Extend(ctx, receipts, millis(request.LeaseMillis))
	})
}

func (a *api) answerSettled(c *call, receipts []string, do settleFunc) error {
	parsed := parseReceipts(receipts)
	if err := a.allowReceipts(c, parsed); err != nil {
		return err
	}
	codes, err := do(c.ctx(), parsed)
	if err != nil {
		return err
	}
	failed := failuresOf(receipts, codes)
	return c.answerWith(http.StatusOK, func(b []byte) []byte {
		b = strconv.AppendInt(append(b, `{"settled":`...), int64(len(receipts)-len(failed)), 10)
		if len(failed) == 0 {
			return append(b, `,"failed":[]}`...)
		}
		return append(appendJSON(append(b, `,"failed":`...), failed), '}')
	})
}

func failuresOf(receipts []string, codes []core.Code) (failed []settleFailure) {
	for i, code := range codes {
		if code != "" {
			failed = append(failed, settleFailure{receipts[i], settleCode(code)})
		}
	}
	return failed
}

func parseReceipts(texts []string) []core.Receipt {
	receipts := make([]core.Receipt, len(texts))
	for i, text := range texts {
		receipts[i] = core.ParseReceipt(text)
	}
	return receipts
}
