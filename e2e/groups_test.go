package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestGroupKeepsSendOrderAndHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.Send(t, "queues/q",
		`{"body": "a1", "group_id": "a"}`, `{"body": "a2", "properties": {"JMSXGroupID": "a"}, "priority": 9}`,
		`{"body": "b1", "group_id": "b"}`, `{"body": "b2", "group_id": "b"}`,
		`{"body": "c1", "group_id": "c", "delay_ms": 3600000}`, `{"body": "c2", "group_id": "c"}`, `{"body": "loose"}`)
	heads := wantHandedOut(t, b, "queues/q", "a1", "b1", "loose")

	b.Nack(t, `"delay_ms": 3600000`, heads[1].Receipt)
	b.Nack(t, `"delay_ms": 0`, heads[0].Receipt)
	b.Ack(t, wantHandedOut(t, a, "queues/q", "a1")[0].Receipt)
	wantHandedOut(t, a, "queues/q", "a2")
	if got := a.Counts(t, "queues/q"); got != (core.Counts{Ready: 2, Scheduled: 2, Leased: 2}) {
		t.Errorf("the queue has %+v", got)
	}
}

func TestGroupPassesItsExpiredAndDelayedHeads(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "topics/t", nil)
	for _, name := range []string{"x", "y"} {
		a.Put(t, "topics/t/subscriptions/"+name, nil)
	}
	a.Send(t, "topics/t", `{"body": "expires", "group_id": "g", "ttl_ms": 50, "delay_ms": 3600000}`,
		`{"body": "delayed", "group_id": "g", "delay_ms": 200}`, `{"body": "last", "group_id": "g"}`)
	// Each subscription has its own line.
	x, y := b.Take(t, "topics/t/subscriptions/x"), b.Take(t, "topics/t/subscriptions/y")
	wantBodiesInOrder(t, []apitest.Message{x, y}, "delayed", "delayed")
	a.Ack(t, x.Receipt)
	wantHandedOut(t, b, "topics/t/subscriptions/x", "last")
	wantHandedOut(t, b, "topics/t/subscriptions/y")
}

func TestGroupOnDead(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/elsewhere", nil)
	kill := func(queue, settings string) string {
		a.Put(t, queue, settings)
		a.Send(t, queue, `{"body": "1", "group_id": "g"}`, `{"body": "2", "group_id": "g"}`)
		head := a.Take(t, queue)
		a.Nack(t, `"dead_letter": true`, head.Receipt)
		return head.ID
	}
	kill("queues/continue", `{}`)
	second := wantHandedOut(t, b, "queues/continue", "2")[0]
	a.Post(t, "queues/continue/redrive", `{}`)
	wantHandedOut(t, b, "queues/continue") // the redriven one waits for the one that is out
	a.Ack(t, second.Receipt)
	wantHandedOut(t, b, "queues/continue", "1")

	kill("queues/forwarding", `{"group_on_dead": "block", "dead_letter_to": "queues/elsewhere"}`)
	wantHandedOut(t, b, "queues/forwarding", "2")

	for name, tc := range map[string]struct {
		free func(queue, id string)
		next string
	}{
		"redrive": {func(queue, _ string) { a.Post(t, queue+"/redrive", `{}`) }, "1"},
		"move":    {func(queue, _ string) { a.Post(t, queue+"/redrive", `{"to": "queues/elsewhere"}`) }, "2"},
		"purge":   {func(queue, _ string) { a.Post(t, queue+"/purge", `{"state": "dead", "all": true}`) }, "2"},
		"delete":  {func(_, id string) { a.Delete(t, "messages/"+id) }, "2"},
		"unblock": {func(queue, _ string) { a.Put(t, queue, `{"group_on_dead": "continue"}`) }, "2"},
	} {
		queue := "queues/" + name
		id := kill(queue, `{"group_on_dead": "block"}`)
		wantHandedOut(t, b, queue)
		tc.free(queue, id)
		wantBodiesInOrder(t, b.Receive(t, queue, `{"max": 2, "wait_ms": 60000}`), tc.next)
	}
}

func TestMaxInFlightSpansGateways(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"max_in_flight": 2}`)
	a.SendText(t, "queues/q", "1", "2", "3", "4", "5")
	out := wantHandedOut(t, a, "queues/q", "1", "2")
	wantHandedOut(t, b, "queues/q")

	stream := b.Stream(t, "queues/q/stream?prefetch=10")
	a.Ack(t, out[0].Receipt)
	third := stream.Message(t)
	a.Nack(t, `"delay_ms": 3600000`, out[1].Receipt) // waiting for a retry takes no slot
	fourth := stream.Message(t)
	a.Put(t, "queues/q", `{"max_in_flight": 3}`)
	wantBodiesInOrder(t, []apitest.Message{third, fourth, stream.Message(t)}, "3", "4", "5")
}

func TestMaxInFlightOfOneHoldsTheLine(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"max_in_flight": 1}`)
	a.SendText(t, "queues/q", "1", "2")
	a.Nack(t, `"delay_ms": 200`, wantHandedOut(t, a, "queues/q", "1")[0].Receipt)
	retried := b.Take(t, "queues/q")
	a.Nack(t, `"delay_ms": 3600000`, retried.Receipt)
	wantHandedOut(t, b, "queues/q")

	stream := b.Stream(t, "queues/q/stream")
	a.Post(t, "queues/q/purge", `{"state": "scheduled", "all": true}`)
	wantBodiesInOrder(t, []apitest.Message{retried, stream.Message(t)}, "1", "2")
}

