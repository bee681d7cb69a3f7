package httpapi_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/httpapi"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// need is what a route should ask for, written apart from the gateway's own table.
type need struct {
	all     string // these scopes, on the route's path
	any     string // or one of these, on whatever path
	body    string
	refusal int // 403 if 0. With 200, the response leaves the path out
}

var needs = map[string]need{
	"GET /healthz": {}, "GET /readyz": {},

	"PUT PATH": {all: "manage"}, "DELETE PATH": {all: "manage"}, "GET PATH": {all: "browse"},
	"GET /v1/queues": {all: "browse", refusal: 200}, "GET /v1/topics": {all: "browse", refusal: 200},
	"GET PATH/subscriptions": {all: "browse"},
	"POST /v1/queues":        {any: "send consume manage"}, "POST /v1/topics": {any: "send consume manage"},

	"POST PATH/send":        {all: "send", body: `{"messages": [{}]}`},
	"POST PATH/messages":    {all: "send"},
	"POST PATH/request":     {all: "send", body: `{"messages": [{}], "replies": 1, "wait_ms": 1}`},
	"POST /v1/transactions": {all: "send consume", body: `{"ack": ["{receipt}"], "send": [{"destination": "queues/{queue}", "messages": [{}]}]}`},

	"POST PATH/receive": {all: "consume"}, "GET PATH/stream": {all: "consume"},
	"POST /v1/tickets": {all: "consume", body: `{"path": "queues/{queue}"}`},
	"POST /v1/ack":     {all: "consume", body: `{"receipts": ["{receipt}"]}`},
	"POST /v1/nack":    {all: "consume", body: `{"receipts": ["{receipt}"]}`},
	"POST /v1/extend":  {all: "consume", body: `{"receipts": ["{receipt}"]}`},

	"GET PATH/messages": {all: "browse"}, "GET PATH/stats": {all: "browse"},
	"GET /v1/messages/{id}":    {all: "browse", refusal: 404},
	"DELETE /v1/messages/{id}": {all: "manage", refusal: 404},
	"POST PATH/purge":          {all: "manage", body: `{"all": true}`},
	"POST PATH/redrive":        {all: "manage"}, "POST PATH/replay": {all: "manage"},

	"GET /v1/sources": {all: "browse", refusal: 200}, "GET /v1/overview": {any: "send consume manage browse metrics"},
	"GET /v1/caller": {any: "send consume manage browse metrics"},

	"POST PATH/move":  {all: "manage", body: `{"to": "origin", "all": true}`},
	"GET PATH/export": {all: "browse"}, "POST PATH/import": {all: "send manage"},
	"GET /v1/messages": {all: "browse", refusal: 200}, "GET /v1/audit": {all: "admin"},
	"GET /v1/settings": {any: "manage"}, "PUT /v1/settings": {any: "manage"}, "GET /v1/plugins/{name}/module": {all: "admin"},

	"PUT PATH/schedules/{name}": {all: "send manage"}, "DELETE PATH/schedules/{name}": {all: "send manage"},
	"GET PATH/schedules/{name}": {all: "browse"}, "GET PATH/schedules": {all: "browse"},

	"PUT PATH/intakes/{name}": {all: "send manage", body: `{"verify": "none"}`}, "GET PATH/intakes": {all: "send manage"},
	"GET PATH/intakes/{name}": {all: "send manage"}, "DELETE PATH/intakes/{name}": {all: "send manage"},
	"GET /v1/messages/{id}/body": {all: "browse", refusal: 404},

	"PUT PATH/push": {all: "consume manage"}, "GET PATH/push": {all: "consume manage"}, "DELETE PATH/push": {all: "consume manage"},

	"POST /v1/connections": {any: "send consume manage"}, "GET /v1/connections": {any: "send consume manage browse metrics"},
	"PUT /v1/connections/{connection}": {any: "send consume manage"}, "DELETE /v1/connections/{connection}": {any: "send consume manage"},
	"PUT PATH/consumers/{connection}": {all: "consume"}, "DELETE PATH/consumers/{connection}": {any: "send consume manage"},
	"GET PATH/consumers": {all: "browse"}, "GET /v1/subscriptions": {any: "send consume manage browse"},

	"POST /v1/selectors/check":     {any: "send consume manage browse", body: `{"selector": "a = 1"}`},
	"GET /v1/plugins":              {any: "send consume manage browse"},
	"GET /v1/plugins/{name}":       {any: "send consume manage browse"},
	"POST /v1/plugins/{name}/test": {any: "send consume manage browse"},
	"PUT /v1/plugins/{name}":       {all: "admin", body: "{module}"},
	"DELETE /v1/plugins/{name}":    {all: "admin"},
}

var specPath = regexp.MustCompile(`^/v1/(queues/{queue}|topics/{topic}(/subscriptions/{subscription})?)`)

