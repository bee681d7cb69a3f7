package pgstore

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/selectors"
)

// rig is a store with one connection and no background work, so that the buffers
// which the database counts are those of the call under test.
type rig struct {
	*Store
	t      *testing.T
	url    string
	serial int
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, url: pgtest.Database(t)}
	var err error
	r.Store, err = newStore(t.Context(), core.StoreConfig{URL: r.url + "&pool_max_conns=1"})
	r.ok(err)
	t.Cleanup(r.Close)
	r.exec(`DO $$ DECLARE t regclass; BEGIN
		FOR t IN SELECT oid FROM pg_class WHERE relnamespace = 'postern_store'::regnamespace AND relkind = 'r' LOOP
			EXECUTE format('ALTER TABLE %s SET (autovacuum_enabled = off); ANALYZE %1$s', t);
		END LOOP; END $$`)
	return r
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) exec(sql string) {
	r.t.Helper()
	r.ok(r.db.Exec(r.t.Context(), functions.Qualify(sql)))
}

// buffers returns how many pages of Postern's tables and indexes call touches.
func (r *rig) buffers(call func()) (n int) {
	total := func() (n int) {
		r.exec(`SELECT pg_stat_force_next_flush()`)
		r.ok(r.db.Read(r.t.Context(), func(b *pgx.Batch) {
			db.ScanRow(b.Queue(`
				SELECT sum(heap_blks_hit + heap_blks_read + coalesce(idx_blks_hit + idx_blks_read, 0)) FROM pg_statio_user_tables`), &n)
		}))
		return n
	}
	before := total()
	call()
	return total() - before
}

func (r *rig) source(path core.Path, settings core.Settings) *Source {
	_, _, err := r.Catalog.Put(r.t.Context(), Change{Path: path, Settings: settings})
	r.ok(err)
	source, err := r.Catalog.Source(r.t.Context(), path)
	r.ok(err)
	return source
}

func (r *rig) connect() core.ConnectionID {
	opened, err := r.Connections.Open(r.t.Context(), core.Connection{TimeoutMillis: 300_000})
	r.ok(err)
	id, err := core.ParseConnectionID(opened.ID)
	r.ok(err)
	r.Connections.countedAt = time.Now().Add(time.Hour) // counting does read the whole table
	return id
}

// messages have no body, and a serial number as their correlation id.
func (r *rig) messages(to core.Path, count int, change func(m *core.Message, serial string)) *core.Transaction {
	messages := make([]*core.Message, count)
	for i := range messages {
		r.serial++
		serial := strconv.Itoa(r.serial)
		messages[i] = &core.Message{BodyType: core.BodyNone, Priority: core.DefaultPriority, CorrelationID: serial}
		if change != nil {
			change(messages[i], serial)
		}
	}
	return &core.Transaction{Sends: []core.Send{{Destination: to, Messages: messages}}}
}

// apply fails the test unless every send and settlement succeeds, and waits for their promotions.
func (r *rig) apply(b Batch) Result {
	r.t.Helper()
	if len(b.Sends) > 0 && b.Sends[0].Sends[0].Destination.Kind() == core.Topic {
		b.Cost = 100 // enough for the topic with the most subscriptions
	}
	result, err := r.Engine.Apply(b)
	r.ok(err)
	for _, sent := range result.Sends {
		if sent.Promotions.Wait(r.t.Context()); sent.Sent == nil {
			r.t.Fatalf("a send came to %+v", sent)
		}
	}
	for _, settled := range result.Settlements {
		settled.Promotions.Wait(r.t.Context())
	}
	return result
}

func (r *rig) send(to core.Path, count int, acks []core.Receipt, change func(m *core.Message, serial string)) {
	t := r.messages(to, count, change)
	t.Acks = acks
	r.apply(Batch{Sends: []*core.Transaction{t}})
}

// take claims exactly share.Max messages, in one batch with any sends, and moves the cursor on.
func (r *rig) take(claim Claim, cursor *Cursor, share Share, sends ...*core.Transaction) (receipts []core.Receipt) {
	r.t.Helper()
	if cursor.Fresh() {
		var err error
		*cursor, err = r.Engine.Seek(r.t.Context(), claim.Source)
		r.ok(err)
	}
	share.Lease = time.Hour
	claim.Cursor, claim.Shares = *cursor, []Share{share}
	claimed := r.apply(Batch{Claims: []Claim{claim}, Sends: sends}).Claims[0]
	if *cursor = claimed.Cursor; len(claimed.Leases[0]) != share.Max {
		r.t.Fatalf("claimed %d of %d from %s", len(claimed.Leases[0]), share.Max, claim.Source.Path)
	}
	for _, lease := range claimed.Leases[0] {
		receipts = append(receipts, lease.Receipt)
	}
	return receipts
}

