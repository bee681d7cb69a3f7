package apitest

import (
	"fmt"
	"testing"

	"github.com/postern/postern/internal/core"
)

// Connect opens a connection that outlasts any test without a heartbeat, and returns its id.
func (c *Client) Connect(t testing.TB) string {
	t.Helper()
	return Decode[core.Connection](t, c.Post(t, "connections", `{"timeout_ms": 300000}`).Body).ID
}

// With returns a request body that names a connection, and has the given further fields.
func With(connection string, fields ...string) string {
	body := fmt.Sprintf(`{"connection": %q`, connection)
	for _, field := range fields {
		body += ", " + field
	}
	return body + "}"
}

// Consumers lists a source's consumers.
func (c *Client) Consumers(t testing.TB, source string) []core.Consumer {
	t.Helper()
	return Decode[Page[core.Consumer]](t, c.Get(t, source+"/consumers").Body).Items
}

// AwaitConsumers waits until a source has so many consumers, and returns them.
func (c *Client) AwaitConsumers(t testing.TB, source string, count int) (consumers []core.Consumer) {
	t.Helper()
	Eventually(t, func() bool {
		consumers = c.Consumers(t, source)
		return len(consumers) == count
	}, "%d consumers on %s", count, source)
	return consumers
}
