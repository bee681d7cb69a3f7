package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Heartbeats come evenly spread and nobody is in a hurry for them, so each would have a transaction
// to itself if their batches were not spaced out.
const heartbeatSpacing = 50 * time.Millisecond

// A heartbeat that a crash of the database loses does no harm, since connections get a whole timeout after an outage.
var heartbeatMode = db.Mode{Repeatable: true, Timeout: batchTimeout}

type heartbeat struct {
	id     core.ConnectionID
	caller string

	connection core.Connection // its ID stays empty if the batch passed over it
	err        error
}

// Heartbeat gives a connection another timeout, and a client ID if that is not empty.
func (s *Connections) Heartbeat(ctx context.Context, id core.ConnectionID, caller, clientID string) (core.Connection, error) {
	if clientID == "" {
		h := &heartbeat{id: id, caller: caller}
		if <-s.heartbeats.Add(h, 1, 0); h.err != nil || h.connection.ID != "" {
			return h.connection, h.err
		}
	}
	return s.beatAlone(ctx, id, caller, clientID)
}

// beat passes over the connections that are locked, ended or another caller's.
func (s *Connections) beat(calls []*heartbeat) {
	ids, callers := make([]int64, len(calls)), make([]string, len(calls))
	for i, h := range calls {
		ids[i], callers[i] = int64(h.id), h.caller
	}
	var n int
	var c core.Connection
	err := s.write(s.db.Closing, heartbeatMode, func(b *pgx.Batch) {
		db.ScanRows(b.Queue(`
			UPDATE postern_store.connections c SET expires_at = now() + fn.millis(timeout_ms)
			FROM unnest($1::bigint[], $2::text[]) WITH ORDINALITY u (wanted, maker, n), LATERAL (
				SELECT ctid AS row_id FROM postern_store.connections WHERE id = u.wanted AND caller = u.maker FOR NO KEY UPDATE SKIP LOCKED) locked
			WHERE c.ctid = locked.row_id RETURNING `+connectionColumns+`, n`, ids, callers), append(connectionTargets(&c), &n), func() error {
			calls[n-1].connection = c
			return nil
		})
	})
	for _, h := range calls {
		h.err = err
	}
}

// beatAlone waits for locks, and finds out what is wrong.
func (s *Connections) beatAlone(ctx context.Context, id core.ConnectionID, caller, clientID string) (c core.Connection, err error) {
	if err := core.CheckField("client_id", clientID); err != nil {
		return c, err
	}
	mode := heartbeatMode
	if clientID != "" {
		mode = db.Flushed
	}
	err = s.transact(ctx, mode, func(tx *db.Tx) error {
		var maker *string
		var old string
		var taken bool
		queueClientIDLock(tx.Batch, clientID)
		db.ScanRow(tx.Queue(`SELECT caller, coalesce(client_id, '') FROM postern_store.connections WHERE id = $1 FOR NO KEY UPDATE`, id), &maker, &old)
		db.ScanRow(tx.Queue(`SELECT id <> $1 FROM postern_store.connections WHERE client_id = $2`, id, clientID), &taken)
		if err := tx.Send(); err != nil {
			return err
		}
		switch err := id.CheckCaller(maker, caller); {
		case err != nil:
			return err
		case clientID != "" && old != "" && clientID != old:
			return core.Errorf(core.Invalid, "this connection has the client_id %.200q, which cannot change; open another connection", old)
		case taken:
			return errClientIDTaken(clientID)
		}
		db.ScanRow(tx.Queue(`
			UPDATE postern_store.connections SET expires_at = clock_timestamp() + fn.millis(timeout_ms), client_id = coalesce(client_id, nullif($2, ''))
			WHERE id = $1 RETURNING `+connectionColumns, id, clientID), connectionTargets(&c)...)
		return nil
	})
	return c, err
}