func (r *rig) claim(source *Source, cursor *Cursor, count int, places ...int64) []core.Receipt {
	r.t.Helper()
	return r.take(Claim{Source: source, Places: places}, cursor, Share{Max: count})
}

func (r *rig) claimRun(source *Source, cursor *Cursor, count int, sends ...*core.Transaction) []core.Receipt {
	r.t.Helper()
	return r.take(Claim{Source: source}, cursor, Share{Max: count, Together: true}, sends...)
}

func (r *rig) settle(action Action, receipts []core.Receipt) {
	r.apply(Batch{Settlements: []Settlement{{action, receipts}}})
}

func (r *rig) nack(receipts []core.Receipt, nack core.Nack) {
	action, err := Nack(nack)
	r.ok(err)
	r.settle(action, receipts)
}

// Every statement is planned on empty tables, and again under true and false statistics.
// Once the tables are full, a plan that reads any of them whole touches hundreds of pages.
func TestHotStatementsDoNotDependOnStatistics(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	queue, topic := r.source("queues/q", core.Settings{}), r.source("topics/t", core.Settings{})
	gated := r.source("queues/gated", core.Settings{SourceSettings: core.SourceSettings{MaxInFlight: new(int64(1))}})
	subscribe := func(n int) {
		r.source(core.Path(fmt.Sprint("topics/t/subscriptions/s", n)),
			core.Settings{SubscriptionSettings: core.SubscriptionSettings{Selector: new(fmt.Sprintf("JMSType = 't%d'", n))}})
	}
	subscribe(0)
	batches := r.source("queues/batches", core.Settings{})
	exclusive := r.source("queues/exclusive", core.Settings{SourceSettings: core.SourceSettings{Exclusive: new(true), MaxRate: new(1e6)}})
	var cursor, gatedCursor, batchCursor, exclusiveCursor Cursor
	var connection core.ConnectionID
	var held []core.Receipt
	var head Position
	dedup := func(m *core.Message, serial string) { m.DedupID = serial }
	steps := []struct {
		name string
		run  func()
	}{
		{"send", func() { r.send(queue.Path, 5, nil, nil) }},
		{"claim", func() { held = r.claim(queue, &cursor, 4) }},
		{"load", func() {
			r.Messages.recent.clear()
			_, err := r.Messages.Load(ctx, queue, []int64{int64(held[0].MessageID)}, 0)
			r.ok(err)
		}},
		{"check leases", func() { _, err := r.Engine.Leased(held); r.ok(err) }},
		{"extend", func() { r.settle(Extend(time.Hour), held[:1]) }},
		{"ack", func() { r.settle(Ack, held[:1]) }},
		{"ack again", func() { r.settle(Ack, held[:1]) }},
		{"nack", func() { r.nack(held[1:2], core.Nack{DelayMillis: new(int64(3_600_000))}) }},
		{"dead letter", func() { r.nack(held[2:3], core.Nack{DeadLetter: true}) }},
		{"transaction", func() { r.send(queue.Path, 1, held[3:], dedup) }},
		{"lease a keyed send", func() {
			keyed := r.messages(batches.Path, 3, nil)
			keyed.Idempotency = &core.Idempotency{Key: strconv.Itoa(r.serial)}
			held = r.claimRun(batches, &batchCursor, 3, keyed)
		}},
		{"ack a run", func() { r.settle(Ack, held) }},
		{"ack a run again", func() { r.settle(Ack, held) }},
		{"send for a run", func() { r.send(batches.Path, 3, nil, nil) }},
		{"claim a run", func() { held = r.claimRun(batches, &batchCursor, 3) }},
		{"split a run", func() { r.settle(Ack, held[1:]) }},
		{"run timers", func() { r.exec(fmt.Sprintf(`SELECT fn.run_timers(%d, now())`, queue.ID)) }},
		{"run a batched queue's timers", func() { r.exec(fmt.Sprintf(`SELECT fn.run_timers(%d, now())`, batches.ID)) }},
		{"end a dups_ok stream", func() { r.ok(r.Engine.SettleStream(ctx, queue, 1, 1)) }},
		{"select by key", func() {
			r.send(queue.Path, 1, nil, nil)
			selector, err := selectors.Parse(fmt.Sprintf("JMSCorrelationID = '%d'", r.serial))
			r.ok(err)
			search := NewSearch(KeysOf(selector))
			_, err = r.Engine.CatchUp(ctx, queue, search)
			r.ok(err)
			found, err := r.Engine.Peek(ctx, queue, search, 10, false)
			r.ok(err)
			r.claim(queue, new(search.Cursor()), 1, found[0].Place)
		}},
		{"send to a group", func() { r.send(gated.Path, 2, nil, func(m *core.Message, _ string) { m.GroupID = "g" }) }},
		{"claim under max_in_flight", func() { held = r.claim(gated, &gatedCursor, 1) }},
		{"ack in a group", func() { r.settle(Ack, held) }},
		{"open a connection", func() { connection = r.connect() }},
		{"heartbeat", func() { _, err := r.Connections.Heartbeat(ctx, connection, "", ""); r.ok(err) }},
		{"send followers", func() { r.send(exclusive.Path, 3, nil, func(m *core.Message, _ string) { m.GroupID = "g" }) }},
		{"take over", func() {
			exclusiveCursor, _ = r.Engine.Seek(ctx, exclusive)
			r.apply(Batch{Claims: []Claim{{Source: exclusive, Cursor: exclusiveCursor, Shares: []Share{{Max: 1, Connection: connection}}}}})
		}},
		{"claim with a follower", func() {
			held = r.take(Claim{Source: exclusive, Followers: Followers{PerGroup: 2}}, &exclusiveCursor, Share{Max: 2, Connection: connection})
		}},
		{"follow", func() {
			held = append(held, r.take(Claim{Source: exclusive, Followers: Followers{PerGroup: 1, Held: held}}, new(exclusiveCursor), Share{Max: 1, Connection: connection})...)
		}},
		{"ack followers", func() { r.settle(Ack, held[:2]) }},
		{"return a follower", func() { r.nack(held[2:], core.Nack{DelayMillis: new(int64(0))}) }},
		{"end a connection", func() { r.ok(r.Connections.End(ctx, connection, "", false)) }},
		{"look for expired connections", func() { r.exec(`SELECT fn.expire_connections(now(), '{-infinity}', NULL)`) }},
		{"join a live topic", func() { var err error; head, err = r.Topics.LiveHead(ctx, topic); r.ok(err) }},
		{"send to a topic", func() { r.send(topic.Path, 1, nil, func(m *core.Message, _ string) { m.Type = "t0" }) }},
		{"read a live topic", func() {
			reader := r.Topics.ReadLive(topic, head)
			if _, err := reader.Look(ctx, nil, true); err != nil || !reader.Pending() {
				t.Fatalf("found nothing: %v", err)
			}
		}},
	}
	for _, step := range steps {
		step.run()
	}

	for n := range 20 {
		subscribe(n + 1)
	}
	for range 15 {
		r.send(queue.Path, 1000, nil, dedup)
		r.send(queue.Path, 1000, nil, func(m *core.Message, _ string) { m.DelayMillis, m.TTLMillis = 3_600_000, new(int64(7_200_000)) })
		r.send(queue.Path, 1000, nil, func(m *core.Message, _ string) { m.Priority = 9 })
		r.send(queue.Path, 1000, nil, nil)
		r.settle(Ack, r.claim(queue, &cursor, 1000))
		r.claim(queue, &cursor, 1000)
		r.send(gated.Path, 1000, nil, func(m *core.Message, _ string) { m.GroupID = "g" })
		r.send(exclusive.Path, 1000, nil, func(m *core.Message, _ string) { m.GroupID = "g" })
		r.send(topic.Path, 1000, nil, nil)
		for range 10 {
			r.settle(Ack, r.claimRun(batches, &batchCursor, 200, r.messages(batches.Path, 200, nil)))
			r.claimRun(batches, &batchCursor, 256, r.messages(batches.Path, 256, nil))
		}
	}
	r.claim(queue, &cursor, 1)
	r.claim(queue, &cursor, 1)
	r.exec(`INSERT INTO postern_store.connections SELECT n, now(), now() + interval '1 hour', 1000, '', NULL, '' FROM generate_series(1, 30000) n`)
	r.exec(`INSERT INTO postern_store.attachments SELECT -n, n, true, '' FROM generate_series(1, 30000) n`)
	r.exec(`SELECT gin_clean_pending_list('postern_store.deliveries_by_key')`)
	r.exec(`INSERT INTO postern_store.journal (source_id, tx, event, first_place) SELECT 1, '3', 'moved', 1 FROM generate_series(1, 60000)`)

	check := func(state, sql string) {
		r.exec(sql)
		for _, step := range steps {
			// Planning reads a few buffers too.
			if n := r.buffers(step.run); n == 0 || n > 160 {
				t.Errorf("%s, %s touched %d buffers", state, step.name, n)
			}
		}
	}
	check("planned when empty", `SELECT`)
	// ANALYZE finds no rows in a table whose rows are all dead and kept by an old snapshot. Every index then
	// seems to cost the same, until one has grown taller than the others. A dearer tablespace stands in for two
	// levels, each of which the planner prices at 50 operators.
	const noRows = `UPDATE pg_class SET reltuples = 0, relpages = pg_relation_size(oid) / 8192
		WHERE relkind IN ('r', 'i') AND relnamespace = 'postern_store'::regnamespace`
	dearer := "dearer_" + rand.Text()
	r.exec(`SET allow_in_place_tablespaces = on`)
	r.exec(`CREATE TABLESPACE ` + dearer + ` LOCATION ''`)
	r.exec(`DO $$ BEGIN EXECUTE format('ALTER TABLESPACE ` + dearer + ` SET (random_page_cost = %s)',
		current_setting('random_page_cost')::float8 + 2 * 50 * current_setting('cpu_operator_cost')::float8); END $$`)
	for _, index := range []string{
		"runs_by_message", "runs_leased", "deliveries_pkey", "deliveries_ready", "deliveries_leased", "deliveries_aside", "deliveries_due",
		"deliveries_expiring", "deliveries_by_group", "deliveries_grouped", "journal_by_source", "journal_by_tx", "messages_pkey", "messages_live",
		"deliveries_by_connection", "runs_by_connection", "connections_pkey", "attachments_pkey", "attachments_by_connection",
	} {
		check("with no rows and a tall "+index, fmt.Sprintf(`ALTER INDEX %s SET TABLESPACE %s; %s`, index, dearer, noRows))
		r.exec(`ALTER INDEX ` + index + ` SET TABLESPACE pg_default`)
	}
	check("planned when full", `ANALYZE`)
}

