package db

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// health is whether the database is up, as the poller has decided. While it is down,
// work is refused at once, and work under way is cut short instead of hanging.
type health struct {
	period      atomic.Pointer[healthyPeriod]
	respondedAt atomic.Int64 // when a pooled transaction last succeeded, in Unix nanoseconds

	polls          atomic.Int64 // that have succeeded
	oldRespondedAt atomic.Int64 // like respondedAt, for connections that were in use before the latest of those polls
}

// noteResponse records that a transaction on a pooled connection has succeeded.
func (h *health) noteResponse(conn *pgconn.PgConn) {
	const firstUsed = "polls at first use"
	now, polls := time.Now().UnixNano(), h.polls.Load()
	h.respondedAt.Store(now)
	if then, used := conn.CustomData()[firstUsed].(int64); !used {
		conn.CustomData()[firstUsed] = polls
	} else if then < polls {
		h.oldRespondedAt.Store(now)
	}
}

type healthyPeriod struct {
	context.Context
	end context.CancelCauseFunc
}

// begin starts a healthy period, and returns the one before it.
func (h *health) begin(parent context.Context) *healthyPeriod {
	ctx, end := context.WithCancelCause(parent)
	return h.period.Swap(&healthyPeriod{ctx, end})
}

// Up returns a context that ends, or has ended, when the database goes down.
func (d *DB) Up() context.Context { return d.health.period.Load().Context }

// MarkUp records a successful poll, and lets work start again.
func (d *DB) MarkUp() {
	d.health.polls.Add(1)
	if d.Up().Err() != nil {
		d.health.begin(d.Closing)
		d.Log.Info("the database is back")
		d.Publish(Changes{Reset: true})
	}
}

// MarkDown ends the work under way, and refuses more until MarkUp.
func (d *DB) MarkDown(cause error) {
	if d.Up().Err() == nil {
		d.health.period.Load().end(cause)
		d.Log.Error("the database is down", "error", cause)
		d.dropConnections()
	}
}

// ReplaceConnections ends the work under way, and refuses none.
func (d *DB) ReplaceConnections() {
	if d.Up().Err() == nil {
		d.Log.Warn("a connection to the database fell silent, so all are replaced")
		d.pool.Reset()
		d.health.begin(d.Closing).end(ErrSlow)
	}
}

func (d *DB) dropConnections() {
	d.pool.Reset()
	d.Publish(Changes{Reset: true})
}

// RespondedAfter reports whether the pool has completed a transaction after a time.
func (d *DB) RespondedAfter(t time.Time) bool { return d.health.respondedAt.Load() > t.UnixNano() }

// RespondedWellAfter reports whether the pool has completed a transaction well after a time.
// If so, a statement that began then and has timed out was slow, and not lost.
func (d *DB) RespondedWellAfter(t time.Time) bool { return wellAfter(&d.health.respondedAt, t) }

// OldRespondedWellAfter is RespondedWellAfter for the connections that are older than the latest
// successful poll. A firewall that has forgotten those still lets new ones through.
func (d *DB) OldRespondedWellAfter(t time.Time) bool { return wellAfter(&d.health.oldRespondedAt, t) }

func wellAfter(respondedAt *atomic.Int64, t time.Time) bool {
	const inFlight = 500 * time.Millisecond // responses that were already on their way
	return respondedAt.Load() > t.Add(inFlight).UnixNano()
}

// ErrSlow is the cause with which a context from WithPatience ends.
var ErrSlow = errors.New("the database did not respond in time")

// WithPatience is context.WithTimeout for waiting on the database. It counts the time in
// steps, each of which must get its turn to run. So the limit stretches when this process
// is starved of CPU, and a response that it has merely been slow to read is no timeout.
func WithPatience(parent context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	const steps = 30
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(limit/steps, func() {
		ticks := time.NewTicker(limit / steps)
		defer ticks.Stop()
		for range steps - 1 {
			select {
			case <-ticks.C:
			case <-ctx.Done():
				return
			}
		}
		cancel(ErrSlow)
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}
