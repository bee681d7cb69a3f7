package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestUpgradeUnderABusyRelease(t *testing.T) {
	t.Parallel()
	load := startUpgradeLoad(t)
	runPosternProgram(t, "migrate", "--database-url", load.database)
	load.finish()
}

// The upgrade is killed after its 1st change to the schema, then after its 3rd, its 9th and so on, until it gets through.
func TestKilledUpgradeIsHarmless(t *testing.T) {
	t.Parallel()
	load := startUpgradeLoad(t)
	gate := closeUpgradeGate(t, load.database)
	released := schemaVersion(t, gate.conn)
	for changes := 1; ; changes *= 3 {
		backend, killed := gate.killUpgradeAfter(changes)
		if !killed {
			break
		}
		// PostgreSQL rolls back like this once it notices that the client has gone.
		sqlExec(t, gate.conn, `SELECT pg_terminate_backend($1)`, backend)
		gate.awaitExit(backend)
		if schemaVersion(t, gate.conn) == released {
			load.awaitSuccesses()
			gatewaytest.StartRelease(t, load.database).Kill()
		}
	}
	gate.open()
	load.finish()
}

// PostgreSQL may not notice that the client has gone, and carry on with what it was sent while the upgrade is run again.
func TestKilledUpgradeMayCarryOn(t *testing.T) {
	t.Parallel()
	load := startUpgradeLoad(t)
	gate := closeUpgradeGate(t, load.database)
	gate.killUpgradeAfter(1)
	gate.open()
	runPosternProgram(t, "migrate", "--database-url", load.database)
	load.finish()
}

// upgradeGate holds up an upgrade part of the way through. An event trigger
// counts the changes to the schema, and then waits for a lock that conn holds.
type upgradeGate struct {
	t        *testing.T
	database string
	conn     *pgx.Conn
}

func closeUpgradeGate(t *testing.T, database string) upgradeGate {
	conn := pgtest.Connect(t, database)
	sqlExec(t, conn, `
		SELECT pg_advisory_lock(7, 7);
		CREATE SEQUENCE public.changes_left INCREMENT -1 MAXVALUE 1000000;
		CREATE FUNCTION public.wait_at_gate() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
			IF nextval('public.changes_left') <= 0 THEN PERFORM pg_advisory_xact_lock(7, 7); END IF;
		END $$;
		CREATE EVENT TRIGGER gate ON ddl_command_end EXECUTE FUNCTION public.wait_at_gate()`)
	return upgradeGate{t, database, conn}
}

func (g upgradeGate) open() { sqlExec(g.t, g.conn, `SELECT pg_advisory_unlock(7, 7)`) }

// killUpgradeAfter runs `postern migrate`, and sends it SIGKILL once it has made
// that many changes. It returns the process id of its PostgreSQL backend, or
// false if the upgrade had fewer changes and succeeded.
func (g upgradeGate) killUpgradeAfter(changes int) (backend int, killed bool) {
	t := g.t
	before := schemaVersion(t, g.conn)
	sqlExec(t, g.conn, `SELECT setval('public.changes_left', $1)`, changes)
	var output strings.Builder
	cmd := exec.Command(gatewaytest.Binary(t), "migrate", "--database-url", g.database)
	cmd.Env, cmd.Stdout, cmd.Stderr = gatewaytest.Environ(), &output, &output
	process, err := child.Start(cmd, syscall.SIGKILL)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = process.Stop(syscall.SIGKILL) }()
	apitest.Eventually(t, func() bool {
		select {
		case <-process.Done():
			return true
		default:
		}
		const waiting = `SELECT coalesce(max(pid), 0) FROM pg_stat_activity WHERE wait_event = 'advisory' AND pg_backend_pid() = ANY (pg_blocking_pids(pid))`
		if err := g.conn.QueryRow(t.Context(), waiting).Scan(&backend); err != nil {
			t.Fatal(err)
		}
		return backend != 0
	}, "the upgrade to make %d changes or to end", changes)
	if backend != 0 {
		return backend, true
	}
	if err := process.Wait(); err != nil {
		t.Fatalf("postern migrate: %v: %s", err, &output)
	}
	if changes == 1 {
		if schemaVersion(t, g.conn) == before {
			t.Skip("this checkout has the release's schema, so there is no upgrade to kill")
		}
		t.Fatal("the upgrade ended without stopping at the gate")
	}
	return 0, false
}

func (g upgradeGate) awaitExit(backend int) {
	pgtest.Await(g.t, g.conn, `SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = $1)`, backend)
}

