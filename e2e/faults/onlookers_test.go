package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/testkit/apitest"
)

// onlookers are a JMS listener and a browser's EventSource. They are started once, reach the
// gateways through the load balancer, and have no code of their own for failures.
type onlookers struct {
	t       *testing.T
	page    *browsertest.Page
	printed string           // the file of the JMS listener's output
	sent    map[string][]int // keys, by queue
}

const jmsQueue, pageQueue = "queues/jms", "queues/page"

// startOnlookers comes before the workload, which would leave them little processor time to start with.
func startOnlookers(r *rig, balancer *gateway) *onlookers {
	t := r.t
	o := &onlookers{t: t, printed: filepath.Join(t.TempDir(), "printed"), sent: map[string][]int{}}
	for _, queue := range []string{jmsQueue, pageQueue} {
		r.gateways[0].client.Put(t, queue, fmt.Sprintf(`{"lease_ms": %d, "max_deliveries": 100, "backoff": {"min_ms": 20, "max_ms": 200}}`, leaseTime.Milliseconds()))
	}
	apitest.Eventually(t, func() bool { return balancer.client.Do(t, "GET", "/readyz", nil).Status == 200 }, "the load balancer")

	classPath := os.Getenv("POSTERN_TEST_JMS_CLASSPATH")
	if classPath == "" {
		t.Fatal("POSTERN_TEST_JMS_CLASSPATH must lead to the JMS provider; scripts/faults sets it")
	}
	output, err := os.Create(o.printed)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = output.Close() }()
	cmd := exec.Command("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", classPath,
		"testdata/Listener.java", balancer.client.URL, filepath.Base(jmsQueue))
	cmd.Stdout, cmd.Stderr = output, output
	java, err := child.Start(cmd, syscall.SIGKILL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _ = java.Stop(syscall.SIGKILL); t.Failed() {
			t.Logf("the JMS listener printed:\n%s", o.jmsOutput())
		}
	})

	o.page = browsertest.Start(t).Open(t, balancer.client.URL+"/healthz")
	browsertest.Eval[bool](o.page, fmt.Sprintf(`
		var got = [], source = new EventSource("/v1/%s/stream?ack_mode=dups_ok");
		source.onmessage = (event) => got.push(JSON.parse(event.data).body);
		true`, pageQueue))
	apitest.Eventually(t, func() bool { return strings.Contains(o.jmsOutput(), "listening") }, "the JMS listener to start")
	return o
}

// send has one more message confirmed for each.
func (o *onlookers) send(w *workload) {
	for _, queue := range []string{jmsQueue, pageQueue} {
		d := w.newDraft()
		d.keyed = true
		d.add(queue, content{priority: 4, size: 20})
		if w.submit(d, queue+"/send", true, w.gateways[0]) != confirmed {
			o.t.Fatalf("no gateway confirmed a send to %s", queue)
		}
		o.sent[queue] = append(o.sent[queue], d.call.messages[0].key)
	}
}

// await waits until each has had all that was sent for it.
func (o *onlookers) await() {
	o.t.Helper()
	hasAll := func(queue string, got []string) bool {
		time.Sleep(probeEvery)
		return !slices.ContainsFunc(o.sent[queue], func(key int) bool {
			return !slices.ContainsFunc(got, func(body string) bool { return keyOf(body) == key })
		})
	}
	apitest.Eventually(o.t, func() bool { return hasAll(jmsQueue, strings.Split(o.jmsOutput(), "\n")) }, "the JMS listener to get all of %v", o.sent[jmsQueue])
	apitest.Eventually(o.t, func() bool {
		if browsertest.Eval[bool](o.page, `source.readyState === EventSource.CLOSED`) {
			o.t.Fatal("EventSource gave up")
		}
		return hasAll(pageQueue, browsertest.Eval[[]string](o.page, "got"))
	}, "EventSource to get all of %v", o.sent[pageQueue])
}

func (o *onlookers) jmsOutput() string {
	text, err := os.ReadFile(o.printed)
	if err != nil {
		o.t.Error(err)
	}
	return string(text)
}
