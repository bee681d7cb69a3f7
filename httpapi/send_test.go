package httpapi_test

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func TestBodiesComeBackUnchanged(t *testing.T) {
	t.Parallel()
	g := start(t)
	for _, tc := range []struct{ message, bodyType, body string }{
		{`{}`, "none", ``},
		{`{"body": null}`, "none", ``},
		{`{"body": ""}`, "text", `""`},
		{`{"body": "żółć 日本 😀 \u0000 <b>\r\n"}`, "text", `"żółć 日本 😀 \u0000 <b>\r\n"`},
		{`{"body_type": "bytes", "body": "AP8K"}`, "bytes", `"AP8K"`},
		{`{"body_type": "bytes", "body": ""}`, "bytes", `""`},
		{`{"body_type": "map", "body": {"b": 2.0, "a": "\u0000"}}`, "map", `{"b":2.0,"a":"\u0000"}`},
		{`{"body_type": "stream", "body": [1, "two", null, true]}`, "stream", `[1,"two",null,true]`},
		{`{"body": {"n": [9007199254740993, 1e400, -0.0]}}`, "object", `{"n":[9007199254740993,1e400,-0.0]}`},
		{`{"body_type": "object", "body": "quoted"}`, "object", `"quoted"`},
		{`{"body_type": "object", "body": null}`, "object", `null`},
	} {
		g.Send(t, "queues/q", tc.message)
		g.Send(t, "topics/t", tc.message)
		for _, source := range []string{"queues/q", "topics/t/subscriptions/s"} {
			m := g.Take(t, source)
			equal(t, tc.message, m.BodyType+" "+string(m.Body), tc.bodyType+" "+tc.body)
		}
	}
}

func TestPropertiesKeepTheirTypes(t *testing.T) {
	t.Parallel()
	g := start(t)
	message := `{"properties": {"s": "é", "t": true, "n": 2, "d": 2.0, "big": 9223372036854775807, "huge": 1e300, "gone": null, "odd name": 1,
		"b": {"byte": -1}, "h": {"short": 300}, "i": {"int": 7}, "l": {"long": "9007199254740993"}, "f": {"float": 9}, "e": {"double": 9}}}`
	g.Send(t, "queues/q", message, message)
	for request, want := range map[string]string{
		`{}`: `{"s":"é","t":true,"n":2,"d":2.0,"big":9223372036854775807,"huge":1e+300,"odd name":1,"b":-1,"h":300,"i":7,"l":9007199254740993,"f":9.0,"e":9.0}`,
		`{"typed": true}`: `{"s":"é","t":true,"n":{"long":"2"},"d":{"double":2.0},"big":{"long":"9223372036854775807"},"huge":{"double":1e+300},"odd name":{"long":"1"},
			"b":{"byte":-1},"h":{"short":300},"i":{"int":7},"l":{"long":"9007199254740993"},"f":{"float":9.0},"e":{"double":9.0}}`,
	} {
		got := g.Receive(t, "queues/q", request)[0].Properties
		equal(t, request, sorted(t, got), sorted(t, []byte(want)))
	}
}

// sorted orders an object's names, and keeps the spelling of its numbers.
func sorted(t *testing.T, text []byte) string {
	t.Helper()
	return string(must(json.Marshal(apitest.Decode[any](t, text))))
}

func TestFieldsAreCarried(t *testing.T) {
	t.Parallel()
	g := start(t)
	const trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	g.Post(t, "queues/q/send", `{"messages": [{"body": "x", "priority": 0, "delivery_mode": "non_persistent", "ttl_ms": 3600000, "correlation_id": "c 1",
		"reply_to": "topics/t", "type": "order", "group_id": "g1", "dedup_id": "d1", "content_type": "text/csv", "properties": {"qty": 2}}]}`, "Traceparent", trace)
	first := g.Take(t, "queues/q")
	g.Ack(t, first.Receipt)
	raw := g.Post(t, "queues/q/messages?priority=0&delivery_mode=non_persistent&ttl_ms=3600000&correlation_id=c+1&reply_to=topics/t&type=order&group_id=g1&dedup_id=d2",
		"x", "Content-Type", "text/csv", "Postern-Properties", `{"qty": 2}`, "Traceparent", trace).Want(t, http.StatusCreated)
	second := g.Take(t, "queues/q")
	equal(t, "id", second.ID, apitest.Decode[apitest.Sent](t, raw.Body).ID)
	for _, m := range []apitest.Message{first, second} {
		equal(t, "fields", strings.Join([]string{m.Destination, m.Source, m.DeliveryMode, m.CorrelationID, m.ReplyTo, m.Type, m.GroupID, m.ContentType, string(m.Properties), m.Traceparent}, "|"),
			`queues/q|queues/q|non_persistent|c 1|topics/t|order|g1|text/csv|{"qty":2}|`+trace)
		equal(t, "priority", m.Priority, 0)
		equal(t, "time to live", m.ExpiresAt.Sub(m.Timestamp), time.Hour)
		equal(t, "delivery count", m.DeliveryCount, 1)
	}

	for _, faulty := range []string{"nonsense", strings.ToUpper(trace), "00-00000000000000000000000000000000-00f067aa0ba902b7-01"} {
		g.Post(t, "queues/q/messages", "1", "Traceparent", faulty)
		equal(t, faulty, g.Take(t, "queues/q").Traceparent, "")
	}

	g.Post(t, "queues/q/messages?delay_ms=3600000", "1")
	g.Post(t, "queues/q/messages?deliver_at=2999-01-01T09:00:00%2B02:00", "2")
	equal(t, "delayed", g.Counts(t, "queues/q").Scheduled, 2)
}

