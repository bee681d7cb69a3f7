package e2e

import (
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func newTicket(t *testing.T, g *apitest.Client, request any) (url string) {
	t.Helper()
	return apitest.Decode[struct{ URL string }](t, g.Post(t, "tickets", request).Body).URL
}

func TestARenewedTicketGivesWhatWasMissedOrSaysGap(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	a, b := serve(t, database), serve(t, database)
	a.Put(t, "topics/t", nil)
	unrelated := beginWith(t, database, `SELECT pg_current_xact_id()`)
	first := b.Stream(t, newTicket(t, a, `{"path": "topics/t"}`))
	a.SendText(t, "topics/t", "seen")
	first.Message(t)
	first.Close()
	endTransaction(t, unrelated, true)

	inTime := newTicket(t, a, `{"path": "topics/t"}`)
	a.SendText(t, "topics/t", "between")
	tooLate := newTicket(t, a, `{"path": "topics/t"}`)
	a.SendText(t, "topics/t", "after")
	wantBodiesInOrder(t, b.Stream(t, inTime, "Last-Event-ID", first.LastID).Messages(t, 2), "between", "after")
	late := b.Stream(t, tooLate, "Last-Event-ID", first.LastID)
	late.Expect(t, "gap")
	wantBodiesInOrder(t, late.Messages(t, 1), "after")

	resuming := newTicket(t, a, map[string]string{"path": "topics/t", "last_event_id": first.LastID})
	resumed := b.Stream(t, resuming)
	wantBodiesInOrder(t, resumed.Messages(t, 1), "between")
	wantBodiesInOrder(t, a.Stream(t, resuming, "Last-Event-ID", resumed.LastID).Messages(t, 1), "after")

	// An id that cannot be placed opens no more of the past than none does.
	unplaced := newTicket(t, a, `{"path": "topics/t", "last_event_id": "nonsense"}`)
	b.Stream(t, unplaced).Expect(t, "gap")
	b.Stream(t, unplaced, "Last-Event-ID", first.LastID).Expect(t, "gap")
}

func TestATicketsLastEventIDAcksADupsOKStream(t *testing.T) {
	t.Parallel()
	g := serve(t, pgtest.EmptyDatabase(t))
	g.Put(t, "queues/q", nil)
	g.SendText(t, "queues/q", "read")
	stream := g.Stream(t, "queues/q/stream?ack_mode=dups_ok")
	stream.Message(t)
	stream.Close()
	g.Stream(t, newTicket(t, g, map[string]string{"path": "queues/q", "ack_mode": "dups_ok", "last_event_id": stream.LastID}))
	if counts := g.Counts(t, "queues/q"); counts != (core.Counts{}) {
		t.Errorf("the queue has %+v", counts)
	}
}

func TestAnEventIDOfATopicThatWasRecreatedGetsGap(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	a, b := serve(t, database), serve(t, database)
	a.Put(t, "topics/t", nil)
	id := b.Stream(t, "topics/t/stream").LastID
	a.SendText(t, "topics/t", "lost")
	a.Delete(t, "topics/t")
	a.Put(t, "topics/t", nil)
	a.SendText(t, "topics/t", "new")
	b.Stream(t, "topics/t/stream", "Last-Event-ID", id).Expect(t, "gap")
}

func TestAPolyfillResumesByItsOwnParameter(t *testing.T) {
	t.Parallel()
	g := serve(t, pgtest.EmptyDatabase(t))
	g.Put(t, "topics/t", nil)
	stream, ticket := g.Stream(t, "topics/t/stream"), newTicket(t, g, `{"path": "topics/t"}`)
	start := stream.LastID
	g.SendText(t, "topics/t", "one", "two")
	stream.Message(t)
	for _, url := range []string{"topics/t/stream?", "topics/t/stream?last_event_id=" + start + "&", ticket + "&"} {
		wantBodiesInOrder(t, g.Stream(t, url+"lastEventId="+stream.LastID).Messages(t, 1), "two")
	}
	g.Put(t, "queues/q", nil)
	g.Stream(t, "queues/q/stream?lastEventId=")
}
