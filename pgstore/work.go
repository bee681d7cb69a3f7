package pgstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/core"
)

// mode is what a transaction needs from its commit.
type mode int

const (
	reading   mode = iota // it changes nothing that matters
	unflushed             // a crash of the database may undo it
	flushed
	leasing // as flushed, but it writes no journal, and an unknown outcome only costs a lease
)

const workTimeout = time.Minute

// work is one transaction. Statements are queued and go to the database
// together, BEGIN and COMMIT included, so most transactions take one round trip
// and cannot be left open by a gateway that stalls.
//
// Statements are prepared before search_path is set, so they must qualify names.
type work struct {
	*pgx.Batch
	ctx  context.Context
	conn *pgxpool.Conn
}

// send runs what has been queued so far, and keeps the transaction open.
func (w *work) send() error {
	batch := w.Batch
	w.Batch = &pgx.Batch{}
	return w.conn.SendBatch(w.ctx, batch).Close()
}

// read runs the statements that queue adds, in one round trip.
func (s *Store) read(ctx context.Context, queue func(*pgx.Batch)) error {
	return s.write(ctx, reading, queue)
}

// write runs the statements that queue adds, commits, and wakes whom that concerns.
func (s *Store) write(ctx context.Context, m mode, queue func(*pgx.Batch)) error {
	return s.transact(ctx, m, func(w *work) error {
		queue(w.Batch)
		return nil
	})
}

// transact is write for a transaction that needs several round trips. An error
// from body rolls it back. body is called again if an attempt is known to have
// failed for a passing reason.
func (s *Store) transact(ctx context.Context, m mode, body func(*work) error) error {
	c, err := s.commit(ctx, m, body)
	if err == nil {
		s.act(c)
	}
	return err
}

// commit is transact without acting on the changes.
func (s *Store) commit(caller context.Context, m mode, body func(*work) error) (changes, error) {
	up := s.health.current()
	if up.Err() != nil {
		return changes{}, unavailable(context.Cause(up))
	}
	ctx, cancel := context.WithTimeoutCause(caller, workTimeout, errSlow)
	defer cancel()
	defer context.AfterFunc(up, cancel)()

	for attempt := 1; ; attempt++ {
		c, uncertain, err := s.attempt(ctx, m, body)
		if _, refusal := errors.AsType[*core.Error](err); err == nil || refusal {
			return c, err
		}
		if errors.Is(context.Cause(caller), context.Canceled) && s.closing.Err() == nil {
			return c, context.Canceled
		}
		kind := classify(err)
		if kind == disconnected && up.Err() == nil {
			// The pool's other connections have most likely gone the same way.
			s.pool.Reset()
			s.tell(Hints{Reset: true})
		}
		switch {
		case uncertain && (m == flushed || m == unflushed):
			return c, outcomeUnknown(err)
		case kind == faulty:
			return c, fmt.Errorf("database: %w", err)
		case attempt == 3 || ctx.Err() != nil || kind == overloaded || (uncertain && m == leasing):
			return c, unavailable(err)
		}
	}
}

// attempt reports uncertain if it failed and may have committed all the same.
func (s *Store) attempt(ctx context.Context, m mode, body func(*work) error) (c changes, uncertain bool, err error) {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return c, false, connectionError{err}
	}
	defer func() {
		if err != nil && conn.Conn().IsClosed() {
			err = connectionError{err}
		} else if conn.Conn().PgConn().TxStatus() != 'I' {
			_, _ = conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool drops the connection
		}
		conn.Release()
	}()

	w := &work{Batch: &pgx.Batch{}, ctx: ctx, conn: conn}
	begun := false
	w.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`).Exec(func(pgconn.CommandTag) error {
		begun = true
		return nil
	})
	w.Queue(`SELECT postern_store.begin_work($1)`, m >= flushed)
	if err := body(w); err != nil {
		return c, false, err
	}
	if m == flushed {
		w.Queue(`SELECT postern_store.vouch()`)
	}
	if m == flushed || m == unflushed {
		c.queueOwn(w.Batch)
	}
	w.Queue(`COMMIT`)
	if err = w.send(); err == nil || pgconn.SafeToRetry(err) {
		return c, false, err
	}
	// An ERROR rolls back. A server that hangs up in answer to BEGIN has run nothing.
	pgErr, answered := errors.AsType[*pgconn.PgError](err)
	return c, !answered || (begun && pgErr.SeverityUnlocalized != "ERROR"), err
}

// connectionError marks an error after which there was no connection.
type connectionError struct{ error }

func (e connectionError) Unwrap() error { return e.error }

type failure int

const (
	faulty       failure = iota // our own mistake, or one call's
	contended                   // worth another attempt at once
	overloaded                  // passing, but not at once
	disconnected                // the server has gone, or is no longer the primary
)

func classify(err error) failure {
	state := sqlState(err)
	_, lost := errors.AsType[connectionError](err)
	switch {
	case state == "53300": // too many connections: those that the pool has are fine
		return overloaded
	case lost, state == "25006":
		return disconnected
	case state == "40001", state == "40P01":
		return contended
	case state == lockTimeout, state == "57014", len(state) == 5 && slices.Contains([]string{"08", "53", "58"}, state[:2]):
		return overloaded
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return overloaded
	}
	return faulty
}

const lockTimeout = "55P03"

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// scanRow stores a query's row in targets, and leaves them alone if there is none.
func scanRow(q *pgx.QueuedQuery, targets ...any) {
	scanRows(q, targets, func() error { return nil })
}

// scanRows calls each after storing every row of a query in targets.
func scanRows(q *pgx.QueuedQuery, targets []any, each func() error) {
	q.Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, targets, each)
		return err
	})
}
