package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestTimesAsProgramsWriteThem(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	g, conn := serve(t, database), pgtest.Connect(t, database)
	g.Put(t, "queues/q", nil)
	spellings := []string{
		"2130-01-31 09:00:00+00:00", "2130-01-31T10:00:00+0100", "2130-01-31 10:00:00+01", "2130-01-31T09:00Z", "2130-01-31t09:00:00z",
		"2130-01-31 03:30:00.000 -0530", "2130-01-31 09:00:00 UTC", "2130-01-31T08:30-00:30",
	}
	for _, text := range spellings {
		message := fmt.Sprintf(`{"deliver_at": %q}`, text)
		g.Send(t, "queues/q", message)
		g.Post(t, "queues/q/messages?deliver_at="+url.QueryEscape(text), "1")
		sqlText(t, conn, `SELECT postern.send('queues/q', $1)`, message)
		g.Post(t, "queues/q/replay", map[string]string{"since": text, "until": "2130-01-31T09:00:00Z"})
		g.Do(t, http.MethodPost, "queues/q/replay", map[string]string{"since": text, "until": "2130-01-31T08:59:59Z"}).Problem(t, 422, core.Invalid, "after until")
	}
	stored := g.Browse(t, "queues/q", "state=scheduled")
	for i, m := range stored {
		if !m.DeliverAt.Equal(time.Date(2130, 1, 31, 9, 0, 0, 0, time.UTC)) {
			t.Errorf("%s was read as %v", spellings[i/3], m.DeliverAt)
		}
	}
	if len(stored) != 3*len(spellings) {
		t.Errorf("%d messages are scheduled", len(stored))
	}

	for _, text := range []string{"2130-01-31 09:00:00", "2130-01-31T09:00", "2130-01-31", "2130-01-31T09:00:00 01:00", "2130-01-31 09:00:00 CET"} {
		message := fmt.Sprintf(`{"deliver_at": %q}`, text)
		g.Do(t, http.MethodPost, "queues/q/send", `{"messages": [`+message+`]}`).Problem(t, 422, core.Invalid, "with its zone")
		g.Do(t, http.MethodPost, "queues/q/messages?deliver_at="+url.QueryEscape(text), "1").Problem(t, 422, core.Invalid, "with its zone")
		g.Do(t, http.MethodPost, "queues/q/replay", map[string]string{"since": text}).Problem(t, 422, core.Invalid, "with its zone")
		wantSQLState(t, conn, "PT422", `SELECT postern.send('queues/q', $1)`, message)
	}
}

func TestWholeNumbersWithAFractionOrAnExponent(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	g, conn := serve(t, database), pgtest.Connect(t, database)
	if got := apitest.Decode[core.Settings](t, g.Put(t, "queues/q", `{"lease_ms": 6.0E4, "max_bytes": 9007199254740993.0}`).Body); *got.LeaseMillis != 60000 || *got.MaxBytes != 9007199254740993 {
		t.Errorf("the settings are %d and %d", *got.LeaseMillis, *got.MaxBytes)
	}
	const message = `{"priority": 7.0, "ttl_ms": 3.6e6, "properties": {"n": {"int": 2.0}}}`
	g.Send(t, "queues/q", message)
	g.Post(t, "queues/q/messages?priority=7.0&ttl_ms=3.6e6", "1", "Postern-Properties", `{"n": {"int": 20e-1}}`)
	sqlText(t, conn, `SELECT postern.send('queues/q', $1)`, message)
	wantSQLRows(t, conn, `SELECT priority, expires_at - sent_at, properties ->> 'n', count(*) FROM postern.messages GROUP BY 1, 2, 3`, "(7,01:00:00,2,3)")
	if got := g.Receive(t, "queues/q", `{"max": 2.0}`); len(got) != 2 {
		t.Errorf("got %d messages", len(got))
	}

	for _, number := range []string{"7.5", "7.00000000000000000001", "1e-400", "1e999999999"} {
		g.Do(t, http.MethodPost, "queues/q/send", `{"messages": [{"priority": `+number+`}]}`).Problem(t, 422, core.Invalid, "whole number")
		g.Do(t, http.MethodPost, "queues/q/messages?priority="+number, "1").Problem(t, 422, core.Invalid, "whole number")
		g.Do(t, http.MethodPut, "queues/q", `{"max_deliveries": `+number+`}`).Problem(t, 422, core.Invalid, "max_deliveries", "whole number")
		wantSQLState(t, conn, "PT422", `SELECT postern.send('queues/q', $1)`, `{"priority": `+number+`}`)
	}
}

func TestPropertiesHeaderInLatin1NamesTheWayOut(t *testing.T) {
	t.Parallel()
	g := serve(t, pgtest.EmptyDatabase(t))
	g.Put(t, "queues/q", nil)
	g.Do(t, http.MethodPost, "queues/q/messages", "1", "Postern-Properties", "{\"city\":\"Malm\xf6\"}").Problem(t, 400, core.Malformed, `\u escapes`)
	g.Post(t, "queues/q/messages", "1", "Postern-Properties", `{"city":"Malm\u00f6"}`)
	wantBodiesInOrder(t, g.Receive(t, "queues/q", `{"selector": "city = 'Malmö'"}`), "1")
}
