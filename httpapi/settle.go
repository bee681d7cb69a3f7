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
	Receipt string     `json:"receipt" doc:"As the request gave it."`
	Code    settleCode `json:"code" doc:"Why it settled nothing."`
}

// settleFunc returns a code for each receipt, which is empty if it was settled.
type settleFunc func(context.Context, []core.Receipt) ([]core.Code, error)

func (a *api) settleRoutes() {
	register(a, route{
		id: "ack", method: http.MethodPost, path: "/v1/ack", tag: tagSettling, access: toSettle,
		summary:     "Finish messages",
		description: "A receipt works on any gateway, and even after its lease, until the message is handed out again or dead.",
		reads:       wire.AckRequest{},
	}, a.ack)
	register(a, route{
		id: "nack", method: http.MethodPost, path: "/v1/nack", tag: tagSettling, access: toSettle,
		summary: "Hand messages back",
		reads:   wire.NackRequest{},
	}, a.nack)
	register(a, route{
		id: "extend", method: http.MethodPost, path: "/v1/extend", tag: tagSettling, access: toSettle,
		summary: "Extend leases",
		reads:   wire.ExtendRequest{},
	}, a.extend)
}

func (a *api) ack(c *call, _ *none) (*body[settleResult], error) {
	request, err := readJSON(c, wire.ParseAck)
	if err != nil {
		return nil, err
	}
	return nil, a.respondSettled(c, request.Receipts, a.Broker.Ack)
}

func (a *api) nack(c *call, _ *none) (*body[settleResult], error) {
	request, err := readJSON(c, wire.ParseNack)
	if err != nil {
		return nil, err
	}
	nack := core.Nack{DelayMillis: request.DelayMillis, Reason: request.Reason, DeadLetter: request.DeadLetter, Release: request.Release}
	return nil, a.respondSettled(c, request.Receipts, func(ctx context.Context, receipts []core.Receipt) ([]core.Code, error) {
		return a.Broker.Nack(ctx, receipts, nack)
	})
}

func (a *api) extend(c *call, _ *none) (*body[settleResult], error) {
	request, err := readJSON(c, wire.ParseExtend)
	if err != nil {
		return nil, err
	}
	return nil, a.respondSettled(c, request.Receipts, func(ctx context.Context, receipts []core.Receipt) ([]core.Code, error) {
		return a.Broker.Extend(ctx, receipts, millis(request.LeaseMillis))
	})
}

func (a *api) respondSettled(c *call, receipts []string, do settleFunc) error {
	parsed := parseReceipts(receipts)
	if err := a.allowReceipts(c, parsed); err != nil {
		return err
	}
	codes, err := do(c.ctx(), parsed)
	if err != nil {
		return err
	}
	failed := failuresOf(receipts, codes)
	return c.respondWith(http.StatusOK, func(b []byte) []byte {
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
