package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	pollEvery                = 500 * time.Millisecond
	pollEveryWithoutListener = 100 * time.Millisecond
	pollTimeout              = 3 * time.Second

	// CursorLife is how long a Cursor or Search can lag behind its source's
	// journal. The journal is kept for twice as long.
	CursorLife = 45 * time.Second
)

// poller asks the database, on a connection of its own, what has happened. It
// stands behind NOTIFY, feeds the timer, and decides when the database is away.
type poller struct {
	store  *Store
	config *pgx.ConnConfig
	every  time.Duration
	conn   *pgx.Conn

	seen        *string // the last poll's snapshot
	polledAt    time.Time
	answeredAt  time.Time // by this machine's clock
	incarnation string
}

func (p *poller) run() {
	defer p.disconnect()
	s := p.store
	for s.pause(p.every, s.pollNow) {
		err := p.poll(s.closing)
		if err != nil {
			// One lost connection is no outage. But if it fell silent, so may the others have.
			silent := pgconn.Timeout(err)
			if err = p.poll(s.closing); err == nil && silent && s.health.current().Err() == nil {
				s.log.Warn("a connection to the database fell silent, so all are replaced")
				s.pool.Reset()
				s.health.renew(s.closing, errSlow)
			}
		}
		switch {
		case s.closing.Err() != nil:
		case err == nil && s.health.recover(s.closing):
			s.log.Info("the database is back")
			s.tell(Hints{Reset: true})
		case err != nil && s.health.fail(err):
			s.log.Error("the database is away", "error", err)
			s.pool.Reset()
			s.tell(Hints{Reset: true})
		}
	}
}

func (p *poller) poll(ctx context.Context) (err error) {
	if p.conn == nil {
		if p.conn, err = pgx.ConnectConfig(ctx, p.config); err != nil {
			return err
		}
	}
	if time.Since(p.answeredAt) > CursorLife/2 {
		p.seen = nil
	}
	// A lease or delay starts before its commit, so look back a little.
	from := &p.polledAt
	if p.seen == nil {
		from = nil
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	var c changes
	var seen, incarnation, keyring string
	var tally bool
	began := time.Now()
	err = p.conn.QueryRow(ctx, `
		SELECT readied, settled, grouped, due_at, polled_at, seen::text, incarnation, tally,
			(SELECT revision::text FROM postern_store.keyring)
		FROM postern_store.poll($1::text::pg_snapshot, coalesce($2, now()) - interval '1 second')`,
		p.seen, from).Scan(append(c.targets(), &seen, &incarnation, &tally, &keyring)...)
	if err == nil {
		err = p.store.sawKeyring(keyring, began)
	}
	if err != nil {
		p.disconnect()
		p.seen = nil
		return err
	}
	c.Reset = p.seen == nil || incarnation != p.incarnation
	p.seen, p.incarnation, p.polledAt, p.answeredAt = &seen, incarnation, c.now, time.Now()

	s := p.store
	s.recent.age()
	s.tell(c.Hints)
	if c.dueAt.Valid {
		s.timer.set(c.dueAt.Time, c.now)
	}
	if tally || c.Reset {
		s.backlogs.changed.raise()
	}
	if c.grouped {
		s.running.Go(s.promote)
	}
	return nil
}

func (p *poller) disconnect() {
	if p.conn != nil {
		hangUp(p.conn)
		p.conn = nil
	}
}
