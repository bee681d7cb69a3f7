package httpapi_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// locked is a gateway that needs keys, with queues/q, queues/other, topics/t and
// its subscriptions s and other.
type locked struct {
	*apitest.Gateway
	admin    *apitest.Client
	database string
}

func startLocked(t *testing.T, options ...func(*gateway.Config)) locked {
	t.Helper()
	database := pgtest.Database(t)
	key := apitest.CreateKey(t, database, "admin", "admin")
	g := apitest.Start(t, database, options...)
	g.Inspect = conforms
	admin := g.As(key)
	for _, path := range []string{"queues/q", "queues/other", "topics/t", "topics/t/subscriptions/s", "topics/t/subscriptions/other"} {
		admin.Put(t, path, nil)
	}
	return locked{g, admin, database}
}

func (g locked) caller(t *testing.T, name string, scopes ...string) *apitest.Client {
	t.Helper()
	return g.As(apitest.CreateKey(t, g.database, name, scopes...))
}

func forbidden(t *testing.T, c *apitest.Client, method, path string, body any, words ...string) {
	t.Helper()
	c.Do(t, method, path, body).Problem(t, 403, core.Forbidden, words...)
}

func text(t *testing.T, r *apitest.Response, name string) string {
	t.Helper()
	return apitest.Decode[string](t, []byte(field(t, r, name)))
}

func TestFirstKeyLocksEveryGatewayForGood(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	a, b := apitest.Start(t, database), apitest.Start(t, database)
	a.Put(t, "queues/q", nil)
	url := text(t, a.Post(t, "tickets", `{"path": "queues/q"}`), "url")
	streams := []*apitest.Stream{b.Stream(t, "queues/q/stream"), b.Stream(t, url)}

	key := apitest.CreateKey(t, database, "first", "admin")
	for _, stream := range streams {
		stream.Expect(t, "closing")
		stream.End(t)
	}
	a.As(key).SendText(t, "queues/q", "one")
	equal(t, "sender", field(t, a.As(key).Get(t, "messages/"+b.As(key).Take(t, "queues/q").ID), "sender"), `"first"`)
	refusal := a.Do(t, "GET", "queues/q?unknown=1", nil)
	refusal.Problem(t, 401, core.Unauthenticated, "Bearer")
	equal(t, "challenge", refusal.Header.Get("WWW-Authenticate"), "Bearer")
	a.Do(t, "GET", url, nil).Problem(t, 401, core.Unauthenticated)

	if _, err := pgtest.Connect(t, database).Exec(t.Context(), `DELETE FROM postern_store.keys`); err != nil {
		t.Fatal(err)
	}
	apitest.Start(t, database).Do(t, "GET", "queues/q", nil).Problem(t, 401, core.Unauthenticated)
}

func TestRevokingEndsStreamsPollsAndTickets(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	other := apitest.Start(t, g.database)
	key := apitest.CreateKey(t, g.database, "worker", "consume:*")
	url := text(t, g.As(key).Post(t, "tickets", `{"path": "topics/t"}`), "url")
	streams := []*apitest.Stream{other.As(key).Stream(t, "queues/q/stream"), other.Stream(t, url)}
	bystander := g.admin.Stream(t, "topics/t/stream")

	// The poll has been let in once it has acked.
	g.admin.SendText(t, "queues/other", "one")
	receipt, polled := g.As(key).Take(t, "queues/other").Receipt, make(chan *apitest.Response)
	go func() {
		response, _ := other.As(key).Try(t.Context(), "POST", "queues/other/receive", `{"wait_ms": 60000, "ack": ["`+receipt+`"]}`)
		polled <- response
	}()
	g.admin.AwaitCounts(t, "queues/other", core.Counts{})
	apitest.CreateKey(t, g.database, "unrelated", "metrics")

	apitest.RevokeKey(t, g.database, "worker")
	for _, stream := range streams {
		if event := stream.Expect(t, "closing"); !strings.Contains(string(event.Data), "revoked") {
			t.Errorf("closing says %s", event.Data)
		}
		stream.End(t)
	}
	(<-polled).Problem(t, 401, core.Unauthenticated, "revoked")
	apitest.CreateKey(t, g.database, "worker", "consume:*") // the name brings nothing back
	other.As(key).Do(t, "GET", "queues/q/stream", nil).Problem(t, 401, core.Unauthenticated, "revoked")
	other.Do(t, "GET", url, nil).Problem(t, 401, core.Unauthenticated, "revoked")
	g.admin.SendText(t, "topics/t", "still here")
	equal(t, "the bystander got", bystander.Message(t).Text(), "still here")
}

func TestKeysFailClosedWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	cluster := pgtest.NewCluster(t, nil)
	database := cluster.Database(t)
	key := apitest.CreateKey(t, database, "admin", "admin")
	g := apitest.Start(t, database)
	admin := g.As(key)
	admin.Put(t, "queues/q", nil)
	unknown := g.As(key + "x")

	// Checking a selector needs the database for nothing but the key.
	status := func(c *apitest.Client) int { return c.Do(t, "POST", "selectors/check", `{"selector": "a = 1"}`).Status }
	cluster.Stop(t)
	equal(t, "a key that may be new", status(unknown), 503)
	apitest.Eventually(t, func() bool { return status(admin) != 200 }, "the cached key to lapse")
	equal(t, "a key that may be revoked", status(admin), 503)
	admin.Open(t, "queues/q/stream").Expect(t, "problem")
	cluster.Start(t)
	apitest.Eventually(t, func() bool { return status(admin) == 200 }, "the key to work again")
	equal(t, "a wrong key", status(unknown), 401)
}

func TestFieldsThatSendElsewhereNeedSend(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	c := g.caller(t, "c", "send:queues/q", "manage:queues/q", "consume:queues/q")
	temporary := text(t, g.admin.Post(t, "queues", nil), "path")
	for _, call := range []struct{ method, path, body string }{
		{"POST", "queues/q/send", `{"messages": [{}, {"reply_to": "TO"}]}`},
		{"POST", "queues/q/messages?reply_to=TO", ""},
		{"POST", "transactions", `{"send": [{"destination": "queues/q", "messages": [{"reply_to": "TO"}]}]}`},
		{"POST", "transactions", `{"send": [{"destination": "queues/q", "messages": [{}]}, {"destination": "TO", "messages": [{}]}]}`},
		{"PUT", "queues/q", `{"dead_letter_to": "TO"}`},
		{"POST", "queues", `{"dead_letter_to": "TO"}`},
		{"POST", "queues/q/redrive", `{"to": "TO"}`},
	} {
		before := g.admin.Counts(t, "queues/q")
		to := strings.NewReplacer("TO", "queues/other").Replace
		forbidden(t, c, call.method, to(call.path), to(call.body), "send:queues/other")
		equal(t, "counts", g.admin.Counts(t, "queues/q"), before)
		to = strings.NewReplacer("TO", temporary).Replace
		c.Do(t, call.method, to(call.path), to(call.body)).OK(t)
	}
}

func TestReceiptsNeedConsumeOnEachOfTheirSources(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	c := g.caller(t, "c", "consume:queues/q")
	g.admin.SendText(t, "queues/q", "ours")
	g.admin.SendText(t, "queues/other", "theirs")
	ours, theirs := c.Take(t, "queues/q").Receipt, g.admin.Take(t, "queues/other").Receipt
	for path, name := range map[string]string{"ack": "receipts", "transactions": "ack", "queues/q/receive": "ack"} {
		p := c.Do(t, "POST", path, map[string][]string{name: {ours, theirs}}).Problem(t, 403, core.Forbidden, "receipt 1")
		equal(t, "the detail names the source", strings.Contains(p.Detail, "other"), false)
	}
	g.admin.Delete(t, "queues/other")
	deleted := core.Receipt{SourceID: 1 << 40, MessageID: 1, Nonce: 1}.String()
	equal(t, "settled", c.Settle(t, "ack", "", "nonsense", deleted, ours).Settled, 1)
}

