package upkeep

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/pgstore/internal/db"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// newIdle returns an Upkeep with one connection and no chores, and a connection of the test's.
func newIdle(t *testing.T) (*Upkeep, *pgx.Conn) {
	url := pgtest.Database(t)
	d, err := db.Open(t.Context(), url+"&pool_max_conns=1", nil)
	ok(t, err)
	t.Cleanup(d.Close)
	return New(d, core.StoreConfig{}), pgtest.Connect(t, url)
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWorkThatAFailoverHasUndoneIsFoundAtOnce(t *testing.T) {
	t.Parallel()
	u, conn := newIdle(t)
	_, err := conn.Exec(t.Context(), `
		WITH d AS (INSERT INTO postern_store.destinations (id, path, topic) VALUES (1, 'queues/q', false) RETURNING *)
		INSERT INTO postern_store.sources (id, destination_id, path) SELECT id, id, path FROM d;
		SELECT postern.send('queues/q', '{"body": "a", "delay_ms": 1000}'), postern.send('queues/q', '{"body": "b", "group_id": "g"}');
		UPDATE postern_store.deliveries SET due_at = now() - interval '1 minute' WHERE state = 'scheduled'`)
	ok(t, err)
	u.timers.overdue.ran(time.Minute)
	u.Groups.searches.ran(time.Minute)

	u.db.Publish(db.Changes{Reset: true})
	ok(t, u.timers.search(t.Context()))
	ok(t, u.Groups.search(t.Context()))
	pgtest.Await(t, conn, `SELECT count(*) = 2 FROM postern_store.deliveries WHERE state = 'ready'`)
}

func TestWaitingForAConnectionDoesNotPutOffTheNextSearch(t *testing.T) {
	t.Parallel()
	u, _ := newIdle(t)
	expirer := steadyExpirer(t, u)
	expire := func() error {
		_, err := expirer.step(t.Context())
		return err
	}
	for name, c := range map[string]struct {
		*pacer
		search func() error
	}{
		"timers":      {&u.timers.overdue, func() error { return u.timers.search(t.Context()) }},
		"groups":      {&u.Groups.searches, func() error { return u.Groups.search(t.Context()) }},
		"connections": {&expirer.overdue, expire},
	} {
		searched := make(chan error, 1)
		var freed time.Time
		_, err := u.db.Transact(t.Context(), db.Background, func(tx *db.Tx) error {
			go func() { searched <- c.search() }()
			tx.Queue(`SELECT pg_sleep(0.2)`)
			defer func() { freed = time.Now() }()
			return tx.Send()
		})
		ok(t, err)
		ok(t, <-searched)
		if rest, most := time.Until(c.next), core.RestAfter(time.Since(freed)); c.next.IsZero() || rest > most {
			t.Errorf("%s: the next search is in %v, and this one's own time allows %v", name, rest, most)
		}
	}
}
