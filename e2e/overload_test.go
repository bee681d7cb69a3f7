package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestAFailedBatchDoesNotRerunItsCallsAllAtOnce(t *testing.T) {
	t.Parallel()
	// One ordinary batch may run beside the rerun.
	const calls, limit = 40, 2
	database := pgtest.Database(t)
	// This gateway is a process, because apitest fails a test whose gateway responds with 500.
	c, conn := serve(t, database), pgtest.Connect(t, database)
	c.Put(t, "queues/q", nil)
	// The trigger fails any transaction that stores the poison, and counts those in a sequence,
	// which a rollback leaves alone. Other transactions take a while, so that calls gather into
	// batches, and note how many of them are running.
	sqlExec(t, conn, `
		CREATE SEQUENCE public.failures;
		CREATE TABLE public.running (transactions bigint);
		CREATE FUNCTION public.watch() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			IF EXISTS (SELECT FROM written WHERE body = 'poison') THEN
				RAISE 'failure %', nextval('public.failures');
			END IF;
			PERFORM pg_advisory_xact_lock_shared(2, 2), pg_sleep(0.05);
			INSERT INTO public.running SELECT count(*) FROM pg_locks
			WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (2, 2, 2)
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
			RETURN NULL;
		END $$;
		CREATE TRIGGER watch AFTER INSERT ON postern_store.messages REFERENCING NEW TABLE AS written EXECUTE FUNCTION public.watch()`)

	// A poison that fails more than once was in a batch with others.
	rounds := 0
	apitest.Eventually(t, func() bool {
		rounds++
		var sends errgroup.Group
		for i := range calls {
			body, want := "sound", http.StatusOK
			if i == calls/2 {
				body, want = "poison", http.StatusInternalServerError
			}
			sends.Go(func() error {
				response, err := c.Try(t.Context(), http.MethodPost, "queues/q/send", `{"messages": [{"body": "`+body+`"}]}`)
				if err == nil && response.Status/100 != want/100 {
					err = fmt.Errorf("for the %s message, %s", body, response)
				}
				return err
			})
		}
		if err := sends.Wait(); err != nil {
			t.Fatal(err)
		}
		return rounds >= 2 && countRows(t, conn, `public.failures WHERE last_value > $1`, rounds) > 0
	}, "the poison to be sent in a batch with other calls")

	if most, _ := strconv.Atoi(sqlText(t, conn, `SELECT max(transactions)::text FROM public.running`)); most > limit {
		t.Errorf("%d transactions of sends ran at once, want at most %d", most, limit)
	}
	if got, want := c.Counts(t, "queues/q"), (core.Counts{Ready: int64(rounds * (calls - 1))}); got != want {
		t.Errorf("the queue has %+v, want %+v", got, want)
	}
}

func TestAPoolThatCannotGrowWaitsForItsOwnConnections(t *testing.T) {
	t.Parallel()
	const consumers = 40
	database := pgtest.Database(t)
	role, url := ordinaryRole(t, database)
	g, conn := apitest.Start(t, url+"&pool_max_conns=30"), pgtest.Connect(t, database)
	for i := range consumers {
		queue := fmt.Sprint("queues/q", i)
		g.Put(t, queue, nil)
		g.Send(t, queue, `{"body": "wanted", "type": "t"}`)
	}
	// Open connections stay, and new ones get the same error as when max_connections is reached.
	sqlExec(t, conn, `ALTER ROLE `+role+` CONNECTION LIMIT 0`)

	// Each receive with a selector reads on its own, so these want more connections than the pool has.
	var receives errgroup.Group
	for i := range consumers {
		receives.Go(func() error {
			batch, err := postInto[apitest.Batch](t.Context(), g.Client, fmt.Sprint("queues/q", i, "/receive"), `{"selector": "JMSType = 't'"}`)
			if err == nil && len(batch.Messages) != 1 {
				err = fmt.Errorf("queue %d gave %+v", i, batch)
			}
			return err
		})
	}
	if err := receives.Wait(); err != nil {
		t.Fatal(err)
	}
	g.Get(t, "/readyz")
}

// busyGateway is a gateway process with open streams, whose poll can be stopped at a gate.
type busyGateway struct {
	*gatewaytest.Gateway
	t       *testing.T
	client  *apitest.Client
	conn    *pgx.Conn
	gate    *gate
	streams map[string]*apitest.Stream // by destination
	pids    string                     // of the connections that it had at the start
}

