package pgstore

import (
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

func TestManyIdleQueuesCostLittle(t *testing.T) {
	t.Parallel()
	const queues = 5000
	r := newRig(t)
	var want []int64
	for i, use := range []func(*Source){
		func(s *Source) { r.send(s.Path, 1, nil, func(m *core.Message, _ string) { m.DelayMillis = 3_600_000 }) },
		func(s *Source) {
			r.send(s.Path, 1, nil, func(m *core.Message, _ string) { m.TTLMillis = new(int64(3_600_000)) })
		},
		func(s *Source) { r.send(s.Path, 1, nil, nil); r.claim(s, &Cursor{}, 1) },
		func(s *Source) { r.send(s.Path, 2, nil, nil); r.claimRun(s, &Cursor{}, 2) },
	} {
		source := r.source(core.Path(fmt.Sprint("queues/busy", i)), core.Settings{})
		use(source)
		want = append(want, source.ID)
	}
	search := func() {
		var got []int64
		r.ok(r.db.Read(t.Context(), func(b *pgx.Batch) {
			db.ScanRow(b.Queue(`SELECT ARRAY(SELECT source FROM fn.all_due(now(), now() + interval '2 hours') ORDER BY 1)`), &got)
		}))
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("the sources with something due are %v, want %v", got, want)
		}
	}
	search()

	r.exec(fmt.Sprintf(`
		WITH d AS (INSERT INTO destinations (id, path, topic) SELECT nextval('path_ids'), 'queues/' || n, false FROM generate_series(1, %d) n RETURNING *)
		INSERT INTO sources (id, destination_id, path) SELECT id, id, path FROM d`, queues))
	if n := r.buffers(search); n > 100 {
		t.Errorf("the search for what is due touched %d buffers", n)
	}
	if n := r.buffers(func() {
		page, _, err := r.Monitor.Sources(t.Context(), SourceListing{Rank: func(f *core.SourceSummary, _ time.Time) int64 { return f.Counts.Backlog() }, Limit: 5})
		if r.ok(err); len(page) != 5 || page[0].Path != "queues/busy3" {
			t.Errorf("by backlog, the first are %v", page)
		}
		r.exec(`SELECT fn.sample(fn.changed_sources(now()))`)
	}); n > 500 {
		t.Errorf("a list by backlog and a round of samples touched %d buffers", n)
	}
	n := r.buffers(func() {
		survey, err := r.Monitor.Survey(t.Context())
		figures := survey.Sources
		if r.ok(err); len(figures) != queues+len(want) {
			t.Errorf("there are figures for %d sources", len(figures))
		}
	})
	if n > 13*queues {
		t.Errorf("a scrape touched %d buffers for each queue", n/queues)
	}
}
