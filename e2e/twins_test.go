package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// startTwins starts two gateways on a new database.
func startTwins(t *testing.T) (a, b *apitest.Gateway, database string) {
	t.Helper()
	database = pgtest.Database(t)
	return apitest.Start(t, database), apitest.Start(t, database), database
}

// postInto is a POST for goroutines that cannot fail the test themselves.
func postInto[T any](ctx context.Context, c *apitest.Client, path string, body any, headers ...string) (answer T, err error) {
	response, err := c.Try(ctx, http.MethodPost, path, body, headers...)
	if err != nil {
		return answer, err
	}
	if response.Status/100 != 2 {
		return answer, fmt.Errorf("%s", response)
	}
	err = json.Unmarshal(response.Body, &answer)
	return answer, err
}

// postLater starts a POST, and returns a function that waits for its response.
func postLater(t *testing.T, g *apitest.Gateway, path string, body any, headers ...string) func() *apitest.Response {
	var response *apitest.Response
	failed := make(chan error, 1)
	go func() {
		var err error
		response, err = g.Try(t.Context(), http.MethodPost, path, body, headers...)
		failed <- err
	}()
	return func() *apitest.Response {
		t.Helper()
		if err := <-failed; err != nil {
			t.Fatal(err)
		}
		return response
	}
}

type sentAnswer struct{ Messages []apitest.Sent }

// messageList joins count messages, in each of which %[1]d is its number from 0.
func messageList(count int, format string) string {
	messages := make([]string, count)
	for i := range messages {
		messages[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(messages, ",")
}

func ackAndSend(receipt, destination, message string) string {
	return fmt.Sprintf(`{"ack": [%q], "send": [{"destination": %q, "messages": [%s]}]}`, receipt, destination, message)
}

func wantBodiesInOrder(t *testing.T, messages []apitest.Message, want ...string) {
	t.Helper()
	if got := apitest.Texts(messages); !slices.Equal(got, want) {
		t.Fatalf("got the bodies %.200q, want %.200q", got, want)
	}
}

// wantHandedOut leases all that a source has ready, which must be these bodies.
func wantHandedOut(t *testing.T, g *apitest.Gateway, source string, want ...string) []apitest.Message {
	t.Helper()
	messages := g.Receive(t, source, `{"max": 1000}`)
	wantBodiesInOrder(t, messages, want...)
	return messages
}

// beginWith opens a transaction on a connection of its own, and runs a statement in it,
// which may call the engine's functions as fn.NAME.
func beginWith(t *testing.T, database, statement string, args ...any) pgx.Tx {
	t.Helper()
	tx, err := pgtest.Connect(t, database).Begin(t.Context())
	if err == nil {
		_, err = tx.Exec(t.Context(), `SET LOCAL search_path = postern_store`)
	}
	if err == nil {
		_, err = tx.Exec(t.Context(), functions.Qualify(statement), args...)
	}
	if err != nil {
		t.Fatal(err)
	}
	return tx
}

func endTransaction(t *testing.T, tx pgx.Tx, commit bool) {
	t.Helper()
	end := tx.Rollback
	if commit {
		end = tx.Commit
	}
	if err := end(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func countRows(t *testing.T, conn *pgx.Conn, from string, args ...any) (n int) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), `SELECT count(*) FROM `+from, args...).Scan(&n); err != nil {
		t.Fatal(err)
	}
	return n
}