func TestTemporaryPathsBelongToTheirCreator(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	owner, stranger := g.caller(t, "owner", "send:queues/q"), g.caller(t, "stranger", "consume:*", "browse:*", "manage:*")
	queue, topic := text(t, owner.Post(t, "queues", nil), "path"), text(t, owner.Post(t, "topics", nil), "path")
	subscription := topic + "/subscriptions/s"
	owner.Put(t, subscription, nil)
	id := stranger.SendText(t, queue, "reply")[0].ID
	receipt := owner.Take(t, queue).Receipt

	for _, call := range [][3]string{
		{"GET", queue}, {"GET", queue + "/messages"}, {"PUT", queue}, {"POST", queue + "/receive"},
		{"POST", "tickets", `{"path": "` + queue + `"}`}, {"POST", "ack", `{"receipts": ["` + receipt + `"]}`},
		{"HEAD", topic + "/stream"}, {"GET", topic + "/subscriptions"}, {"PUT", topic + "/subscriptions/spy"}, {"POST", subscription + "/receive"},
	} {
		stranger.Do(t, call[0], call[1], call[2]).Want(t, 403)
		owner.Do(t, call[0], call[1], call[2]).OK(t)
	}
	stranger.Do(t, "GET", "messages/"+id, nil).Want(t, 404)
	owner.Get(t, "messages/"+id)
	equal(t, "the stranger's list", listed(t, stranger, "queues"), "queues/other queues/q")
	equal(t, "the owner's list", listed(t, owner, "queues"), queue)
	forbidden(t, stranger, "DELETE", queue, nil, "only its creator")
	owner.Delete(t, queue)
	equal(t, "dropped", stranger.SendText(t, queue, "late")[0].Dropped, true)
}

// listed returns the paths of a list, read in pages of two.
func listed(t *testing.T, c *apitest.Client, list string) string {
	t.Helper()
	var paths []string
	for after := ""; ; {
		page := apitest.Decode[apitest.Page[struct{ Path string }]](t, c.Get(t, list+"?limit=2&after="+after).Body)
		for _, item := range page.Items {
			paths = append(paths, item.Path)
		}
		if after = page.Next; after == "" {
			return strings.Join(paths, " ")
		}
		equal(t, "the length of a page before the last", len(page.Items), 2)
	}
}

func TestListsPageOverWhatTheCallerMaySee(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	for _, name := range strings.Fields("a1 a2 a3 b_1 b_2 b_3 bx c cc d z") {
		g.admin.Put(t, "queues/"+name, nil)
	}
	c := g.caller(t, "c", "browse:queues/b_*", "browse:queues/c", "browse:topics/t/subscriptions/s", "manage:*")
	equal(t, "queues", listed(t, c, "queues"), "queues/b_1 queues/b_2 queues/b_3 queues/c")
	equal(t, "topics", listed(t, c, "topics"), "")
	equal(t, "subscriptions", listed(t, c, "topics/t/subscriptions"), "topics/t/subscriptions/s")
	forbidden(t, c, "GET", "topics/missing/subscriptions", nil)
}

func TestTrailShowsOnlyTheCallersSources(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	c := g.caller(t, "c", "browse:topics/t/subscriptions/s", "manage:topics/t/subscriptions/s")
	id := g.admin.SendText(t, "topics/t", "one")[0].ID
	equal(t, "deliveries", fmt.Sprint(apitest.Decode[apitest.Message](t, c.Get(t, "messages/"+id).Body).Deliveries), "[{topics/t/subscriptions/s ready 0 }]")
	equal(t, "deliveries", field(t, g.caller(t, "d", "browse:topics/t").Get(t, "messages/"+id), "deliveries"), `[]`)
	forbidden(t, c, "DELETE", "messages/"+id, nil, "manage:topics/t")

	hidden := g.admin.SendText(t, "queues/q", "two")[0].ID
	answer := func(method string) string { return string(c.Do(t, method, "messages/"+hidden, nil).Want(t, 404).Body) }
	existing := answer("GET") + answer("DELETE")
	g.admin.Delete(t, "messages/"+hidden)
	equal(t, "the responses once it has gone", answer("GET")+answer("DELETE"), existing)
}

