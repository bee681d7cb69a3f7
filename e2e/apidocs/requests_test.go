package apidocs_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// request returns the command that the page shows.
func (p *reference) request() string {
	p.t.Helper()
	return browsertest.Eval[string](p.Page, `shown(".code-samples-container code")[0].textContent`)
}

// everyRequestWorks opens each operation by its anchor, checks its example response, and runs its request in a shell.
func everyRequestWorks(t *testing.T, s *site, browser *browsertest.Browser) {
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(service.Close)
	module := plugintest.Guest(t, plugintest.KeepAll)
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "redact.wasm"), module, 0o600); err != nil {
		t.Fatal(err)
	}

	p := s.open(t, browser, "")
	p.awaitHeading("Keys")
	for _, id := range slices.Sorted(maps.Keys(s.operations)) {
		p.show(id)
		p.checkExampleResponse(id)
		request := p.request()
		if strings.Contains(request, "/plugins/redact") {
			s.Put(t, "plugins/redact", module, "Content-Type", "application/wasm")
		}
		request = s.furnish(t, request, service.URL)
		status, body := s.execute(t, dir, request)
		if _, documented := s.operations[id].Responses[strconv.Itoa(status)]; !documented || status >= 300 {
			t.Errorf("%s\ngot %d %s", request, status, body)
		}
	}
}

// checkExampleResponse fails unless the page shows the document's example of a success, and not one that the viewer made up.
func (p *reference) checkExampleResponse(id string) {
	p.t.Helper()
	responses := p.operations[id].Responses
	status := slices.Min(slices.Collect(maps.Keys(responses)))
	if status != "204" && len(responses[status].Content) == 0 {
		p.t.Errorf("%s has no response", id)
	}
	for mediaType, media := range responses[status].Content {
		var want any
		if media.File != "" {
			want = "(the bytes of " + media.File + ")"
		} else if media.Stream != "" {
			want = media.Stream
		} else if err := json.Unmarshal(media.Example, &want); err != nil || want == "" || want == nil {
			p.t.Errorf("%s has no example of %s", id, mediaType)
		}
		got := browsertest.Eval[any](p.Page, `shown("json-tree, pre.example-panel").map((e) => e.data ?? e.textContent)[0] ?? null`)
		if !reflect.DeepEqual(got, want) {
			p.t.Errorf("%s shows the response %#v; want %#v", id, got, want)
		}
	}
}

// furnish makes afresh what a request's example names, and puts real ids and receipts in the request, as its reader would.
func (s *site) furnish(t *testing.T, request, service string) string {
	t.Helper()
	const queue, topic, subscription = "queues/orders", "topics/prices", "topics/prices/subscriptions/audit"
	s.Do(t, http.MethodDelete, queue, nil)
	s.Do(t, http.MethodDelete, topic, nil)
	for _, path := range []string{queue, topic, "queues/work", "queues/invoices"} {
		s.Put(t, path, nil)
	}
	s.Put(t, subscription, `{"alias": "billing/audit"}`)
	s.SendText(t, topic, "one")
	sent := s.SendText(t, queue, "one", "two")
	connection := s.Connect(t)

	for name, settings := range map[string]string{
		"/push":              fmt.Sprintf(`{"url": %q}`, service),
		"/intakes/github":    `{"verify": "none"}`,
		"/schedules/morning": `{"cron": "0 0 1 1 *", "message": {}}`,
	} {
		for _, path := range []string{queue, topic, subscription} {
			if strings.Contains(request, path+name) {
				s.Put(t, path+name, settings)
			}
		}
	}
	return strings.NewReplacer(
		"ID:000000000000002a", sent[0].ID,
		"AAAAAAAAAAEAAAAAAAAAKkv5Ly0PZ3ri", s.Take(t, queue).Receipt,
		"5f0c6a52d34e7f8a", connection,
		"https://shop.example.com", service,
	).Replace(request)
}

// execute runs a request in a shell, and returns its response. It hangs up on a stream once that is ready.
func (s *site) execute(t *testing.T, dir, request string) (status int, body []byte) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), apitest.Patience)
	defer cancel()
	shell := exec.CommandContext(ctx, "sh", "-c", "exec "+request+" --silent --noproxy '*' --dump-header -")
	shell.Dir, shell.Env = dir, append(gatewaytest.Environ(), "POSTERN_KEY="+s.key)
	stdout, err := shell.StdoutPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { cancel(); _ = shell.Wait() }()
	for output := bufio.NewReader(stdout); ; {
		line, err := output.ReadBytes('\n')
		body = append(body, line...)
		if bytes.HasPrefix(line, []byte("HTTP/1.1 ")) {
			status, _ = strconv.Atoi(strings.Fields(string(line))[1])
		}
		if string(line) == "event: ready\n" || err == io.EOF && !strings.HasPrefix(request, "curl -N") {
			return status, body
		} else if err != nil {
			t.Fatalf("%s\nended with %v after %s", request, err, body)
		}
	}
}