const (
	loadQueue    = "queues/load"
	loadTopic    = "topics/load"
	loadStreamed = loadTopic + "/subscriptions/streamed"
	loadBacklog  = loadTopic + "/subscriptions/backlog" // nobody consumes it until the end
)

// loadSources lists the sources of each destination.
var loadSources = map[string][]string{loadQueue: {loadQueue}, loadTopic: {loadStreamed, loadBacklog}}

// callOutcome is what a client knows about a call's effect.
type callOutcome int

const (
	callRefused callOutcome = iota
	callUncertain
	callConfirmed
)

// loadDelivery names one message in one source. No two messages have the same body.
type loadDelivery struct{ source, body string }

// upgradeLoad is clients of every kind that keep a release gateway busy, and a
// record of what they were told. Any answer but a success or a 503 fails the test.
type upgradeLoad struct {
	t         *testing.T
	database  string
	release   *gatewaytest.Gateway
	old       *apitest.Client
	clients   []*loadClient
	sqlClient *loadClient // the one that calls postern.send
	stopping  context.Context
	stop      func() // returns once the clients have ended
	bodies    atomic.Int64

	mu         sync.Mutex
	sent       map[loadDelivery]callOutcome
	acked      map[loadDelivery]callOutcome
	unanswered map[string]string // the destinations of keyed sends that got 503, by body
}

type loadClient struct {
	*upgradeLoad
	name               string
	answers, successes atomic.Int64
}

// startUpgradeLoad returns once every client has had some success.
func startUpgradeLoad(t *testing.T) *upgradeLoad {
	gatewaytest.Binary(t) // it may need building, which should not happen under load
	l := &upgradeLoad{
		t: t, database: pgtest.EmptyDatabase(t),
		sent: map[loadDelivery]callOutcome{}, acked: map[loadDelivery]callOutcome{}, unanswered: map[string]string{},
	}
	l.release = gatewaytest.StartRelease(t, l.database)
	l.old = apitest.NewClient(t, l.release.URL)
	l.old.Put(t, loadTopic, nil)
	l.old.Put(t, "queues/probe", nil)
	for _, source := range []string{loadQueue, loadStreamed, loadBacklog} {
		// What the release hands out and cannot ack comes back soon.
		l.old.Put(t, source, `{"lease_ms": 1000, "max_deliveries": 1000, "backoff": {"min_ms": 1, "max_ms": 1}}`)
	}
	conn := pgtest.Connect(t, l.database)

	var running sync.WaitGroup
	var cancel context.CancelFunc
	l.stopping, cancel = context.WithCancel(t.Context())
	l.stop = func() { cancel(); running.Wait() }
	t.Cleanup(l.stop)
	for name, step := range map[string]func(*loadClient){
		"sends":        (*loadClient).send,
		"keyed sends":  (*loadClient).sendKeyed,
		"transactions": (*loadClient).transact,
		"postern.send": func(c *loadClient) { c.sendInSQL(conn) },
		"receives":     (*loadClient).receive,
		"browses":      (*loadClient).browse,
		"a stream":     func(c *loadClient) { c.stream(loadStreamed) },
		"a live topic": func(c *loadClient) { c.stream(loadTopic) },
	} {
		c := &loadClient{upgradeLoad: l, name: name}
		l.clients = append(l.clients, c)
		if name == "postern.send" {
			l.sqlClient = c
		}
		running.Go(func() {
			// The pace leaves other tests some of the machine.
			pace := time.NewTicker(5 * time.Millisecond)
			defer pace.Stop()
			for ; l.stopping.Err() == nil && !t.Failed(); <-pace.C {
				step(c)
			}
		})
	}
	l.awaitSuccesses()
	return l
}

func (l *upgradeLoad) awaitSuccesses() {
	l.awaitMore("successes", func(c *loadClient) int64 { return c.successes.Load() })
}

// awaitMore returns once a count has risen by ten for every client.
func (l *upgradeLoad) awaitMore(what string, count func(*loadClient) int64) {
	goals := make([]int64, len(l.clients))
	for i, c := range l.clients {
		goals[i] = count(c) + 10
	}
	for i, c := range l.clients {
		apitest.Eventually(l.t, func() bool { return count(c) >= goals[i] || l.t.Failed() }, "more %s of %s", what, c.name)
	}
	if l.t.Failed() {
		l.t.FailNow()
	}
}

