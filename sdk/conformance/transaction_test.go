package conformance

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testkit/pgtest"
)

// transaction is an application's own, which stays open while a scenario goes on.
type transaction struct{ conn *pgx.Conn }

func (tx *transaction) exec(t *testing.T, database, query string, args ...any) {
	if tx.conn == nil {
		tx.conn = pgtest.Connect(t, database)
		tx.exec(t, database, "BEGIN")
	}
	if _, err := tx.conn.Exec(t.Context(), query, args...); err != nil {
		t.Fatal(err)
	}
}

// commitAfter returns at once.
func (tx *transaction) commitAfter(t *testing.T, delay time.Duration) {
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	time.AfterFunc(delay, func() {
		defer close(done)
		if _, err := tx.conn.Exec(t.Context(), "COMMIT"); err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
	})
}
