package httpapi_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func pathsOf(sources []core.SourceSummary) string {
	var paths []string
	for _, s := range sources {
		paths = append(paths, strings.NewReplacer("queues/", "", "topics/", "", "/subscriptions", "").Replace(string(s.Path)))
	}
	return strings.Join(paths, " ")
}

// startBusy gives each state to one source alone: 3 ready, 2 leased in a run, 1 leased, 2 scheduled and 2 dead.
func startBusy(t *testing.T) locked {
	g := startLocked(t)
	c := g.admin
	c.Put(t, "plugins/keep", plugintest.Guest(t, plugintest.KeepAll), "Content-Type", "application/wasm")
	for _, name := range []string{"run", "lease", "later", "dead"} {
		c.Put(t, "queues/"+name, `{"lease_ms": 600000}`)
	}
	c.Put(t, "queues/other", `{"dead_letter_to": "queues/q", "plugins": [{"name": "keep"}]}`)
	c.Put(t, "topics/t/subscriptions/other", `{"selector": "n = 1"}`)
	c.Put(t, "topics/t2", nil)
	c.Put(t, "topics/t2/subscriptions/s", nil)
	c.SendText(t, "topics/t", "a", "b", "c")
	c.SendText(t, "queues/run", "a", "b")
	c.Receive(t, "queues/run", `{"max": 2}`)
	c.SendText(t, "queues/lease", "a")
	c.Take(t, "queues/lease")
	c.Send(t, "queues/later", `{"delay_ms": 3600000}`, `{"delay_ms": 3600000}`)
	c.SendText(t, "queues/dead", "a", "b")
	c.Nack(t, `"dead_letter": true`, apitest.Receipts(c.Receive(t, "queues/dead", `{"max": 2}`))...)
	return g
}

// listSources follows a list through all its pages.
func listSources(t *testing.T, c *apitest.Client, query string) string {
	t.Helper()
	var all []core.SourceSummary
	for after := ""; ; {
		page := apitest.Decode[struct {
			Items []core.SourceSummary
			Next  string
		}](t, c.Get(t, "sources?"+query+"&after="+after).Body)
		if all, after = append(all, page.Items...), page.Next; after == "" {
			return pathsOf(all)
		}
	}
}

func TestSourcesAreListedTogether(t *testing.T) {
	t.Parallel()
	g := startBusy(t)
	for query, want := range map[string]string{
		"sort=path":               "dead later lease other q run t/other t/s t2/s",
		"sort=backlog":            "t/s later run lease dead other q t/other t2/s",
		"sort=dead":               "dead later lease other q run t/other t/s t2/s",
		"search=OTH":              "other t/other",
		"search=t2":               "t2/s",
		"search=queues/L":         "later lease",
		"search=t/o":              "t/other",
		"topic=t&search=t":        "t/other",
		"concern=dead":            "dead",
		"search=subscriptions":    "",
		"topic=t&sort=backlog":    "t/s t/other",
		"with_plugin=keep":        "other",
		"dead_letter_to=queues/q": "other",
	} {
		for _, limit := range []int{1, 3, 4, 100} {
			equal(t, fmt.Sprint(query, " in pages of ", limit), listSources(t, g.admin, fmt.Sprint(query, "&limit=", limit)), want)
		}
	}
	equal(t, "a narrow key's", listSources(t, g.caller(t, "narrow", "browse:queues/l*", "browse:topics/t2/*"), "sort=backlog"), "later lease t2/s")
	g.admin.Do(t, "GET", "sources?after=nonsense", nil).Problem(t, 422, core.Invalid, "cursor")
}

func TestOverviewNamesWhatNeedsAttention(t *testing.T) {
	t.Parallel()
	g := startBusy(t)
	overview := func(c *apitest.Client) core.Overview {
		return apitest.Decode[core.Overview](t, c.Get(t, "overview").Body)
	}
	o := overview(g.admin)
	equal(t, "paths", fmt.Sprint(o.Queues, o.Topics, o.Subscriptions), "6 2 3")
	equal(t, "totals", o.Counts, core.Counts{Ready: 3, Leased: 3, Scheduled: 2, Dead: 2})
	equal(t, "dead", pathsOf(o.Dead.Worst), "dead")
	equal(t, "unconsumed", pathsOf(o.Unconsumed.Worst), "t/s")
	equal(t, "waiting or failing", o.Waiting.Count+o.FailingPushes.Count, 0)

	for n := range 6 {
		g.admin.Put(t, fmt.Sprint("queues/n", n), nil)
		g.admin.SendText(t, fmt.Sprint("queues/n", n), make([]string, 4+n)...)
	}
	if _, err := pgtest.Connect(t, g.database).Exec(t.Context(), `
		UPDATE postern_store.deliveries SET available_at = now() - CASE s.path WHEN 'queues/n1' THEN interval '1 hour' ELSE '2 minutes' END
		FROM postern_store.sources s WHERE s.id = source_id AND s.path IN ('queues/n0', 'queues/n1', 'queues/dead')`); err != nil {
		t.Fatal(err)
	}
	o = overview(g.admin)
	equal(t, "waiting", pathsOf(o.Waiting.Worst), "n1 n0")
	equal(t, "unconsumed", fmt.Sprint(o.Unconsumed.Count, " ", pathsOf(o.Unconsumed.Worst)), "7 n5 n4 n3 n2 n1")
	equal(t, "all that are unconsumed", listSources(t, g.admin, "concern=unconsumed&limit=2"), "n5 n4 n3 n2 n1 n0 t/s")
	equal(t, "all that wait", listSources(t, g.admin, "concern=waiting&limit=1"), "n1 n0")

	narrow := g.caller(t, "narrow", "browse:queues/l*", "send:queues/q")
	o = overview(narrow)
	equal(t, "a narrow key's", fmt.Sprint(o.Queues, o.Topics, o.Counts, o.Dead.Count), fmt.Sprint(2, 0, core.Counts{Leased: 1, Scheduled: 2}, 0))
	equal(t, "a narrow key's concerns", listSources(t, narrow, "concern=unconsumed"), "")
	equal(t, "the caller", strings.TrimSpace(string(narrow.Get(t, "caller").Body)), `{"name":"narrow","scopes":["browse:queues/l*","send:queues/q"]}`)
}