// leaseAudit makes the database itself record, at commit, a lease that is one too
// many or out of turn. Clients cannot judge that, since they learn of lapses late.
const leaseAudit = `
	CREATE TABLE violations (what text);
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO public.violations
		SELECT 'message ' || NEW.message_id || ' was leased beside or before ' || d.message_id FROM postern_store.deliveries d
		WHERE d.source_id = NEW.source_id AND d.group_key = NEW.group_key
			AND (d.message_id < NEW.message_id OR (d.message_id > NEW.message_id AND d.state = 'leased'))
		UNION ALL
		SELECT count(*) || ' leases at once' FROM postern_store.deliveries
		WHERE source_id = NEW.source_id AND leased_until IS NOT NULL HAVING count(*) > nullif(TG_ARGV[0]::integer, 0);
		RETURN NULL;
	END $$;
	CREATE CONSTRAINT TRIGGER audit AFTER UPDATE ON postern_store.deliveries INITIALLY DEFERRED
		FOR EACH ROW WHEN (NEW.state = 'leased') EXECUTE FUNCTION audit('%d')`

func TestGroupsStayInOrderUnderLoad(t *testing.T) {
	t.Parallel()
	const groups, depth, consumers = 200, 5, 16
	for _, maxInFlight := range []int{0, 12} {
		t.Run(fmt.Sprint("max_in_flight=", maxInFlight), func(t *testing.T) {
			t.Parallel()
			a, b, database := startTwins(t)
			conn := pgtest.Connect(t, database)
			if _, err := conn.Exec(t.Context(), fmt.Sprintf(leaseAudit, maxInFlight)); err != nil {
				t.Fatal(err)
			}
			a.Put(t, "queues/q", fmt.Sprintf(`{"lease_ms": 300, "max_deliveries": 0, "max_in_flight": %d}`, maxInFlight))

			ctx, stop := context.WithCancel(t.Context())
			var workers sync.WaitGroup
			defer workers.Wait()
			defer stop()
			twins := []*apitest.Client{a.Client, b.Client}
			for n := range consumers {
				workers.Go(func() {
					if err := consumeErratically(ctx, twins, rand.New(rand.NewPCG(5, uint64(n)))); ctx.Err() == nil {
						t.Error(err)
					}
				})
			}
			for n := range depth {
				twins[n%2].Send(t, "queues/q", messageList(groups, fmt.Sprintf(`{"group_id": "g%%d", "priority": %d}`, n)))
			}
			a.AwaitCounts(t, "queues/q", core.Counts{})

			var violations string
			if err := conn.QueryRow(t.Context(), `SELECT coalesce(string_agg(what, '; '), '') FROM violations`).Scan(&violations); err != nil || violations != "" {
				t.Errorf("%.1000s %v", violations, err)
			}
			inOrder := countRows(t, conn, `(
				SELECT d.state, d.finished_at, lag(d.finished_at) OVER (PARTITION BY m.group_id ORDER BY m.priority) AS turn
				FROM postern.deliveries d JOIN postern.messages m ON m.id = d.message_id
			) d WHERE state = 'acked' AND (turn IS NULL OR turn < finished_at)`)
			if inOrder != groups*depth {
				t.Errorf("%d messages were acked in their turn, want %d", inOrder, groups*depth)
			}
			if n := countRows(t, conn, `(SELECT DISTINCT reason FROM postern.failures) r`); n != 2 {
				t.Errorf("there were %d kinds of failure, want nacks and lapses", n)
			}
		})
	}
}

// consumeErratically acks most messages, nacks some and abandons a few, through either gateway.
func consumeErratically(ctx context.Context, gateways []*apitest.Client, random *rand.Rand) error {
	for {
		batch, err := postInto[apitest.Batch](ctx, gateways[random.IntN(2)], "queues/q/receive", `{"max": 3, "wait_ms": 10000}`)
		if err != nil {
			return err
		}
		for _, m := range batch.Messages {
			verb, request := "ack", map[string]any{"receipts": []string{m.Receipt}}
			switch luck := random.IntN(100); {
			case luck < 3:
				continue
			case luck < 15:
				verb, request["delay_ms"] = "nack", random.IntN(2)*20
			}
			if _, err := postInto[apitest.Settled](ctx, gateways[random.IntN(2)], verb, request); err != nil {
				return err
			}
		}
	}
}
