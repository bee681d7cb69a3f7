package upkeep

import (
	"testing"
	"time"
)

// steadyExpirer returns one that has had no gap, and whose next step will not be late.
func steadyExpirer(t *testing.T, u *Upkeep) *expirer {
	e := &expirer{db: u.db}
	_, err := e.step(t.Context())
	ok(t, err)
	return &expirer{db: u.db, serverStart: e.serverStart, due: time.Now().Add(time.Hour)}
}

func TestAQuickFailoverGivesEachConnectionAWholeTimeout(t *testing.T) {
	t.Parallel()
	u, conn := newIdle(t)
	_, err := conn.Exec(t.Context(), `INSERT INTO postern_store.connections VALUES (1, now(), now(), 300000, '', NULL, '')`)
	ok(t, err)
	lastsThroughAStepOf := func(e *expirer) (alive bool) {
		_, err := e.step(t.Context())
		ok(t, err)
		ok(t, conn.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM postern_store.connections)`).Scan(&alive))
		return alive
	}

	failedOver := steadyExpirer(t, u)
	failedOver.serverStart = failedOver.serverStart.Add(-time.Minute)
	for step := range 2 {
		if !lastsThroughAStepOf(failedOver) {
			t.Fatalf("step %d on another server ended the connection", step+1)
		}
	}
	if lastsThroughAStepOf(steadyExpirer(t, u)) {
		t.Fatal("the connection outlasted its timeout with no failover")
	}
}