func TestAPushIsFailingUntilACallSucceeds(t *testing.T) {
	t.Parallel()
	g := startLocked(t, func(config *gateway.Config) { config.PushAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")} })
	var mended atomic.Bool
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(service.Close)
	g.admin.Put(t, "queues/q", `{"max_deliveries": 0, "backoff": {"min_ms": 50, "max_ms": 50}}`)
	g.admin.Put(t, "queues/q/push", map[string]string{"url": service.URL})
	g.admin.SendText(t, "queues/q", "one")
	failing := func() string {
		return pathsOf(apitest.Decode[core.Overview](t, g.admin.Get(t, "overview").Body).FailingPushes.Worst)
	}
	since := func() bool {
		return !apitest.Decode[core.Push](t, g.admin.Get(t, "queues/q/push").Body).FailingSince.IsZero()
	}
	apitest.Eventually(t, func() bool { return failing() == "q" && since() }, "the push to be failing")
	mended.Store(true)
	apitest.Eventually(t, func() bool { return failing() == "" && !since() }, "the push to be well")
}

func TestStatsKeepTheBacklogsHistory(t *testing.T) {
	t.Parallel()
	g := startBusy(t)
	conn, viewer := pgtest.Connect(t, g.database), apitest.CreateKey(t, g.database, "viewer", "browse:*")
	exec := func(sql string) {
		t.Helper()
		if _, err := conn.Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	// A gateway tries for a round as it starts. Then the samples are moved ten minutes into the past.
	round := func() *apitest.Client {
		pgtest.Await(t, conn, `SELECT last_at IS NOT NULL FROM postern_store.sampling`)
		exec(`UPDATE postern_store.sampling SET next_at = now(), last_at = last_at - interval '10 minutes'`)
		other := apitest.Start(t, g.database)
		pgtest.Await(t, conn, `SELECT last_at > now() - interval '5 minutes' FROM postern_store.sampling`)
		exec(`UPDATE postern_store.sampling SET next_at = now() + interval '1 hour', first_at = first_at - interval '10 minutes', last_at = last_at - interval '10 minutes'`)
		exec(`UPDATE postern_store.samples SET since = since - interval '10 minutes', until = until - interval '10 minutes'`)
		return other.As(viewer)
	}
	history := func(c *apitest.Client, source string) (text string) {
		minutes := apitest.Decode[struct{ Minutes []core.Minute }](t, c.Get(t, source+"/stats").Body).Minutes
		for _, ago := range []int{35, 25, 15, 5, 0} {
			if m := minutes[59-ago]; m.Backlog == nil {
				text += "? "
			} else {
				text += fmt.Sprint(*m.Backlog, "+", *m.Dead, " ")
			}
		}
		return text
	}
	round()
	g.admin.SendText(t, "topics/t", "d")
	g.admin.Post(t, "queues/dead/redrive", nil)
	g.admin.Delete(t, "queues/later")
	round()
	g.admin.Post(t, "topics/t/subscriptions/s/purge", `{"all": true}`)
	other := round()
	exec(`UPDATE postern_store.sources SET created_at = NULL WHERE path = 'queues/run'`) // as after an upgrade
	for source, want := range map[string]string{
		"topics/t/subscriptions/s": "0+0 3+0 4+0 0+0 0+0 ",
		"queues/dead":              "0+0 0+2 2+0 2+0 2+0 ",
		"queues/run":               "? 2+0 2+0 2+0 2+0 ",
		"queues/q":                 "0+0 0+0 0+0 0+0 0+0 ",
	} {
		equal(t, source, history(g.admin, source), want)
		equal(t, source+" on another gateway", history(other, source), want)
	}
	pgtest.Await(t, conn, `SELECT count(*) = 3 FROM postern_store.samples WHERE until IS NULL`) // dead, run and lease
}
