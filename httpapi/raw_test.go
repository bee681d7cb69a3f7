package httpapi_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestARawSendKeepsItsBytes(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g, other, conn := apitest.Start(t, database), apitest.Start(t, database), pgtest.Connect(t, database)
	g.Put(t, "queues/q", nil)
	g.Put(t, "plugins/p", plugintest.Guest(t, plugintest.KeepAll+plugintest.Identity), "Content-Type", "application/wasm")
	long := strings.Repeat(`\\\" `, 10_000) // its escapes span the pieces in which a body is written
	sent, compact := "\uFEFF{\r\n\t\"a b\" : [1.0, \""+long+"\" ],\n \"é\": \"\\u00e9\" }\n", `{"a b":[1.0,"`+long+`"],"é":"\u00e9"}`
	id := apitest.Decode[apitest.Sent](t, g.Post(t, "queues/q/messages", sent, "Content-Type", "application/vnd.x+json").Body).ID

	download := other.Get(t, "messages/"+id+"/body")
	equal(t, "the download", string(download.Body), sent)
	equal(t, "its type", download.Header.Get("Content-Type"), "application/vnd.x+json")
	equal(t, "its policy", download.Header.Get("Content-Security-Policy"), "default-src 'none'; sandbox")
	var stored []byte
	var member string
	if err := conn.QueryRow(t.Context(), `SELECT body, body_json ->> 'é' FROM postern.messages`).Scan(&stored, &member); err != nil {
		t.Fatal(err)
	}
	equal(t, "the view's body", string(stored), sent)
	equal(t, "the view's JSON", member, "é")
	equal(t, "browsed", g.Browse(t, "queues/q", "")[0].Text(), compact)
	equal(t, "streamed through a plugin", other.Stream(t, "queues/q/stream?plugin=p").Message(t).Text(), compact)
}

func TestBodyTypeOverridesTheContentType(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Post(t, "queues/q/messages?body_type=text", "{ not JSON")
	g.Post(t, "queues/q/messages?body_type=bytes", "\xff", "Content-Type", "text/plain")
	g.Post(t, "queues/q/messages?body_type=text", "")
	for _, want := range []string{"text application/json { not JSON", "bytes text/plain /w==", "text application/json "} {
		m := g.Take(t, "queues/q")
		equal(t, "the message", m.BodyType+" "+m.ContentType+" "+m.Text(), want)
	}
	g.Do(t, "POST", "queues/q/messages?body_type=text", "\xff").Problem(t, 400, core.Malformed, "UTF-8")
	g.Do(t, "POST", "queues/q/messages?body_type=map", "{}").Problem(t, 422, core.Invalid, "body_type", "bytes")
}

func gzipped(text string) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	must(io.WriteString(w, text))
	_ = w.Close()
	return b.Bytes()
}

// emptyGzip is at least size bytes that expand to nothing.
func emptyGzip(size int) []byte {
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	w.Extra = make([]byte, 60_000)
	w.Close()
	return bytes.Repeat(member.Bytes(), size/member.Len()+1)
}

func TestEveryBodyMayBeGzipped(t *testing.T) {
	t.Parallel()
	g := start(t)
	const encoding, largest = "Content-Encoding", core.MaxBodyBytes
	equal(t, "settings", field(t, g.Put(t, "queues/q", gzipped(`{"lease_ms": 1234567}`), encoding, "GZIP"), "lease_ms"), "1234567")
	g.Put(t, "plugins/p", gzipped(string(plugintest.Guest(t, plugintest.KeepAll))), encoding, "gzip", "Content-Type", "application/wasm")
	g.Post(t, "queues/q/send", append(gzipped(`{"messages": `), gzipped(`[{"body": "in two members"}]}`)...), encoding, "gzip")
	g.Post(t, "queues/q/messages", gzipped(strings.Repeat("x", largest)), encoding, "gzip", "Content-Type", "text/plain")
	equal(t, "the send", g.Take(t, "queues/q").Text(), "in two members")
	equal(t, "the raw send", len(g.Take(t, "queues/q").Text()), largest)

	sound := gzipped("some text")
	damaged := bytes.Clone(sound)
	damaged[len(damaged)-5]++
	send := func(body any, header string) *apitest.Response {
		return g.Do(t, "POST", "queues/q/messages", body, encoding, header, "Content-Type", "text/plain")
	}
	send(gzipped(strings.Repeat("x", largest+1)), "gzip").Problem(t, 413, core.TooLarge, "8 MiB")
	send(io.MultiReader(bytes.NewReader(emptyGzip(largest+4096))), "gzip").Problem(t, 413, core.TooLarge)
	send("this is plain text", "gzip").Problem(t, 400, core.Malformed, "gzip")
	send(damaged, "gzip").Problem(t, 400, core.Malformed, "damaged")
	send(sound[:len(sound)-3], "gzip").Problem(t, 400, core.Malformed, "broke off")
	send(sound, "br").Problem(t, 415, core.UnsupportedType, "gzip")
	equal(t, "stored by the refused calls", g.Counts(t, "queues/q").Ready, 0)
}

func TestCloudEventAttributesAreKept(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Post(t, "queues/q/messages", "{}", "ce-type", "order", "CE-ID", `"7"`, "ce-subject", "Malm%C3%B6", "ce-share", "100%", "Postern-Properties", `{"n": 1}`, "Idempotency-Key", "k")
	m := g.Take(t, "queues/q")
	equal(t, "the event", m.Type+" "+string(m.Properties), `order {"n":1,"ce_id":"7","ce_share":"100%","ce_subject":"Malmö","ce_type":"order"}`)
	g.Do(t, "POST", "queues/q/messages", "{}", "ce-type", "other", "Postern-Properties", `{"n": 1}`, "Idempotency-Key", "k").Problem(t, 422, core.Invalid, "another request")
	g.Do(t, "POST", "queues/q/messages", "{}", "ce-id", "1", "Postern-Properties", `{"ce_id": "2"}`).Problem(t, 422, core.Invalid, "ce_id", "twice")

	for path, header := range map[string]string{"queues/q/messages": "Postern-Type", "queues/q/send": "Postern-Properties"} {
		if warning := g.Post(t, path, `{"messages": [{}]}`, header, "{}").Header.Get(core.WarningHeader); !strings.Contains(warning, header) {
			t.Errorf("%s dropped %s with the warning %q", path, header, warning)
		}
	}
}

func TestAKeyIsABasicPasswordExceptFromABrowser(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	key := apitest.CreateKey(t, database, "ops", "admin")
	g := apitest.Start(t, database)
	basic := func(pair string, more ...string) *apitest.Response {
		return g.Do(t, "PUT", "queues/q", nil, append(more, "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(pair)))...)
	}
	basic("anyone:" + key).OK(t)
	basic(":" + key).OK(t)
	basic(key+":").Problem(t, http.StatusUnauthorized, core.Unauthenticated, "as the password")
	refusal := basic("anyone:wrong")
	refusal.Problem(t, http.StatusUnauthorized, core.Unauthenticated)
	equal(t, "the challenge, which must not make a browser ask for a password", refusal.Header.Get("WWW-Authenticate"), "Bearer")
	for name, value := range map[string]string{"Origin": g.URL, "Sec-Fetch-Site": "none", "Referer": "http://elsewhere.example/"} {
		basic("anyone:"+key, name, value).Problem(t, http.StatusUnauthorized, core.Unauthenticated, "browser")
	}
}
