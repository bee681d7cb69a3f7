package push_test

import (
	"net/http"
	"strings"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func TestARawCallHasTheBodyAloneAndTheRestInHeaders(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, nil)
	s := startService(t)
	s.raw = true
	s.subscribe(a.Client, queue, `, "format": "raw", "concurrency": 1`)
	id := b.Send(t, queue,
		`{"body": "/wA=", "body_type": "bytes", "content_type": "image/png", "type": "é 100%\r\nX-Forged: 1", "priority": 4, "properties": {"city": "Malmö\n"}}`,
		`{"body": "text", "content_type": "x\r\nX-Forged: 1"}`, `{}`)[0].ID
	for _, want := range []map[string]string{
		{
			"": "\xff\x00", "Content-Type": "image/png", "Postern-Id": id, "Postern-Source": queue, "Postern-Priority": "4", "Postern-Delivery-Count": "1",
			"Postern-Type": "%C3%A9 100%25%0D%0AX-Forged: 1", "Postern-Properties": `{"city":"Malm\u00f6\n"}`, "Postern-Receipt": "", "X-Forged": "",
		},
		{"": "text", "Content-Type": "text/plain; charset=utf-8", "X-Forged": ""},
		{"": "", "Content-Type": "", "Postern-Body-Type": "none"},
	} {
		c := s.next()
		c.header.Set("", string(c.body))
		for name, value := range want {
			if got := c.header.Get(name); got != value {
				t.Errorf("%q is %q, want %q", name, got, value)
			}
		}
		c.ok()
	}
}

func TestASuppliedSecretOverlapsWithTheLast(t *testing.T) {
	t.Parallel()
	const first, second = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3", "whsec_b3RoZXIgb3RoZXIgb3RoZXIgb3RoZXIh"
	a, b := twoGateways(t, nil)
	s := startService(t)
	if s.subscribe(a.Client, queue, `, "secret": "`+first+`"`); s.secret != "" {
		t.Errorf("a supplied secret came back as %q", s.secret)
	}
	a.Do(t, http.MethodPut, queue+"/push", `{"secret": "hunter2"}`).Problem(t, http.StatusUnprocessableEntity, core.Invalid, "whsec_")
	old, _ := standardwebhooks.NewWebhook(first)
	s.secret = second
	for _, step := range []struct {
		settings string
		both     bool
	}{{`{"secret": "` + second + `"}`, true}, {`{"secret": "` + second + `"}`, true}, {`{"overlap_ms": 0}`, false}} {
		shown := apitest.Decode[core.Push](t, b.Put(t, queue+"/push", step.settings).Body)
		a.SendText(t, queue, "one")
		c := s.next()
		if c.ok(); (old.Verify(c.body, c.header) == nil) != step.both || shown.OldSecretUntil.IsZero() == step.both {
			t.Errorf("after %s the push is %+v, and signs %q", step.settings, shown, c.header.Get("Webhook-Signature"))
		}
	}
}

func TestAReasonHasTheStartOfTheResponseAsText(t *testing.T) {
	t.Parallel()
	a, _ := twoGateways(t, `{"max_deliveries": 1}`)
	s := startService(t)
	s.URL += "/?token=qu3ry"
	s.subscribe(a.Client, queue, `, "headers": {"Authorization": "Bearer h34der"}`)
	a.SendText(t, queue, "one")
	s.next().reply(http.StatusBadRequest, "no such\r\n\tsku \x1b[2J\x00\xff qu3ry h34der "+strings.Repeat("é", 5000))
	a.AwaitCounts(t, queue, core.Counts{Dead: 1})
	const want = "the service responded with 400 Bad Request: no such sku \uFFFD[2J\uFFFD\uFFFD *** *** éé"
	if got := a.Browse(t, queue, "state=dead")[0].LastError; !strings.HasPrefix(got, want) || len(got) > 400 {
		t.Errorf("the reason is %q", got)
	}
}