// finish starts this checkout's gateway beside the release's, ends the load, and checks what became of every message.
func (l *upgradeLoad) finish() {
	t := l.t
	g := serve(t, l.database)
	l.awaitMore("answers", func(c *loadClient) int64 { return c.answers.Load() })
	l.wantServingOrOutOfService(g)
	// postern.send needs no gateway, so it has to work again in any case.
	sent := l.sqlClient.successes.Load()
	apitest.Eventually(t, func() bool { return l.sqlClient.successes.Load() > sent || t.Failed() }, "postern.send to succeed")
	l.stop()
	if strings.Contains(l.release.Logs(), "code=internal") {
		t.Error("the release had an internal error")
	}
	l.release.Kill()

	for body, destination := range maps.Clone(l.unanswered) {
		g.Post(t, destination+"/send", loadMessages(body), "Idempotency-Key", body)
		l.noteSend(destination, body, callConfirmed)
	}
	left := map[loadDelivery]bool{}
	for _, source := range []string{loadQueue, loadStreamed, loadBacklog} {
		apitest.Eventually(t, func() bool {
			for {
				messages := g.Receive(t, source, `{"max": 1000, "wait_ms": 50, "lease_ms": 3600000}`)
				if len(messages) == 0 {
					return g.Counts(t, source) == core.Counts{}
				}
				for _, m := range messages {
					left[loadDelivery{source, m.Text()}] = true
				}
				g.Ack(t, apitest.Receipts(messages)...)
			}
		}, "%s to drain", source)
	}
	for d, send := range l.sent {
		switch ack := l.acked[d]; {
		case send == callConfirmed && ack == callRefused && !left[d]:
			t.Errorf("%v was confirmed, and is lost", d)
		case send == callRefused && (ack != callRefused || left[d]):
			t.Errorf("%v was refused, and was delivered", d)
		case ack == callConfirmed && left[d]:
			t.Errorf("%v was acked, and was delivered again", d)
		}
	}
	wantSQLRows(t, pgtest.Connect(t, l.database), `SELECT body_text FROM postern.messages GROUP BY 1 HAVING count(*) > 1`)
}

// wantServingOrOutOfService waits until the release either exchanges messages
// with the new gateway, or fails /readyz and refuses calls.
func (l *upgradeLoad) wantServingOrOutOfService(g *apitest.Client) {
	t, c := l.t, &loadClient{upgradeLoad: l, name: "the probe"}
	apitest.Eventually(t, func() bool {
		ready := l.old.Do(t, http.MethodGet, "/readyz", nil).Status
		g.Post(t, "queues/probe/purge", `{"state": "ready", "all": true}`)
		there, back := l.nextBody(), l.nextBody()
		send := c.call(http.MethodPost, "queues/probe/send", loadMessages(there), nil)
		if send == callConfirmed {
			wantBodiesInOrder(t, g.Receive(t, "queues/probe", forAnHour), there)
		}
		g.SendText(t, "queues/probe", back)
		var batch apitest.Batch
		receive := c.call(http.MethodPost, "queues/probe/receive", forAnHour, &batch)
		if send == callConfirmed && receive == callConfirmed {
			wantBodiesInOrder(t, batch.Messages, back)
			g.Ack(t, batch.Messages[0].Receipt)
			return ready == http.StatusOK
		}
		return t.Failed() || ready == http.StatusServiceUnavailable && send == callRefused && receive == callRefused
	}, "the release to serve, or to fail /readyz and refuse calls")
}

func (l *upgradeLoad) nextBody() string { return fmt.Sprint("message ", l.bodies.Add(1)) }

// nextSend takes the destinations in turn for each client.
func (c *loadClient) nextSend() (destination, body string) {
	return []string{loadQueue, loadTopic}[c.answers.Load()%2], c.nextBody()
}

func loadMessages(body string) string { return fmt.Sprintf(`{"messages": [{"body": %q}]}`, body) }

func (l *upgradeLoad) noteSend(destination, body string, outcome callOutcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, source := range loadSources[destination] {
		l.sent[loadDelivery{source, body}] = outcome
	}
}

// call makes a request of the release, and decodes a success into answer unless that is nil.
func (c *loadClient) call(method, path string, body, answer any, headers ...string) callOutcome {
	defer c.answers.Add(1)
	// A call that was cancelled would have no outcome, so the end of the load waits for it.
	response, err := c.old.Try(context.Background(), method, path, body, headers...)
	var problem apitest.Problem
	switch {
	case err != nil:
	case response.Status/100 == 2:
		if answer != nil {
			err = json.Unmarshal(response.Body, answer)
		}
		if err == nil {
			c.successes.Add(1)
			return callConfirmed
		}
	case response.Status == http.StatusServiceUnavailable && json.Unmarshal(response.Body, &problem) == nil:
		if problem.Code == core.OutcomeUnknown {
			return callUncertain
		}
		return callRefused
	default:
		err = fmt.Errorf("%s, want a success or 503", response)
	}
	c.t.Errorf("%s: %v", c.name, err)
	return callUncertain
}

