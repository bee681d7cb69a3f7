package telemetry_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// samples holds values by series, written as in a scrape.
type samples map[string]float64

func scrape(t *testing.T, g *apitest.Gateway) samples {
	t.Helper()
	s := samples{}
	for line := range strings.Lines(string(g.Get(t, "/metrics").Body)) {
		if strings.HasPrefix(line, "postern_") {
			series, text, _ := strings.Cut(strings.TrimSpace(line), " ")
			value, err := strconv.ParseFloat(text, 64)
			if err != nil {
				t.Fatal(err)
			}
			s[series] = value
		}
	}
	return s
}

// await allows for what is counted just after its response has gone out.
func await(t *testing.T, g *apitest.Gateway, want samples) (got samples) {
	t.Helper()
	wrong := &strings.Builder{}
	apitest.Eventually(t, func() bool {
		wrong.Reset()
		got = scrape(t, g)
		for series, value := range want {
			if actual, ok := got[series]; !ok || actual != value {
				fmt.Fprintf(wrong, "\n%s is %v (present: %v), want %v", series, actual, ok, value)
			}
		}
		return wrong.Len() == 0
	}, "the metrics: %s", wrong)
	return got
}

func TestMetricsMatchKnownTraffic(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	a := apitest.Start(t, database, func(c *gateway.Config) { c.PushAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")} })
	b := apitest.Start(t, database)
	a.Put(t, "queues/q", nil)
	a.Put(t, "topics/t", nil)

	start := time.Now()
	a.SendText(t, "queues/q", strings.Fields("a b c d e f g h i")...)
	a.Send(t, "queues/q", `{"delay_ms": 3600000, "dedup_id": "d"}`, `{"dedup_id": "d"}`)
	if _, err := pgtest.Connect(t, database).Exec(t.Context(), `SELECT postern.send('queues/q', '{}')`); err != nil {
		t.Fatal(err)
	}
	a.Do(t, http.MethodPost, "queues/typo/send", `{"messages": [{}]}`).Want(t, http.StatusNotFound)
	receipts := apitest.Receipts(b.Receive(t, "queues/q", `{"max": 7, "lease_ms": 3600000}`))
	b.Ack(t, receipts[:3]...)
	b.Nack(t, `"dead_letter": true`, receipts[3:5]...)
	live := b.Stream(t, "topics/t/stream")
	a.SendText(t, "topics/t", "news")

	shared := samples{
		`postern_source_messages{source="queues/q",state="ready"}`:     3,
		`postern_source_messages{source="queues/q",state="scheduled"}`: 1,
		`postern_source_messages{source="queues/q",state="leased"}`:    2,
		`postern_source_messages{source="queues/q",state="dead"}`:      2,
		`postern_source_arrived_total{source="queues/q"}`:              11,
		`postern_source_acked_total{source="queues/q"}`:                3,
		`postern_source_failed_total{source="queues/q"}`:               2,
		`postern_database_up`: 1, `postern_listener_up`: 1, `postern_source_scrape_success`: 1,
	}
	await(t, a, shared)
	await(t, b, shared)
	await(t, a, samples{
		`postern_messages_sent_total`:                                      11,
		`postern_messages_delivered_total`:                                 0,
		`postern_request_duration_seconds_count{operation="sendToQueue"}`:  3,
		`postern_problems_total{code="not_found",operation="sendToQueue"}`: 1,
	})
	got := await(t, b, samples{
		`postern_messages_sent_total`:              0,
		`postern_messages_delivered_total`:         7,
		`postern_delivery_wait_seconds_count`:      7,
		`postern_live_messages_total`:              1,
		`postern_streams{operation="streamTopic"}`: 1,
	})
	elapsed := time.Since(start).Seconds()
	for series, limit := range (samples{`postern_source_oldest_ready_seconds{source="queues/q"}`: elapsed, `postern_delivery_wait_seconds_sum`: 7 * elapsed}) {
		if got[series] <= 0 || got[series] > limit {
			t.Errorf("%s is %v after %v s", series, got[series], elapsed)
		}
	}
	live.Close()
	await(t, b, samples{`postern_streams{operation="streamTopic"}`: 0})
	b.Stop()

	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "poison") {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer service.Close()
	a.Put(t, "plugins/trap", plugintest.Guest(t, `(func (export "postern_filter") (param i32 i32) (result i32) unreachable)`), "Content-Type", "application/wasm")
	a.Put(t, "queues/trapped", `{"max_deliveries": 1, "plugins": [{"name": "trap"}]}`)
	a.Put(t, "queues/pushed", `{"max_deliveries": 1}`)
	for _, source := range []string{"queues/trapped", "queues/pushed"} {
		a.Put(t, source+"/push", map[string]string{"url": service.URL})
		a.SendText(t, source, "one", "two", "poison")
	}
	a.Put(t, "queues/q/schedules/s", `{"cron": "0 0 29 2 *"}`)
	a.Do(t, http.MethodPost, "intakes/unknown", "{}").Want(t, http.StatusNotFound)
	got = await(t, a, samples{
		`postern_push_call_duration_seconds_count{outcome="ok"}`:           2,
		`postern_push_call_duration_seconds_count{outcome="failed"}`:       1,
		`postern_source_push_state{source="queues/pushed",state="active"}`: 1,
		`postern_source_push_state{source="queues/pushed",state="paused"}`: 0,
		`postern_plugin_duration_seconds_count{plugin="trap"}`:             3,
		`postern_plugin_failures_total{plugin="trap"}`:                     3,
	})

	page, err := os.ReadFile("../../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	documented, served := regexp.MustCompile(`postern_\w+`).FindAllString(string(page), -1), map[string]bool{"postern_streams": true}
	for series := range got {
		name, _, _ := strings.Cut(series, "{")
		family := regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(name, "")
		if served[name], served[family] = true, true; !slices.Contains(documented, family) {
			t.Errorf("docs/monitoring.md leaves out %s", family)
		}
	}
	for _, name := range documented {
		if !served[name] {
			t.Errorf("docs/monitoring.md names %s, which is not served", name)
		}
	}
}

func TestTheLagAlertSeesWhatIsNotReady(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g := apitest.Start(t, database)
	wantHour := map[string]bool{"leased": true, "run": true, "retrying": true, "behind": true, "deep": true, "delayed": false, "dead": false, "empty": false}
	for name := range wantHour {
		g.Put(t, "queues/"+name, `{"lease_ms": 3600000, "group_on_dead": "block"}`)
	}
	for _, name := range []string{"leased", "run", "retrying", "dead"} {
		g.SendText(t, "queues/"+name, "old")
	}
	g.Send(t, "queues/behind", `{"group_id": "g"}`, `{"group_id": "g"}`)
	g.Send(t, "queues/deep", `{"priority": 0}`)
	g.Send(t, "queues/delayed", `{"delay_ms": 36000000}`)
	if _, err := pgtest.Connect(t, database).Exec(t.Context(), `
		UPDATE postern_store.messages SET sent_at = sent_at - interval '1 hour';
		UPDATE postern_store.deliveries SET available_at = available_at - interval '1 hour'`); err != nil {
		t.Fatal(err)
	}
	g.Take(t, "queues/leased")
	g.Receive(t, "queues/run", `{"max": 10}`)
	g.Nack(t, `"delay_ms": 3600000`, g.Take(t, "queues/retrying").Receipt)
	g.Nack(t, `"dead_letter": true`, g.Take(t, "queues/dead").Receipt, g.Take(t, "queues/behind").Receipt)
	for range 11 {
		g.Send(t, "queues/deep", slices.Repeat([]string{"{}"}, core.MaxBatch)...)
	}

	page, err := os.ReadFile("../../deploy/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	metric := regexp.MustCompile(`PosternConsumersAreBehind\s+expr: .*\((postern_\w+)\)`).FindSubmatch(page)[1]
	got := await(t, g, samples{`postern_source_scrape_success`: 1})
	for name, old := range wantHour {
		if age, ok := got[fmt.Sprintf(`%s{source="queues/%s"}`, metric, name)]; !ok || (old && (age < 3600 || age > 7000)) || (!old && age != 0) {
			t.Errorf("%s of queues/%s is %v (present: %v)", metric, name, age, ok)
		}
	}
}

func TestWhatDidNotArriveIsCountedAndWhatIsStoppedShows(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "settings", `{"queues": {"dropped": {"paused": true}, "kept": {"dead_letter_expired": true}},
		"topics": {"t": {"subscriptions": {"a": {"selector": "n > 1"}, "b": {"selector": "n > 2"}},
			"schedules": {"on": {"cron": "0 0 29 2 *"}, "off": {"cron": "@daily", "paused": true}}}}}`)
	g.Send(t, "topics/t", `{"properties": {"n": 3}}`, `{}`, `{"delay_ms": 600000}`, `{"properties": {"n": 2}}`)
	g.Send(t, "queues/dropped", `{"ttl_ms": 1}`, `{"ttl_ms": 1}`)
	g.Send(t, "queues/kept", `{"ttl_ms": 1}`)
	next := apitest.Decode[core.Schedule](t, g.Get(t, "topics/t/schedules/on").Body).NextAt
	await(t, g, samples{
		`postern_topic_unmatched_total{topic="topics/t"}`:       2,
		`postern_source_expired_total{source="queues/dropped"}`: 2, `postern_source_expired_total{source="queues/kept"}`: 1,
		`postern_source_paused{source="queues/dropped"}`: 1, `postern_source_paused{source="queues/kept"}`: 0,
		`postern_schedule_state{schedule="topics/t/schedules/on",state="active"}`:   1,
		`postern_schedule_state{schedule="topics/t/schedules/off",state="paused"}`:  1,
		`postern_schedule_next_timestamp_seconds{schedule="topics/t/schedules/on"}`: float64(next.Unix()),
	})
}

func TestWhatIsTemporaryOrDeletedHasNoSeries(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	a, b := apitest.Start(t, database), apitest.Start(t, database)
	a.Put(t, "plugins/doomed", plugintest.Guest(t, plugintest.KeepAll), "Content-Type", "application/wasm")
	a.Put(t, "queues/doomed", `{"plugins": [{"name": "doomed"}]}`)
	temporary := func(kind string) string {
		return apitest.Decode[struct{ Path string }](t, a.Post(t, kind, nil).Body).Path
	}
	a.Put(t, temporary("topics")+"/subscriptions/s", nil)
	for _, source := range []string{"queues/doomed", temporary("queues")} {
		a.SendText(t, source, "one")
		a.Take(t, source)
	}
	await(t, a, samples{`postern_source_arrived_total{source="queues/doomed"}`: 1, `postern_plugin_failures_total{plugin="doomed"}`: 0})
	a.Do(t, http.MethodGet, "/doomed", nil).Want(t, http.StatusNotFound)
	b.Delete(t, "queues/doomed")
	b.Delete(t, "plugins/doomed")
	for series := range scrape(t, a) {
		if strings.Contains(series, "doomed") || strings.Contains(series, "tmp.") {
			t.Errorf("there is a series %s", series)
		}
	}
}

func TestTotalsOutliveTheJournalAndDeepCountsAreWhole(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g, conn := apitest.Start(t, database), pgtest.Connect(t, database)
	g.Put(t, "queues/q", nil)
	// Each round's entries are summed up as if they were hours old.
	for round := range 3 {
		for range 4 {
			g.Send(t, "queues/q", slices.Repeat([]string{"{}"}, core.MaxBatch)...)
		}
		if _, err := conn.Exec(t.Context(), functions.Qualify(`
			SELECT fn.configure(true);
			SELECT pg_advisory_xact_lock(fn.lock_key('journal', 0));
			UPDATE journal SET at = at - interval '2 hours';`)); err != nil {
			t.Fatal(round, err)
		}
		if _, err := conn.Exec(t.Context(), functions.Qualify(`
			SELECT fn.configure(true);
			SELECT pg_advisory_xact_lock(fn.lock_key('journal', 0));
			SELECT fn.trim_journal(pg_current_snapshot());`)); err != nil {
			t.Fatal(round, err)
		}
	}
	pgtest.Await(t, conn, `SELECT count(*) = 1 AND sum(arrived) = 12000 FROM postern_store.minutes`)
	await(t, g, samples{
		`postern_source_arrived_total{source="queues/q"}`:          12000,
		`postern_source_messages{source="queues/q",state="ready"}`: 12000,
	})
}

func TestMetricsAnswerWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	cluster := pgtest.NewCluster(t, nil)
	g := apitest.Start(t, cluster.Database(t))
	health := func(up float64) samples {
		return samples{`postern_database_up`: up, `postern_listener_up`: up, `postern_source_scrape_success`: up}
	}
	await(t, g, health(1))
	cluster.Stop(t)
	await(t, g, health(0))
	cluster.Start(t)
	await(t, g, health(1))
}