func TestSelectorBehindATransformNeedsBrowse(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	for name, source := range map[string]string{"filter": plugintest.KeepAll, "transform": plugintest.Identity} {
		g.admin.Put(t, "plugins/"+name, plugintest.Guest(t, source), "Content-Type", "application/wasm")
	}
	blind, sighted := g.caller(t, "blind", "consume:*", "manage:*"), g.caller(t, "sighted", "consume:*", "manage:*", "browse:queues/q")
	const request = `{"path": "queues/q", "selector": "card > 4"}`
	calls := [][3]string{
		{"POST", "queues/q/receive", `{"selector": "card > 4"}`}, {"HEAD", "queues/q/stream?selector=card>4"},
		{"POST", "queues/q/purge", `{"selector": "card > 4", "dry_run": true}`}, {"POST", "tickets", request},
	}
	g.admin.Put(t, "queues/q", `{"plugins": [{"name": "filter"}]}`)
	for _, call := range calls {
		blind.Do(t, call[0], call[1], call[2]).OK(t)
	}
	early := text(t, blind.Post(t, "tickets", request), "url")

	g.admin.Put(t, "queues/q", `{"plugins": [{"name": "transform"}]}`)
	for _, call := range calls {
		blind.Do(t, call[0], call[1], call[2]).Want(t, 403)
		sighted.Do(t, call[0], call[1], call[2]).OK(t)
	}
	blind.Receive(t, "queues/q", `{"selector": " "}`)
	forbidden(t, g.Client, "GET", early, nil, "transforms")
	g.Stream(t, text(t, sighted.Post(t, "tickets", request), "url"))
}

func TestIdempotencyKeysBelongToTheirCaller(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	for _, name := range []string{"a", "b"} {
		g.caller(t, name, "send:*").Post(t, "queues/q/messages", `"same"`, "Idempotency-Key", "same")
	}
	equal(t, "ready", g.admin.Counts(t, "queues/q").Ready, 2)
}

func TestCredentialsStayOutOfTheLogAndTheDatabase(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	g := startLocked(t, func(c *gateway.Config) {
		c.Store.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	key := apitest.CreateKey(t, g.database, "c", "consume:queues/q")
	url := text(t, g.As(key).Post(t, "tickets", `{"path": "queues/q"}`), "url")
	answers := fmt.Sprintf("%s %s %s",
		g.Do(t, "GET", url+"&prefetch=0", nil).Want(t, 422).Body,
		g.Do(t, "GET", url+"x", nil).Want(t, 401).Body,
		g.As(key+"x").Do(t, "GET", "queues", nil).Want(t, 401).Body)
	g.Stop()
	var rows string
	if err := pgtest.Connect(t, g.database).QueryRow(t.Context(), `SELECT string_agg(k::text, ' ') FROM postern_store.keys k`).Scan(&rows); err != nil {
		t.Fatal(err)
	}
	equal(t, "refusals in the log", strings.Count(log.String(), "request failed"), 3)
	for _, secret := range []string{key[len(key)-20:], url[len(url)-20:]} {
		if seen := answers + log.String() + rows; strings.Contains(seen, secret) {
			t.Errorf("%s is in %s", secret, seen)
		}
	}
}

func TestUsersContentIsNeverAPage(t *testing.T) {
	t.Parallel()
	g := start(t)
	id := text(t, g.Post(t, "queues/q/messages", "<script>alert(1)</script>", "Content-Type", "text/html"), "id")
	for _, header := range []http.Header{g.Get(t, "messages/"+id).Header, g.Get(t, "queues/q/messages").Header, g.Stream(t, "queues/q/stream").Header} {
		if strings.Contains(header.Get("Content-Type"), "html") || header.Get("X-Content-Type-Options") != "nosniff" ||
			!strings.Contains(header.Get("Content-Security-Policy"), "sandbox") || !strings.Contains(header.Get("Cache-Control"), "no-store") {
			t.Errorf("got %v", header)
		}
	}
}