func (c *loadClient) send() {
	destination, body := c.nextSend()
	c.noteSend(destination, body, c.call(http.MethodPost, destination+"/send", loadMessages(body), nil))
}

func (c *loadClient) sendKeyed() {
	destination, body := c.nextSend()
	outcome := c.call(http.MethodPost, destination+"/send", loadMessages(body), nil, "Idempotency-Key", body)
	c.noteSend(destination, body, outcome)
	c.mu.Lock()
	defer c.mu.Unlock()
	// The new gateway gets every send that may have been stored, and a few of those that were not.
	if outcome == callUncertain || outcome == callRefused && len(c.unanswered) < 10 {
		c.unanswered[body] = destination
	}
}

// transact sends a grouped message in a transaction.
func (c *loadClient) transact() {
	destination, body := c.nextSend()
	request := fmt.Sprintf(`{"send": [{"destination": %q, "messages": [{"body": %q, "group_id": "%d"}]}]}`, destination, body, c.answers.Load()%50)
	c.noteSend(destination, body, c.call(http.MethodPost, "transactions", request, nil))
}

// sendInSQL keeps one session through the upgrade. It accepts the errors that tell an application to try again.
func (c *loadClient) sendInSQL(conn *pgx.Conn) {
	destination, body := c.nextSend()
	defer c.answers.Add(1)
	ctx, cancel := context.WithTimeout(context.Background(), apitest.Patience)
	defer cancel()
	_, err := conn.Exec(ctx, sendInSQL, destination, fmt.Sprintf(`{"body": %q}`, body))
	switch sqlStateOf(err) {
	case "40001", "40P01", "PT503":
		c.noteSend(destination, body, callRefused)
	default:
		if err != nil {
			c.t.Errorf("postern.send: %v", err)
			return
		}
		c.successes.Add(1)
		c.noteSend(destination, body, callConfirmed)
	}
}

func (c *loadClient) receive() {
	var batch apitest.Batch
	c.call(http.MethodPost, loadQueue+"/receive", `{"max": 10, "wait_ms": 100}`, &batch)
	for _, m := range batch.Messages {
		c.ack(loadQueue, m)
	}
}

// ack reports whether the gateway responded with a success.
func (c *loadClient) ack(source string, m apitest.Message) bool {
	var answer apitest.Settled
	outcome := c.call(http.MethodPost, "ack", map[string]any{"receipts": []string{m.Receipt}}, &answer)
	if outcome == callConfirmed && answer.Settled == 0 {
		return true // the lease has lapsed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	d := loadDelivery{source, m.Text()}
	if outcome == callConfirmed && c.acked[d] == callConfirmed {
		c.t.Errorf("%v was acked twice", d)
	}
	c.acked[d] = max(c.acked[d], outcome)
	return outcome == callConfirmed
}

func (c *loadClient) browse() {
	paths := []string{loadBacklog + "/messages?limit=5", loadBacklog, "queues"}
	c.call(http.MethodGet, paths[c.answers.Load()%3], nil, nil)
}

// stream reads a stream until it ends, and acks what has a receipt. The release does not end
// a stream whose prefetch is used up, even when it has lost its database, so this client
// hangs up after a silence.
func (c *loadClient) stream(source string) {
	const silence = 2 * time.Second
	listening, hangUp := context.WithCancel(c.stopping)
	defer hangUp()
	silent := time.AfterFunc(silence, hangUp)
	stream, err := c.old.TryOpen(listening, source+"/stream")
	if err == nil {
		defer stream.Close()
	}
	for err == nil && listening.Err() == nil {
		var event apitest.Event
		if event, err = stream.Read(); err == nil {
			err = c.handle(source, event)
			c.answers.Add(1)
			silent.Reset(silence)
		}
	}
	if !errors.Is(err, io.EOF) && listening.Err() == nil {
		c.t.Errorf("%s: %v", c.name, err)
	}
}

func (c *loadClient) handle(source string, event apitest.Event) error {
	switch event.Name {
	case "problem":
		var problem apitest.Problem
		if json.Unmarshal(event.Data, &problem) != nil || problem.Status != http.StatusServiceUnavailable {
			return fmt.Errorf("got the problem %s, want 503", event.Data)
		}
	case "":
		var m apitest.Message
		if err := json.Unmarshal(event.Data, &m); err != nil {
			return err
		}
		c.successes.Add(1)
		if m.Receipt != "" && !c.ack(source, m) {
			return io.EOF
		}
	}
	return nil
}
