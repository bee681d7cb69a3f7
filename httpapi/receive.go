package httpapi

import (
	"cmp"
	"context"
	"net/http"

	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

func (a *api) receiveRoutes() {
	register(a, route{
		id: "receiveFrom{Kind}", method: http.MethodPost, under: sources, path: "/receive", tag: tagConsuming, access: toReceive,
		summary:     "Take messages from a {kind}",
		description: "Responds as soon as there is at least one message, or with none at wait_ms.",
		reads:       wire.ReceiveRequest{},
		problems:    connectionProblems,
	}, a.receive)
}

func (a *api) receive(c *call, _ *none) (*body[receiveResult], error) {
	request, err := readJSON(c, wire.ParseReceive)
	if err != nil {
		return nil, err
	}
	consumer, err := a.consumer(c, request.Selector, request.Connection, broker.Consumer{
		Plugins: request.Plugins, AckMode: request.AckMode, Lease: millis(request.LeaseMillis), Label: request.Consumer,
		PerGroup: int(request.MaxPerGroup), Follow: parseReceipts(request.Follow),
	})
	if err != nil {
		return nil, err
	}
	receipts := parseReceipts(request.Ack)
	if err := a.allowReceipts(c, receipts); err != nil {
		return nil, err
	}
	var codes []core.Code
	var batch broker.Batch
	err = a.whileAdmitted(c, func(ctx context.Context) (err error) {
		codes, batch, err = a.Broker.AckAndReceive(ctx, consumer, receipts, int(request.Max), millis(request.WaitMillis))
		return err
	})
	if err != nil {
		return nil, err
	}
	if err = c.ctx().Err(); err == nil {
		ackFailed := failuresOf(request.Ack, codes)
		err = c.respondInPieces(http.StatusOK, func(b []byte, spill wire.Spill) []byte {
			return appendBatch(b, batch, ackFailed, request.Typed, spill)
		})
	}
	if err == nil {
		err = c.flush() // now, while a failure can still be made good
	}
	if err != nil && len(batch.Messages) > 0 {
		a.Broker.Release(batch.Messages)
	}
	return nil, err
}

// consumer completes and checks what a receive or a stream asks for.
func (a *api) consumer(c *call, selector, connection string, consumer broker.Consumer) (_ broker.Consumer, err error) {
	consumer.Source, consumer.Caller, consumer.Memory = c.path, c.caller.Name, &c.memory
	if consumer.Connection, err = core.ParseConnectionID(connection); err == nil {
		consumer.Selector, err = parseSelector(selector)
	}
	return consumer, cmp.Or(
		err,
		core.CheckField("consumer", consumer.Label),
		core.CheckPluginRefs(consumer.Plugins),
		a.allowSelector(c, selector),
	)
}

func appendBatch(b []byte, batch broker.Batch, ackFailed []settleFailure, typed bool, spill wire.Spill) []byte {
	b = wire.AppendMessages(append(b, `{"messages":`...), batch.Messages, typed, spill)
	if len(ackFailed) > 0 {
		b = appendJSON(append(b, `,"ack_failed":`...), ackFailed)
	}
	if len(batch.Problems) > 0 {
		problems := make([]problem, len(batch.Problems))
		for i, err := range batch.Problems {
			problems[i] = problemOf(err)
		}
		b = appendJSON(append(b, `,"problems":`...), problems)
	}
	return append(b, '}')
}
