package upkeep

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/pgstore/internal/db"
)

const (
	expireEvery          = 500 * time.Millisecond
	expireEveryWhileNone = 1500 * time.Millisecond

	// A gap matters to a connection if it is a quarter of its timeout, and for one timeout.
	shortestGap, gapLife = time.Second / 4, 5 * time.Minute
)

// expirer ends the connections whose heartbeats have stopped. A heartbeat also stops when the
// database is down or no gateway runs, so it keeps the gaps between its own steps for
// fn.expire_connections. All times are the database's: a step that was sent before an outage
// and runs after it then sees that gap too.
//
// At first all the past is a gap, and so it is after a failover, however quick that was.
// Heartbeats wait for no standby, so the new primary lacks all that the old one took while it was cut off.
type expirer struct {
	db                 *db.DB
	gapStarts, gapEnds []time.Time
	due                time.Time // when the next step should begin
	serverStart        time.Time // tells the server of the last step from any other
	overdue            pacer
}

func (e *expirer) run() {
	for rest := time.Duration(0); e.db.Pause(rest, nil); {
		var err error
		rest, err = e.step(e.db.Closing)
		e.db.Report("end expired connections", err)
	}
}

// step returns the rest before the next. Like timers.search, it looks far back only as often as it can afford.
func (e *expirer) step(ctx context.Context) (rest time.Duration, err error) {
	overdue := e.overdue.due()
	var more, anyLive bool
	var now, gapStart, serverStart time.Time
	var took time.Duration
	mode := db.Background
	mode.Timeout = stepTimeout(false)
	_, err = e.db.Write(ctx, mode, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			SELECT more, any_live, now(), gap.began, pg_postmaster_start_time()
			FROM (SELECT CASE pg_postmaster_start_time() WHEN $4 THEN $5 ELSE timestamptz 'epoch' END) gap (began),
				fn.expire_connections(CASE WHEN $1 THEN '-infinity' ELSE now() - interval '3 seconds' END, $2::timestamptz[] || gap.began, $3)`,
			overdue, e.gapStarts, e.gapEnds, e.serverStart, e.due), &more, &anyLive, &now, &gapStart, &serverStart)
		queueTook(b, &took)
	})
	if err != nil {
		return expireEvery, err
	}
	if e.serverStart = serverStart; now.Sub(gapStart) > shortestGap {
		e.gapStarts, e.gapEnds = append(e.gapStarts, gapStart), append(e.gapEnds, now)
	} else if overdue && !more {
		e.overdue.ran(took)
	}
	for len(e.gapEnds) > 0 && now.Sub(e.gapEnds[0]) > gapLife {
		e.gapStarts, e.gapEnds = e.gapStarts[1:], e.gapEnds[1:]
	}
	switch {
	case more:
	case anyLive:
		rest = expireEvery
	default:
		rest = expireEveryWhileNone
	}
	e.due = now.Add(rest)
	return rest, nil
}