func TestRawBodies(t *testing.T) {
	t.Parallel()
	g := start(t)
	const form = "application/x-www-form-urlencoded"
	encoded := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for _, tc := range []struct{ contentType, raw, bodyType, body string }{
		{form, "a=1&b=%20+", "text", "a=1&b=%20+"},
		{form, `{"looks": "like JSON"}`, "text", `{"looks": "like JSON"}`},
		{"text/plain", "\uFEFFline\r\n\x00", "text", "\uFEFFline\r\n\x00"},
		{"Text/CSV; charset=UTF-8", "é", "text", "é"},
		{"text/plain; charset=iso-8859-1", "\xe9", "bytes", encoded("\xe9")},
		{"application/json", "\uFEFF{\r\n \"n\": 9007199254740993\r\n}\r\n", "object", `{"n":9007199254740993}`},
		{"application/cloudevents+json; charset=utf-8", `[1]`, "object", `[1]`},
		{"image/png", "\x89PNG\x00", "bytes", encoded("\x89PNG\x00")},
		{"", "untyped", "bytes", encoded("untyped")},
		{"application/json", "", "none", ""},
	} {
		// The second reader hides its length, so that the body is chunked.
		for _, body := range []any{tc.raw, io.MultiReader(strings.NewReader(tc.raw))} {
			g.Post(t, "queues/q/messages", body, "Content-Type", tc.contentType)
			m := g.Take(t, "queues/q")
			equal(t, tc.contentType, m.BodyType+" "+m.Text(), tc.bodyType+" "+tc.body)
			equal(t, "content_type", m.ContentType, strings.TrimPrefix(tc.contentType, form))
		}
	}
	g.Do(t, "POST", "queues/q/messages", "\xe9", "Content-Type", "text/plain").Problem(t, 400, core.Malformed, "UTF-8", "application/octet-stream")
	for _, contentType := range []string{"text/plain", form, "application/json", "application/json; charset=utf-16"} {
		for _, utf16 := range []string{"\xff\xfe1\x00", "\xfe\xff\x001", "\"\x00\xe9\x00\"\x00"} {
			g.Do(t, "POST", "queues/q/messages", utf16, "Content-Type", contentType).Problem(t, 400, core.Malformed, "UTF-16")
		}
	}
	g.Do(t, "POST", "queues/q/messages", "{oops").Problem(t, 400, core.Malformed, "line 1", "application/octet-stream")
}

func TestIdempotencyKeyCoversTheWholeRequest(t *testing.T) {
	t.Parallel()
	g := start(t)
	key := []string{"Idempotency-Key", "k"}
	for _, tc := range []struct{ path, body, other string }{
		{"queues/q/send", `{"messages": [{"body": 1}, {"body": 2}]}`, `{"messages": [{"body": 1}]}`},
		{"queues/q/messages?type=a", `3`, `4`},
		{"transactions", `{"send": [{"destination": "queues/q", "messages": [{"body": 4}]}]}`, `{"send": [{"destination": "queues/q", "messages": [{}]}]}`},
	} {
		first := g.Post(t, tc.path, tc.body, key...)
		again := g.Post(t, tc.path, tc.body, append([]string{"Traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}, key...)...)
		equal(t, "the retry of "+tc.path, again.String(), first.String())
		g.Do(t, "POST", tc.path, tc.other, key...).Problem(t, 422, core.Invalid, "Idempotency-Key")
	}
	g.Do(t, "POST", "queues/q/messages?type=b", `3`, key...).Problem(t, 422, core.Invalid)
	g.Do(t, "POST", "queues/q/messages?type=a", `3`, "Idempotency-Key", "k", "Content-Type", "text/plain").Problem(t, 422, core.Invalid)
	g.Do(t, "POST", "queues/q/messages?type=a", `3`, "Idempotency-Key", "k", "Postern-Properties", `{"a": 1}`).Problem(t, 422, core.Invalid)
	equal(t, "stored", strings.Join(apitest.Texts(g.Receive(t, "queues/q", takeAll)), ""), "1234")
}

func TestRequestAndTransaction(t *testing.T) {
	t.Parallel()
	g := start(t)
	answered := make(chan *apitest.Response)
	go func() {
		response, _ := g.Try(t.Context(), "POST", "queues/q/request", `{"messages": [{"body": "price?"}], "wait_ms": 60000}`)
		answered <- response
	}()
	m := g.Take(t, "queues/q")
	reply := `{"ack": ["` + m.Receipt + `"], "send": [{"destination": "` + m.ReplyTo + `", "messages": [{"body": "nine"}]}]}`
	g.Post(t, "transactions", reply).Want(t, http.StatusOK)

	response := <-answered
	conforms(t, response.OK(t))
	equal(t, "complete", field(t, response, "complete"), "true")
	equal(t, "reply", apitest.Decode[apitest.Batch](t, response.Body).Messages[0].Text(), "nine")
	g.Do(t, "POST", "transactions", reply).Problem(t, 409, core.LeaseLost)
	equal(t, "an empty transaction", field(t, g.Post(t, "transactions", nil), "messages"), "[]")
}