func TestCursorSkipsWhatAnOldSnapshotKeepsFromVacuum(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	queue := r.source("queues/q", core.Settings{})
	report, err := pgtest.Connect(t, r.url).BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	r.ok(err)
	_, err = report.Exec(t.Context(), `SELECT pg_current_xact_id()`)
	r.ok(err)

	var cursor Cursor
	for range 20 {
		r.send(queue.Path, 1000, nil, nil)
		r.settle(Ack, r.claim(queue, &cursor, 1000))
	}
	r.send(queue.Path, 3, nil, nil)
	r.claim(queue, &cursor, 1)
	with := r.buffers(func() { r.claim(queue, &cursor, 1) })
	without := r.buffers(func() { r.claim(queue, &Cursor{}, 1) })
	if with > 50 || without < 10*with {
		t.Fatalf("a claim touched %d buffers with its cursor and %d without", with, without)
	}
}

func TestGroupsSkipWhatAnOldSnapshotKeepsFromVacuum(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	queue := r.source("queues/q", core.Settings{})
	report, err := pgtest.Connect(t, r.url).BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	r.ok(err)
	_, err = report.Exec(t.Context(), `SELECT count(*) FROM postern.messages`)
	r.ok(err)

	var cursor Cursor
	cycle := func() {
		r.send(queue.Path, 1, nil, func(m *core.Message, _ string) { m.GroupID = "g" })
		r.settle(Ack, r.claim(queue, &cursor, 1))
	}
	after := func(cycles int) int {
		for range cycles {
			cycle()
		}
		return r.buffers(cycle)
	}
	// An index may grow a level meanwhile, which is all that the later cycle may pay for.
	if early, late := after(100), after(900); late > early*3/2 {
		t.Fatalf("a grouped message touched %d buffers after 100 others, and %d after 1,000", early, late)
	}
}
