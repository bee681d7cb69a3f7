package pgstore

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/pgtest"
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
	config, err := parseURL(r.url + "&pool_max_conns=1")
	r.ok(err)
	r.Store, err = newStore(core.StoreConfig{}, config)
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
	_, err := r.pool.Exec(r.t.Context(), sql)
	r.ok(err)
}

// buffers returns how many pages of Postern's tables and indexes call touches.
func (r *rig) buffers(call func()) (n int) {
	total := func() (n int) {
		r.exec(`SELECT pg_stat_force_next_flush()`)
		r.ok(r.pool.QueryRow(r.t.Context(), `
			SELECT sum(heap_blks_hit + heap_blks_read + coalesce(idx_blks_hit + idx_blks_read, 0)) FROM pg_statio_user_tables`).Scan(&n))
		return n
	}
	before := total()
	call()
	return total() - before
}

func (r *rig) source(path core.Path, settings core.Settings) *Source {
	_, _, err := r.Put(r.t.Context(), path, settings)
	r.ok(err)
	source, err := r.Source(r.t.Context(), path)
	r.ok(err)
	return source
}

func (r *rig) send(to core.Path, count int, acks []core.Receipt, change func(m *core.Message, serial string)) {
	messages := make([]*core.Message, count)
	for i := range messages {
		r.serial++
		serial := strconv.Itoa(r.serial)
		messages[i] = &core.Message{BodyType: core.BodyNone, Priority: core.DefaultPriority, CorrelationID: serial}
		if change != nil {
			change(messages[i], serial)
		}
	}
	_, err := r.Commit(r.t.Context(), core.Transaction{Acks: acks, Sends: []core.Send{{Destination: to, Messages: messages}}})
	r.ok(err)
}

func (r *rig) claim(source *Source, cursor *Cursor, count int, places ...int64) (receipts []core.Receipt) {
	r.t.Helper()
	claimed, err := r.Claim(Claim{Source: source, Cursor: *cursor, Places: places, Takers: []Taker{{Max: count, Lease: time.Hour}}})
	r.ok(err)
	if *cursor = claimed.Cursor; len(claimed.Leases) != count {
		r.t.Fatalf("claimed %d of %d from %s", len(claimed.Leases), count, source.Path)
	}
	for _, lease := range claimed.Leases {
		receipts = append(receipts, lease.Receipt)
	}
	return receipts
}

func (r *rig) settled(_ []core.Code, err error) { r.ok(err) }

// The tables are analysed and every statement is planned while they are empty.
// Once they are full, a plan that reads any of them whole touches hundreds of pages.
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
	var cursor, gatedCursor Cursor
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
			r.recent.clear()
			_, err := r.Load(ctx, queue, []int64{int64(held[0].MessageID)})
			r.ok(err)
		}},
		{"check leases", func() { _, err := r.Leased(held); r.ok(err) }},
		{"extend", func() { r.settled(r.Extend(ctx, held[:1], time.Hour)) }},
		{"ack", func() { r.settled(r.Ack(ctx, held[:1])) }},
		{"ack again", func() { r.settled(r.Ack(ctx, held[:1])) }},
		{"nack", func() { r.settled(r.Nack(ctx, held[1:2], core.Nack{DelayMillis: new(int64(3_600_000))})) }},
		{"dead letter", func() { r.settled(r.Nack(ctx, held[2:3], core.Nack{DeadLetter: true})) }},
		{"transaction", func() { r.send(queue.Path, 1, held[3:], dedup) }},
		{"end a dups_ok stream", func() { r.ok(r.SettleStream(ctx, queue, 1, 1)) }},
		{"select by key", func() {
			selector, err := selectors.Parse(fmt.Sprintf("JMSCorrelationID = '%d'", r.serial))
			r.ok(err)
			search := NewSearch(KeysOf(selector))
			_, err = r.CatchUp(ctx, queue, search)
			r.ok(err)
			found, err := r.Peek(ctx, queue, search, 10, false)
			r.ok(err)
			r.claim(queue, new(search.Cursor()), 1, found[0].Place)
		}},
		{"send to a group", func() { r.send(gated.Path, 2, nil, func(m *core.Message, _ string) { m.GroupID = "g" }) }},
		{"claim under max_in_flight", func() { held = r.claim(gated, &gatedCursor, 1) }},
		{"ack in a group", func() { r.settled(r.Ack(ctx, held)) }},
		{"join a live topic", func() { var err error; head, err = r.LiveHead(ctx, topic); r.ok(err) }},
		{"send to a topic", func() { r.send(topic.Path, 1, nil, func(m *core.Message, _ string) { m.Type = "t0" }) }},
		{"read a live topic", func() {
			reader := r.ReadLive(topic, head)
			if _, err := reader.Look(ctx, nil, true); err != nil || !reader.Pending() {
				t.Fatalf("found nothing: %v", err)
			}
		}},
	}
	for _, step := range steps {
		step.run()
	}
	r.ok(r.setTimer(ctx, unflushed, `postern_store.elapse(now())`))

	for n := range 20 {
		subscribe(n + 1)
	}
	for range 15 {
		r.send(queue.Path, 1000, nil, dedup)
		r.send(queue.Path, 1000, nil, func(m *core.Message, _ string) { m.DelayMillis, m.TTLMillis = 3_600_000, new(int64(7_200_000)) })
		r.send(queue.Path, 1000, nil, func(m *core.Message, _ string) { m.Priority = 9 })
		r.send(queue.Path, 1000, nil, nil)
		r.settled(r.Ack(ctx, r.claim(queue, &cursor, 1000)))
		r.claim(queue, &cursor, 1000)
		r.send(gated.Path, 1000, nil, func(m *core.Message, _ string) { m.GroupID = "g" })
		r.send(topic.Path, 1000, nil, nil)
	}
	r.claim(queue, &cursor, 1)
	r.claim(queue, &cursor, 1)
	r.exec(`SELECT gin_clean_pending_list('postern_store.deliveries_by_key')`)
	r.exec(`INSERT INTO postern_store.journal (source_id, tx, event, first_place) SELECT 1, '3', 'moved', 1 FROM generate_series(1, 60000)`)

	for _, step := range steps {
		if n := r.buffers(step.run); n == 0 || n > 160 {
			t.Errorf("%s touched %d buffers", step.name, n)
		}
	}
	if n := r.buffers(func() { r.ok(r.setTimer(ctx, unflushed, `postern_store.elapse(now())`)) }); n > 160 {
		t.Errorf("elapse touched %d buffers", n)
	}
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
		r.settled(r.Ack(t.Context(), r.claim(queue, &cursor, 1000)))
	}
	r.send(queue.Path, 3, nil, nil)
	r.claim(queue, &cursor, 1)
	with := r.buffers(func() { r.claim(queue, &cursor, 1) })
	without := r.buffers(func() { r.claim(queue, &Cursor{}, 1) })
	if with > 50 || without < 10*with {
		t.Fatalf("a claim touched %d buffers with its cursor and %d without", with, without)
	}
}