func startBusyGateway(t *testing.T) *busyGateway {
	t.Helper()
	const pooled = 6
	database := pgtest.Database(t)
	role, url := ordinaryRole(t, database)
	g := &busyGateway{Gateway: gatewaytest.Start(t, fmt.Sprint(url, "&pool_min_conns=", pooled)), t: t, conn: pgtest.Connect(t, database)}
	g.client = apitest.NewClient(t, g.URL)
	for _, path := range []string{"queues/q", "topics/t", "queues/unread"} {
		g.client.Put(t, path, nil)
	}
	g.streams = map[string]*apitest.Stream{
		"queues/q": g.client.Stream(t, "queues/q/stream?prefetch=10000&lease_ms=600000"),
		"topics/t": g.client.Stream(t, "topics/t/stream"),
	}
	// Only the poll reads the journal entries of a queue that has no consumer.
	g.gate = newGate(t, database)
	g.gate.stopReads("journal", "event = 'arrived' AND source_id = "+storedID(t, g.conn, "queues/unread"))
	pgtest.Await(t, g.conn, `SELECT count(*) >= $2 FROM pg_stat_activity WHERE usename = $1`, role, pooled)
	g.pids = sqlText(t, g.conn, `SELECT array_agg(pid)::text FROM pg_stat_activity WHERE usename = $1`, role)
	return g
}

// slowThePoll gives the next poll an entry that stops it at the gate.
func (g *busyGateway) slowThePoll() { sqlSend(g.t, g.conn, "queues/unread", `{}`) }

func (g *busyGateway) wantStreamsServed() {
	g.t.Helper()
	for destination, stream := range g.streams {
		sent := g.client.SendText(g.t, destination, "served")[0]
		if m := stream.Message(g.t); m.ID != sent.ID {
			g.t.Fatalf("the stream of %s gave %s, want %s", destination, m.ID, sent.ID)
		}
	}
}

var outageLog = regexp.MustCompile(`.*the database is (down|away).*`)

func (g *busyGateway) wantNoOutage() {
	g.t.Helper()
	if line := outageLog.FindString(g.Logs()); line != "" {
		g.t.Errorf("the gateway logged an outage: %s", line)
	}
	g.wantStreamsServed()
	g.client.Get(g.t, "/readyz")
	// A statement that timed out may have cost its own connection.
	had := countRows(g.t, g.conn, `unnest($1::text::int[])`, g.pids)
	if kept := countRows(g.t, g.conn, `pg_stat_activity WHERE pid = ANY ($1::text::int[])`, g.pids); kept < had/2 {
		g.t.Errorf("the gateway kept only %d of its %d connections", kept, had)
	}
}

// pollTimeout is a little over the time that a gateway gives its poll.
const pollTimeout = 3300 * time.Millisecond

func TestASlowPollIsNoOutageWhileOtherStatementsSucceed(t *testing.T) {
	t.Parallel()
	g := startBusyGateway(t)
	g.slowThePoll()
	g.gate.awaitStopped()
	// Traffic goes on for long enough that a poll and its retry both time out.
	tick := time.Tick(100 * time.Millisecond)
	for began := time.Now(); time.Since(began) < 2*pollTimeout; <-tick {
		g.slowThePoll()
		g.wantStreamsServed()
	}
	g.gate.open()
	g.wantNoOutage()
}

func TestAStarvedGatewayDoesNotBlameTheDatabase(t *testing.T) {
	t.Parallel()
	g := startBusyGateway(t)
	g.slowThePoll()
	g.gate.awaitStopped()
	// The database answers the poll at once, but the gateway gets only moments in which
	// to run. These sleeps are the starvation, and wait for nothing.
	g.Pause()
	g.gate.open()
	for range 2 {
		time.Sleep(pollTimeout)
		g.Resume()
		time.Sleep(time.Millisecond)
		g.Pause()
	}
	g.Resume()

	// Only a poll can find what postern.send has stored, so the gateway has judged by then.
	id := sqlSend(t, g.conn, "queues/q", `{}`)
	if m := g.streams["queues/q"].Message(t); m.ID != id {
		t.Fatalf("the stream gave %s, want %s", m.ID, id)
	}
	g.wantNoOutage()
}
