package e2e

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// These tests stop a gateway's transaction halfway, by making its calls themselves.

func awaitBlockedBy(t *testing.T, conn *pgx.Conn, holder pgx.Tx) {
	t.Helper()
	pgtest.Await(t, conn, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid)))`, holder.Conn().PgConn().PID())
}

// overtake runs second while first is uncommitted, requires that it waits for
// first, and returns its one value.
func overtake(t *testing.T, database, first, second string) (result string) {
	t.Helper()
	leader, follower := beginWith(t, database, first), beginWith(t, database, `SELECT`)
	done := make(chan error, 1)
	go func() { done <- follower.QueryRow(t.Context(), functions.Qualify(second)).Scan(&result) }()
	awaitBlockedBy(t, pgtest.Connect(t, database), leader)
	endTransaction(t, leader, true)
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	endTransaction(t, follower, true)
	return result
}

func TestTwoClaimsRaceForTheLastSlot(t *testing.T) {
	t.Parallel()
	a, _, database := startTwins(t)
	a.Put(t, "queues/q", `{"max_in_flight": 2}`)
	a.SendText(t, "queues/q", "one", "two", "three")
	a.Take(t, "queues/q")
	const claim = `SELECT claim_statuses[1] FROM sources s, fn.seek(s.id) c, fn.apply(NULL, NULL,
		ROW(ARRAY[s.id], ARRAY[s.version], ARRAY[c.seen::text], ARRAY[c.floors::text], '{f}', '{f}', '{1, 2}', '{1}', '{0}', NULL, NULL, NULL),
		ROW('{1, 2}', '{60000}', '{""}', '{t}', '{0}', '{0}', NULL, NULL, NULL), '{8}', NULL, NULL)`
	if status := overtake(t, database, claim, claim); status != "full" {
		t.Errorf("the second claim was told %q", status)
	}
	if got := a.Counts(t, "queues/q"); got != (core.Counts{Ready: 1, Leased: 2}) {
		t.Errorf("the queue has %+v", got)
	}
}

func TestReplayRacesAReplayAndADelete(t *testing.T) {
	t.Parallel()
	const (
		replay = `SELECT fn.replay(destination_id, destination_id, ARRAY[id])::text FROM messages`
		remove = `SELECT fn.delete_message(id) FROM messages`
	)
	a, _, database := startTwins(t)
	a.Put(t, "queues/q", nil)
	for _, tc := range []struct {
		first, second, result string
		ready                 int64
	}{{replay, remove, "ok", 0}, {remove, replay, "0", 0}, {replay, replay, "0", 1}} {
		a.SendText(t, "queues/q", "one")
		a.Ack(t, a.Take(t, "queues/q").Receipt)
		result := overtake(t, database, tc.first, tc.second)
		if got := a.Counts(t, "queues/q"); result != tc.result || got != (core.Counts{Ready: tc.ready}) {
			t.Fatalf("%+v: the second gave %s, and the queue has %+v", tc, result, got)
		}
	}
}

func TestGroupMovesOnAfterAnAckThatRacedASend(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.Send(t, "queues/q", `{"body": "1", "group_id": "g"}`)

	// The send cannot see the ack, nor the ack the send.
	ack := beginWith(t, database, `SELECT postern.ack($1)`, a.Take(t, "queues/q").Receipt)
	b.Send(t, "queues/q", `{"body": "2", "group_id": "g"}`, `{"body": "other", "group_id": "h"}`)
	wantHandedOut(t, b, "queues/q", "other")
	endTransaction(t, ack, true)
	second := b.Take(t, "queues/q")

	// The same, with the ack committed first.
	send := beginWith(t, database, `SELECT postern.send('queues/q', '{"body": "3", "group_id": "g"}')`)
	a.Ack(t, second.Receipt)
	endTransaction(t, send, true)
	third := b.Take(t, "queues/q")
	if second.Text() != "2" || third.Text() != "3" {
		t.Errorf("got %s and %s", second.Text(), third.Text())
	}
}

func TestLateCommitDoesNotGiveAGroupTwoHeads(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	a.Put(t, "queues/q", nil)
	late := beginWith(t, database, `SELECT postern.send('queues/q', '{"body": "late", "group_id": "g"}')`)
	a.Send(t, "queues/q", `{"body": "prompt", "group_id": "g"}`)
	head := wantHandedOut(t, a, "queues/q", "prompt")[0]
	endTransaction(t, late, true)
	pgtest.Await(t, pgtest.Connect(t, database), `SELECT NOT EXISTS (SELECT FROM postern_store.promotions)`)
	wantHandedOut(t, b, "queues/q")
	a.Ack(t, head.Receipt)
	if m := b.Take(t, "queues/q"); m.Text() != "late" {
		t.Errorf("got %s", m.Text())
	}
}

func TestStrictOrderWaitsForAGroupsNextMessage(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	a.Put(t, "queues/q", `{"max_in_flight": 1}`)
	a.Send(t, "queues/q", `{"body": "1", "group_id": "g"}`, `{"body": "2", "group_id": "g"}`, `{"body": "3"}`)
	a.Take(t, "queues/q")

	// The ack has freed the slot, and the group has yet to be given its next head.
	gate := beginWith(t, database, `SELECT pg_advisory_xact_lock(fn.lock_key('promote', id)) FROM sources`)
	endTransaction(t, beginWith(t, database, `SELECT fn.finish(ARRAY[ctid], 'acked') FROM deliveries WHERE state = 'leased'`), true)
	wantHandedOut(t, b, "queues/q")
	wantBodiesInOrder(t, b.Receive(t, "queues/q", `{"selector": "JMSPriority = 4"}`))
	endTransaction(t, gate, true)
	if m := b.Take(t, "queues/q"); m.Text() != "2" {
		t.Errorf("got %s", m.Text())
	}
}
