package pgstore

import (
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

type throttled struct {
	destination int64
	messages    int
	wait        time.Duration
}

// Throttle says how long flow control delays the response to messages that have just been
// sent, and returns a channel that is closed if it is lifted sooner. Unless the
// destination is being slowed, it returns 0 without asking the database.
func (e *Engine) Throttle(destination core.Path, messages int) (wait time.Duration, lifted <-chan struct{}) {
	t, slowed := e.upkeep.Quotas.Throttle(destination)
	if !slowed {
		return 0, nil
	}
	call := &throttled{destination: t.Destination, messages: messages}
	<-e.throttles.Add(call, 1, 0)
	return call.wait, t.Lifted
}

func (e *Engine) reserveTimes(calls []*throttled) {
	byDestination := map[int64][]*throttled{}
	for _, call := range calls {
		byDestination[call.destination] = append(byDestination[call.destination], call)
	}
	mode := db.Background
	mode.Timeout = batchTimeout
	e.db.Report("slow a sender", e.write(e.db.Closing, mode, func(b *pgx.Batch) {
		// In order, so that gateways do not deadlock.
		for _, destination := range slices.Sorted(maps.Keys(byDestination)) {
			messages := 0
			for _, call := range byDestination[destination] {
				messages += call.messages
			}
			var millis, interval float64
			longest := core.MaxWait.Milliseconds()
			db.ScanRows(b.Queue(`SELECT * FROM fn.throttle($1, $2, $3)`, destination, messages, longest),
				[]any{&millis, &interval}, func() error {
					for _, call := range byDestination[destination] {
						millis += interval * float64(call.messages)
						call.wait = time.Duration(min(millis, float64(longest)) * float64(time.Millisecond))
					}
					return nil
				})
		}
	}))
}
