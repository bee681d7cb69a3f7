package pgstore

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/pgstore/internal/db"
)

// backend returns the process id behind the rig's one connection.
func (r *rig) backend() (pid int) {
	r.ok(r.db.Read(r.t.Context(), func(b *pgx.Batch) { db.ScanRow(b.Queue(`SELECT pg_backend_pid()`), &pid) }))
	return pid
}

func TestACallerThatLeavesAShortReadCostsNoConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	other, before := pgtest.Connect(t, r.url), r.backend()
	leaveBlockedRead := func() <-chan error {
		_, err := other.Exec(t.Context(), `SELECT pg_advisory_lock(1)`)
		r.ok(err)
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		result := make(chan error, 1)
		go func() {
			result <- r.db.Read(ctx, func(b *pgx.Batch) { b.Queue(`SELECT set_config('lock_timeout', '0', true), pg_advisory_xact_lock(1)`) })
		}()
		pgtest.Await(t, other, `SELECT cardinality(pg_blocking_pids($1)) > 0`, before)
		return result
	}

	short := leaveBlockedRead()
	_, err := other.Exec(t.Context(), `SELECT pg_advisory_unlock(1)`)
	r.ok(errors.Join(err, <-short))
	if r.backend() != before {
		t.Error("the connection was replaced")
	}
	if err := <-leaveBlockedRead(); !errors.Is(err, context.Canceled) {
		t.Errorf("a long read ended with %v", err)
	}
}

func TestAWalkInSendOrderIsRepeatedOnANewConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	source := r.source("queues/q", core.Settings{})
	r.send("queues/q", 2, nil, nil)
	w := &orderedWalk{walk: walk{source: source, newest: math.MaxInt64}, states: []core.State{core.Ready, core.Scheduled}}
	other := pgtest.Connect(t, r.url)
	_, err := other.Exec(t.Context(), `SELECT pg_terminate_backend($1, 60000)`, r.backend())
	r.ok(err)
	if found, err := r.Repairs.next(t.Context(), w); err != nil || len(found) != 2 {
		t.Fatalf("the walk found %d of 2 messages: %v", len(found), err)
	}
}
