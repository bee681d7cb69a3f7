package httpapi_test

import (
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestTicketOpensOneStreamOnItsOwnTerms(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	other := apitest.Start(t, g.database)
	g.admin.Put(t, "plugins/y", plugintest.Guest(t, plugintest.KeepEndingInY), "Content-Type", "application/wasm")
	g.admin.Put(t, "queues/été", nil)
	url := text(t, g.admin.Post(t, "tickets", `{"path": "queues/été", "selector": "user = 'ann'", "plugins": [{"name": "y"}]}`), "url")
	path, query, _ := strings.Cut(url, "?")
	equal(t, "path", path, "/v1/queues/%C3%A9t%C3%A9/stream")

	g.admin.Send(t, "queues/été", `{"body": "nosy", "properties": {"user": "bob"}}`,
		`{"body": "no", "properties": {"user": "ann"}}`, `{"body": "yay", "properties": {"user": "ann"}}`)
	m := other.Stream(t, url+"&prefetch=5").Message(t)
	equal(t, "streamed", m.Text(), "yay")

	for _, widened := range []string{url + "&selector=", url + "&plugin=y", url + "&ack_mode=at_most_once", "queues/q/stream?" + query} {
		forbidden(t, other.Client, "GET", widened, nil, "ticket")
	}
	for _, path := range []string{"queues/été/receive", "queues/été/messages", "tickets", "transactions"} {
		other.Do(t, "POST", path+"?"+query, nil).Problem(t, 401, core.Unauthenticated)
	}
	other.As(strings.TrimPrefix(query, "ticket=")).Do(t, "GET", path, nil).Problem(t, 401, core.Unauthenticated)
	for i := len(path + "?ticket="); i < len(url); i += 7 {
		altered := url[:i] + map[bool]string{true: "B", false: "A"}[url[i] == 'A'] + url[i+1:]
		other.Do(t, "GET", altered, nil).Problem(t, 401, core.Unauthenticated)
	}

	g.admin.SendText(t, "queues/q", "not the ticket's")
	foreign := g.admin.Take(t, "queues/q").Receipt
	for _, verb := range []string{"extend", "nack", "ack"} {
		forbidden(t, other.Client, "POST", verb+"?"+query, map[string][]string{"receipts": {foreign}})
	}
	equal(t, "extended", other.Settle(t, "extend?"+query, "", m.Receipt).Settled, 1)
	equal(t, "acked", other.Settle(t, "ack?"+query, "", m.Receipt).Settled, 1)
}

func TestTicketResumesNoEarlierThanItsMaking(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	early := g.admin.Stream(t, "topics/t/stream").LastID
	g.admin.SendText(t, "topics/t", "before")
	url := text(t, g.admin.Post(t, "tickets", `{"path": "topics/t"}`), "url")
	g.admin.SendText(t, "topics/t", "after")
	equal(t, "with a key", g.admin.Stream(t, "topics/t/stream", "Last-Event-ID", early).Message(t).Text(), "before")
	stream := g.Stream(t, url, "Last-Event-ID", early)
	stream.Expect(t, "gap")
	equal(t, "with the ticket", stream.Message(t).Text(), "after")
}

func TestTicketExpires(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	for life := 250; ; life *= 2 {
		url := text(t, g.admin.Post(t, "tickets", map[string]any{"path": "queues/q", "ttl_ms": life}), "url")
		stream, err := g.Try(t.Context(), "GET", url, nil) // returns when the stream ends
		if err != nil {
			t.Fatal(err)
		}
		if stream.Status == 401 {
			continue // on a busy machine it can expire unopened
		}
		if !strings.Contains(string(stream.Body), "event: closing\ndata: {\"detail\":\"the key, token or ticket has expired") {
			t.Errorf("the stream was %s", stream.Body)
		}
		g.Do(t, "GET", url, nil).Problem(t, 401, core.Unauthenticated, "expired")
		return
	}
}

func TestTicketIsRefusedIfItsStreamWouldBe(t *testing.T) {
	t.Parallel()
	g := startLocked(t)
	for request, code := range map[string]core.Code{
		`{}`:                                core.Invalid,
		`{"path": "queues/missing"}`:        core.NotFound,
		`{"path": "queues/q", "ttl_ms": 0}`: core.Invalid,
		`{"path": "queues/q", "selector": "a ="}`:             core.InvalidSelector,
		`{"path": "queues/q", "ack_mode": "x"}`:               core.Invalid,
		`{"path": "topics/t", "ack_mode": "dups_ok"}`:         core.Invalid,
		`{"path": "queues/q", "plugins": [{"name": "none"}]}`: core.Invalid,
	} {
		equal(t, request, text(t, g.admin.Do(t, "POST", "tickets", request), "code"), string(code))
	}
}