func TestEveryOperationAsksForItsScopes(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	keys := map[string]string{}
	key := func(prefix string, verbs ...string) string {
		name := prefix + "." + strings.Join(verbs, ".")
		if keys[name] == "" {
			var scopes []string
			for _, verb := range verbs {
				if verb == "admin" || verb == "metrics" {
					scopes = append(scopes, verb)
				} else {
					scopes = append(scopes, verb+":queues/"+prefix+"*", verb+":topics/"+prefix+"*")
				}
			}
			keys[name] = apitest.CreateKey(t, database, name, scopes...)
		}
		return keys[name]
	}
	but := func(left ...string) []string {
		return slices.DeleteFunc([]string{"send", "consume", "browse", "manage", "metrics"}, func(verb string) bool { return slices.Contains(left, verb) })
	}
	adminKey := key("ours", "admin")
	g := apitest.Start(t, database)
	admin, module := g.As(adminKey), plugintest.Guest(t, plugintest.KeepAll)
	service := httptest.NewServer(http.NotFoundHandler())
	defer service.Close()

	var document struct {
		Paths map[string]map[string]struct {
			OperationID string
			Security    []any
		}
	}
	if err := json.Unmarshal(must(httpapi.Spec()), &document); err != nil {
		t.Fatal(err)
	}
	for path, methods := range document.Paths {
		for method, op := range methods {
			method = strings.ToUpper(method)
			need, known := needs[method+" "+specPath.ReplaceAllString(path, "PATH")]
			if !known {
				t.Errorf("%s %s has no entry in needs; give it a rule, and add it there", method, path)
				continue
			}
			name := "ours-" + op.OperationID
			values := []string{"{queue}", name, "{topic}", name, "{subscription}", name, "{name}", name, "{module}", string(module)}
			for _, made := range []string{"queues/", "topics/", "topics/" + name + "/subscriptions/"} {
				admin.Put(t, made+name, nil)
			}
			switch {
			case strings.HasSuffix(path, "/push"):
				admin.Put(t, strings.NewReplacer(values...).Replace(path), map[string]string{"url": service.URL})
			case strings.Contains(path, "/intakes/"):
				admin.Put(t, strings.NewReplacer(values...).Replace(path), `{"verify": "none"}`)
			case strings.Contains(path, "/schedules/"):
				admin.Put(t, strings.NewReplacer(values...).Replace(path), `{"cron": "@yearly"}`)
			case strings.Contains(path, "{name}"):
				admin.Put(t, "plugins/"+name, module, "Content-Type", "application/wasm")
			default:
				admin.Send(t, "queues/"+name, `{"correlation_id": "c"}`)
				m := admin.Take(t, "queues/"+name)
				values = append(values, "{id}", m.ID, "{receipt}", m.Receipt)
			}
			fill := strings.NewReplacer(values...).Replace
			try := func(who, bearer string, want int) string {
				target := fill(path) + map[string]string{"/v1/subscriptions": "?alias=a", "/v1/messages": "?correlation_id=c", "/v1/sources": "?search=" + name}[path]
				if connection := strings.Repeat("5", 16); strings.Contains(path, "{connection}") {
					if want == 200 {
						connection = g.As(bearer).Connect(t)
					}
					target = strings.Replace(target, "{connection}", connection, 1)
				}
				request := must(http.NewRequestWithContext(t.Context(), method, g.URL+target, strings.NewReader(fill(need.body))))
				if bearer != "" {
					request.Header.Set("Authorization", "Bearer "+bearer)
				}
				response, err := g.HTTP.Do(request)
				if err != nil {
					t.Fatal(err)
				}
				defer response.Body.Close()
				var body []byte
				if response.Header.Get("Content-Type") != "text/event-stream" {
					body = must(io.ReadAll(response.Body))
				}
				if got := response.StatusCode; got != want && (want != 200 || got/100 != 2) {
					t.Errorf("%s with %s: got %d %.300s, want %d", op.OperationID, who, got, body, want)
				}
				return string(body)
			}
			refuse := func(who, bearer string, want int) {
				if want == 0 {
					want = 403
				}
				if body := try(who, bearer, want); want == 200 && strings.Contains(body, name) {
					t.Errorf("%s shows %s to %s", op.OperationID, name, who)
				}
			}

			all, any := strings.Fields(need.all), strings.Fields(need.any)
			equal(t, op.OperationID+" declares its security", len(op.Security) > 0, len(all)+len(any) > 0)
			if len(op.Security) == 0 {
				try("no key", "", 200)
				continue
			}
			try("no key", "", 401)
			try("a wrong key", adminKey[:len(adminKey)-1]+"!", 401)
			if len(any) > 0 {
				if others := but(any...); len(others) > 0 {
					refuse("other verbs", key("ours", others...), need.refusal)
				}
				for _, verb := range any {
					try(verb, key("theirs", verb), 200)
				}
				continue
			}
			refuse("other paths", key("theirs", but()...), need.refusal)
			for _, verb := range all {
				refusal := need.refusal
				if op.OperationID == "deleteMessage" {
					refusal = 403 // browse already shows that it exists
				}
				refuse(fmt.Sprint(but(verb)), key("ours", but(verb)...), refusal)
			}
			if body := try("the right key", key("ours", all...), 200); need.refusal == 200 && !strings.Contains(body, name) {
				t.Errorf("%s hides %s from the right key", op.OperationID, name)
			}
		}
	}
}
