package conformance

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

// relay acks m and sends its body on to a destination, which is what an application does in one transaction.
func relay[R postern.Row](ctx context.Context, queryRow func(context.Context, string, ...any) R, m *postern.Received, to string) error {
	if err := postern.AckSQL(ctx, queryRow, m); err != nil {
		return err
	}
	_, err := postern.SendSQL(ctx, queryRow, to, postern.Message{Body: m.Text(), Properties: map[string]any{"n": int16(7)}})
	return err
}

func TestGoSendsAndAcksInTheApplicationsTransaction(t *testing.T) {
	t.Parallel()
	for name, transact := range map[string]func(ctx context.Context, database string, m *postern.Received, to string) error{
		"pgx": func(ctx context.Context, database string, m *postern.Received, to string) error {
			db, err := pgx.Connect(ctx, database)
			if err != nil {
				return err
			}
			defer db.Close(ctx)
			return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return relay(ctx, tx.QueryRow, m, to) })
		},
		"database/sql": func(ctx context.Context, database string, m *postern.Received, to string) error {
			db, err := sql.Open("pgx", database)
			if err != nil {
				return err
			}
			defer db.Close()
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			if err := relay(ctx, tx.QueryRowContext, m, to); err != nil {
				return errors.Join(err, tx.Rollback())
			}
			return tx.Commit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database := pgtest.Database(t)
			gateway := gatewaytest.Start(t, database)
			observer, conn := apitest.NewClient(t, gateway.URL), connect(t, postern.Config{URLs: []string{gateway.URL}})
			observer.Put(t, "queues/in", nil)
			observer.Put(t, "queues/out", nil)
			observer.SendText(t, "queues/in", "it's Zoë's")

			var codes []api.ProblemCode
			listening, stop := context.WithTimeout(t.Context(), apitest.Patience)
			defer stop()
			err := conn.Listen(listening, "queues/in", postern.ListenOptions{}, func(ctx context.Context, m *postern.Received) error {
				defer stop()
				// The first rolls its ack back, and the third finds the message gone.
				for _, to := range []string{"queues/missing", "queues/out", "queues/out"} {
					codes = append(codes, postern.CodeOf(transact(ctx, database, m, to)))
				}
				return nil
			})
			if want := []api.ProblemCode{api.CodeNotFound, "", api.CodeLeaseLost}; err != nil || !slices.Equal(codes, want) {
				t.Fatalf("got %q and %v, want %q", codes, err, want)
			}
			observer.AwaitCounts(t, "queues/in", core.Counts{})
			out := observer.Receive(t, "queues/out", `{"typed": true, "max": 10, "wait_ms": 30000}`)
			if len(out) != 1 || out[0].Text() != "it's Zoë's" || string(out[0].Properties) != `{"n":{"short":7}}` {
				t.Errorf("got %+v", out)
			}
		})
	}
}
