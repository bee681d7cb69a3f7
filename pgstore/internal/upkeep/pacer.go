package upkeep

import (
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// pacer spaces out a search that has no bound on its time, as under an old snapshot, so
// that it takes at most a hundredth of one connection's. Only hurry is safe for concurrent use.
type pacer struct {
	next    time.Time
	hurried atomic.Bool
}

// hurry makes the search due, even if one is under way.
func (p *pacer) hurry() { p.hurried.Store(true) }

func (p *pacer) due() bool {
	if p.hurried.Swap(false) {
		p.next = time.Time{}
	}
	return time.Now().After(p.next)
}

// ran takes the search's time from queueTook.
func (p *pacer) ran(took time.Duration) { p.next = time.Now().Add(core.RestAfter(took)) }

// queueTook asks how long a transaction has taken so far. The gateway's own clock would also
// count the wait for a connection, which in an outage is seconds long and costs the database nothing.
func queueTook(b *pgx.Batch, took *time.Duration) {
	db.ScanRow(b.Queue(`SELECT clock_timestamp() - now()`), took)
}
