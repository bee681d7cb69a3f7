package wake

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/pgstore/internal/db"
)

const (
	pollEvery                = 500 * time.Millisecond
	pollEveryWithoutListener = 100 * time.Millisecond

	// CursorLife is how long a reader of the journal may lag behind it. The journal is
	// kept for twice as long.
	CursorLife = 45 * time.Second
)

var pollQuery = functions.Qualify(`
	SELECT readied, settled, grouped, due, due_ats, polled_at, limited, keyring, seen::text, incarnation
	FROM fn.poll($1::text::pg_snapshot)`)

// poller asks the journal, on a connection of its own, what has happened. It stands
// behind NOTIFY, and decides when the database is down.
type poller struct {
	db    *db.DB
	now   db.Signal
	every time.Duration
	conn  *pgx.Conn

	seen        *string // the last poll's snapshot
	respondedAt time.Time
	incarnation string
}

func (p *poller) run() {
	defer p.disconnect()
	for p.db.Pause(p.every, p.now) {
		switch err := p.check(); {
		case p.db.Closing.Err() != nil:
		case err == nil:
			p.db.MarkUp()
		case errors.Is(err, errBusy):
			p.db.Log.Debug("the database is too busy to poll", "error", err)
		default:
			p.db.MarkDown(err)
		}
	}
}

// errBusy is for a poll that failed although the database is plainly there.
var errBusy = errors.New("the database is busy")

// check polls, and tries again on a new connection, since the loss of one is no outage.
func (p *poller) check() error {
	began := time.Now()
	err := p.poll(p.db.Closing)
	if err == nil {
		return nil
	}
	// If this connection fell silent and no other of its time has responded, they may all have.
	silent := timedOut(err) && !p.db.OldRespondedWellAfter(began)
	began = time.Now()
	if err = p.poll(p.db.Closing); err != nil && !timedOut(err) && p.db.RespondedAfter(began) {
		// The refusal may be from just before the database came back, and the pool has work under way again.
		err = p.poll(p.db.Closing)
	}
	switch {
	case err == nil && silent:
		p.db.ReplaceConnections()
	case db.Overloaded(err), timedOut(err) && p.db.RespondedWellAfter(began):
		return errors.Join(errBusy, err)
	}
	return err
}

func timedOut(err error) bool { return errors.Is(err, db.ErrSlow) || pgconn.Timeout(err) }

func (p *poller) poll(ctx context.Context) (err error) {
	defer func() {
		if err == nil || db.Overloaded(err) {
			return
		}
		if p.disconnect(); !timedOut(err) {
			p.seen = nil
		}
	}()
	if p.conn == nil {
		if p.conn, err = p.db.Hosts.Connect(ctx); err != nil {
			return err
		}
	}
	if time.Since(p.respondedAt) > CursorLife/2 {
		p.seen = nil
	}
	ctx, cancel := db.WithPatience(ctx, db.ProbeTimeout)
	defer cancel()
	c := db.Changes{Poll: &db.Poll{Began: time.Now()}}
	var grouped, due []int64
	var dueAts []time.Time
	var seen, incarnation string
	err = p.conn.QueryRow(ctx, pollQuery, p.seen).Scan(
		&c.Readied, &c.Settled, &grouped, &due, &dueAts, &c.Now, &c.Poll.Limited, &c.Poll.Keyring, &seen, &incarnation)
	if err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	for _, source := range grouped {
		c.Grouped = append(c.Grouped, db.Grouped{Source: source})
	}
	for i, source := range due {
		c.Due = append(c.Due, db.Due{Source: source, At: dueAts[i]})
	}
	c.Reset = p.seen == nil || incarnation != p.incarnation
	p.seen, p.incarnation, p.respondedAt = &seen, incarnation, time.Now()
	p.db.Publish(c)
	return nil
}

func (p *poller) disconnect() {
	if p.conn != nil {
		db.HangUp(p.conn)
		p.conn = nil
	}
}
