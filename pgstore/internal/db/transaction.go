package db

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/functions"
)

// Mode is what a transaction needs from its commit.
type Mode struct {
	Flush      bool          // it must survive a crash of the database
	Confirms   bool          // a client will be told that it happened, so an unknown outcome must be told too
	Repeatable bool          // running it twice does no harm
	Timeout    time.Duration // 0 is a minute
	readOnly   bool
}

// The usual modes.
var (
	Flushed    = Mode{Flush: true, Confirms: true}
	Unflushed  = Mode{Confirms: true}
	Background = Mode{Repeatable: true}
)

// Tx is one transaction. Statements are queued and go to the database together, BEGIN
// and COMMIT included, so most transactions take one round trip and cannot be left open
// by a gateway that stalls.
//
// Behind a pooler, statements are prepared before search_path is set, so they must
// qualify the names of tables. They call the engine's functions as fn.NAME.
type Tx struct {
	*pgx.Batch
	Unawaited bool // see Changes

	ctx  context.Context
	conn *pgxpool.Conn
}

var qualified sync.Map // from a statement as it is written to the one that is sent

// Send runs what has been queued so far, and keeps the transaction open.
func (tx *Tx) Send() error {
	batch := tx.Batch
	tx.Batch = &pgx.Batch{}
	for _, q := range batch.QueuedQueries {
		sql, known := qualified.Load(q.SQL)
		if !known {
			sql = functions.Qualify(q.SQL)
			qualified.Store(q.SQL, sql)
		}
		q.SQL = sql.(string)
	}
	return tx.conn.SendBatch(tx.ctx, batch).Close()
}

// Read runs the statements that queue adds, in one round trip. They cannot write.
func (d *DB) Read(caller context.Context, queue func(*pgx.Batch)) error {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(caller))
	defer cancel(nil)
	giveUp := func() { cancel(context.Cause(caller)) }
	if caller.Err() != nil {
		giveUp()
	}
	defer context.AfterFunc(caller, func() {
		if errors.Is(context.Cause(caller), context.Canceled) && d.Closing.Err() == nil {
			time.AfterFunc(readGrace, giveUp)
		} else {
			giveUp()
		}
	})()
	_, err := d.Write(ctx, Mode{Repeatable: true, readOnly: true}, queue)
	return err
}

// readGrace is how long a read goes on after its caller has hung up. Interrupting it closes
// its connection, whose replacement must compile and plan every function again.
const readGrace = time.Second

// Write runs the statements that queue adds, commits, and publishes what they changed.
func (d *DB) Write(ctx context.Context, m Mode, queue func(*pgx.Batch)) (Changes, error) {
	return d.Transact(ctx, m, func(tx *Tx) error {
		queue(tx.Batch)
		return nil
	})
}

// Transact is Write for a transaction that needs several round trips. An error from body
// rolls it back. body is called again if an attempt is known to have failed for a
// transient reason.
func (d *DB) Transact(caller context.Context, m Mode, body func(*Tx) error) (Changes, error) {
	up := d.Up()
	if up.Err() != nil {
		return Changes{}, Unavailable(context.Cause(up))
	}
	ctx, cancel := WithPatience(caller, cmp.Or(m.Timeout, time.Minute))
	defer cancel()
	defer context.AfterFunc(up, cancel)()

	for attempt := 1; ; attempt++ {
		began := time.Now()
		c, uncertain, err := d.attempt(ctx, m, body)
		if err == nil {
			if len(c.Readied)+len(c.Settled)+len(c.Due) > 0 || c.Grouped != nil {
				d.Publish(c)
			}
			return c, nil
		}
		if _, refusal := errors.AsType[*core.Error](err); refusal {
			return Changes{}, err
		}
		if errors.Is(context.Cause(caller), context.Canceled) && d.Closing.Err() == nil {
			return Changes{}, context.Canceled
		}
		kind := classify(err)
		if ctx.Err() != nil {
			err = fmt.Errorf("%w: %w", cmp.Or(context.Cause(up), context.Cause(ctx)), err)
		}
		// The pool's other connections have most likely gone the same way, unless they still respond.
		if kind == disconnected && up.Err() == nil && (ctx.Err() == nil || !d.RespondedWellAfter(began)) {
			d.dropConnections()
		}
		switch {
		case uncertain && m.Confirms:
			return Changes{}, outcomeUnknown(err)
		case kind == faulty:
			return Changes{}, fault(err)
		case attempt == 3 || ctx.Err() != nil || kind == overloaded || (uncertain && !m.Repeatable):
			return Changes{}, Unavailable(err)
		}
	}
}

// attempt reports uncertain if it failed and may have committed all the same.
func (d *DB) attempt(ctx context.Context, m Mode, body func(*Tx) error) (c Changes, uncertain bool, err error) {
	conn, err := d.acquire(ctx)
	if err != nil {
		return c, false, noConnection{err}
	}
	defer func() {
		if err != nil && conn.Conn().IsClosed() {
			err = lostConnection{err}
		} else if conn.Conn().PgConn().TxStatus() != 'I' {
			_, _ = conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool drops the connection
		}
		if err == nil {
			d.health.noteResponse(conn.Conn().PgConn())
		}
		d.release(conn)
	}()

	tx := &Tx{Batch: &pgx.Batch{}, ctx: ctx, conn: conn}
	begin, begun := `BEGIN ISOLATION LEVEL READ COMMITTED`, false
	if m.readOnly {
		begin = `BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY`
	}
	tx.Queue(begin).Exec(func(pgconn.CommandTag) error {
		begun = true
		return nil
	})
	if d.Pooler {
		tx.Queue(`SELECT fn.configure(true)`)
	}
	if err := body(tx); err != nil {
		return c, false, err
	}
	if !m.readOnly {
		c.Own, c.Unawaited = true, tx.Unawaited
		c.queueEnd(tx.Batch, m)
	}
	tx.Queue(`COMMIT`)
	if err = tx.Send(); err == nil {
		err = CheckReplicated(conn.Conn().PgConn())
		return c, err != nil, err
	} else if pgconn.SafeToRetry(err) {
		return c, false, err
	}
	// An ERROR rolls back. A server that hangs up in response to BEGIN has run nothing.
	pgErr, answered := errors.AsType[*pgconn.PgError](err)
	return c, !answered || (begun && pgErr.SeverityUnlocalized != "ERROR"), err
}

// Ping reports whether the database responds and can be written to.
func (d *DB) Ping(ctx context.Context) error {
	ctx, cancel := WithPatience(ctx, ProbeTimeout)
	defer cancel()
	var readOnly bool
	err := d.Read(ctx, func(b *pgx.Batch) {
		ScanRow(b.Queue(`SELECT current_setting('default_transaction_read_only')::boolean OR pg_is_in_recovery()`), &readOnly)
	})
	if err == nil && readOnly {
		d.pool.Reset()
		return Unavailable(errors.New("the database is read-only"))
	}
	return err
}

// ScanRow stores a query's row in targets, and leaves them alone if there is none.
func ScanRow(q *pgx.QueuedQuery, targets ...any) {
	ScanRows(q, targets, func() error { return nil })
}

// ScanRows calls each after storing every row of a query in targets.
func ScanRows(q *pgx.QueuedQuery, targets []any, each func() error) {
	q.Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, targets, each)
		return err
	})
}
