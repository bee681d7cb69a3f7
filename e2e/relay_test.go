package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"reflect"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

type githubEvent struct {
	Name     string
	Examples []json.RawMessage
}

func githubEvents(t *testing.T) []githubEvent {
	t.Helper()
	text, err := os.ReadFile("node/node_modules/@octokit/webhooks-examples/api.github.com/index.json")
	if err != nil {
		t.Fatalf("%v; scripts/test installs it", err)
	}
	return apitest.Decode[[]githubEvent](t, text)
}

// githubPayloads returns the 329 examples of GitHub's webhooks.
func githubPayloads(t *testing.T) (payloads []json.RawMessage) {
	t.Helper()
	for _, event := range githubEvents(t) {
		payloads = append(payloads, event.Examples...)
	}
	if len(payloads) != 329 {
		t.Fatalf("found %d payloads", len(payloads))
	}
	return payloads
}

func equalJSON(t *testing.T, a, b []byte) bool {
	return reflect.DeepEqual(apitest.Decode[any](t, a), apitest.Decode[any](t, b))
}

// relayReader gathers the payloads that one consumer has got, by their number.
type relayReader struct {
	name string
	mu   sync.Mutex
	got  map[string][]json.RawMessage
}

func (r *relayReader) add(m apitest.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.got[m.CorrelationID] = append(r.got[m.CorrelationID], m.Body)
}

func (r *relayReader) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.got)
}

// readWithEventSource returns once the stream is ready.
func (r *relayReader) readWithEventSource(ctx context.Context, t *testing.T, readers *sync.WaitGroup, url string) {
	t.Helper()
	node := exec.CommandContext(ctx, "node", "node/read-stream.mjs", url)
	var complaints bytes.Buffer
	node.Stderr = &complaints
	out, err := node.StdoutPipe()
	if err == nil {
		err = node.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(out)
	lines.Buffer(nil, 1<<20)
	lines.Scan()
	readers.Go(func() {
		for lines.Scan() {
			var m apitest.Message
			if json.Unmarshal(lines.Bytes(), &m) == nil && m.ID != "" {
				r.add(m)
			}
		}
		if _ = node.Wait(); complaints.Len() > 0 {
			t.Errorf("%s: %s", r.name, &complaints)
		}
	})
}

func (r *relayReader) readWithReceive(ctx context.Context, client *apitest.Client, source string) {
	var receipts []string
	for ctx.Err() == nil {
		batch, err := postInto[apitest.Batch](ctx, client, source+"/receive", map[string]any{"max": 5, "wait_ms": 1000, "ack": receipts})
		if err != nil {
			time.Sleep(20 * time.Millisecond) // the gateway is down
			continue
		}
		receipts = apitest.Receipts(batch.Messages)
		for _, m := range batch.Messages {
			r.add(m)
		}
	}
}

func TestBulkRelayOfGitHubWebhooksWhileGatewaysAreKilled(t *testing.T) {
	t.Parallel()
	relay(t, githubPayloads(t), pgtest.Database(t), nil, func(in, out *gatewaytest.Gateway) (string, string) { return in.URL, out.URL })
}

// relay posts the payloads through one gateway and reads them in three ways
// through another, killing each in turn. front says at which URLs they are reached.
func relay(t *testing.T, payloads []json.RawMessage, database string, flags []string, front func(in, out *gatewaytest.Gateway) (inURL, outURL string)) {
	in, out := gatewaytest.Start(t, database, flags...), gatewaytest.Start(t, database, flags...)
	inURL, outURL := front(in, out)
	const topic, page, workers = "topics/github", "topics/github/subscriptions/page", "topics/github/subscriptions/workers"
	client := apitest.NewClient(t, outURL)
	client.Put(t, topic, nil)
	client.Put(t, page, `{"lease_ms":3000,"max_deliveries":0}`)
	client.Put(t, workers, `{"lease_ms":3000,"max_deliveries":0}`)

	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	var all []*relayReader
	for _, name := range []string{"dups_ok", "live", "receive"} {
		all = append(all, &relayReader{name: name, got: map[string][]json.RawMessage{}})
	}
	all[0].readWithEventSource(ctx, t, &readers, outURL+"/v1/"+page+"/stream?ack_mode=dups_ok")
	all[1].readWithEventSource(ctx, t, &readers, outURL+"/v1/"+topic+"/stream")
	for range 3 {
		readers.Go(func() { all[2].readWithReceive(ctx, client, workers) })
	}

	posted := make(chan int, len(payloads))
	readers.Go(func() {
		defer close(posted)
		for n, payload := range payloads {
			for ctx.Err() == nil && !postWithCurl(ctx, inURL+"/v1/"+topic+"/messages?correlation_id="+strconv.Itoa(n), payload) {
				time.Sleep(20 * time.Millisecond) // the gateway is down
			}
			posted <- n
		}
	})
	fifth := len(payloads) / 5
	kills := map[int]*gatewaytest.Gateway{fifth: out, 2 * fifth: in, 3 * fifth: out, 4 * fifth: in}
	for n := range posted {
		if g := kills[n]; g != nil {
			g.Kill()
			g.Restart()
		}
	}

	for _, r := range all {
		apitest.Eventually(t, func() bool { return r.count() == len(payloads) }, "every payload by %s", r.name)
	}
	client.AwaitCounts(t, page, core.Counts{})
	client.AwaitCounts(t, workers, core.Counts{})
	stop()
	readers.Wait()
	for _, r := range all {
		for n, payload := range payloads {
			for _, body := range r.got[strconv.Itoa(n)] {
				if !equalJSON(t, body, payload) {
					t.Fatalf("%s got payload %d as %s", r.name, n, body)
				}
			}
		}
	}
}

func postWithCurl(ctx context.Context, url string, payload []byte) bool {
	curl := exec.CommandContext(ctx, "curl", "-s", "-o", os.DevNull, "-w", "%{http_code}", "-H", "Content-Type: application/json", "--data-binary", "@-", url)
	curl.Stdin = bytes.NewReader(payload)
	status, err := curl.Output()
	return err == nil && string(status) == fmt.Sprint(http.StatusCreated)
}
