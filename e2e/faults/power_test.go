package faults

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/e2e/internal/hosttest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// loneServer is a rig with one server, on a disk whose power can be cut. A standby would hide a missing flush.
type loneServer struct {
	*rig
	disk   *hosttest.Disk
	server *pgtest.Cluster
}

// newLoneServer runs gateways from a binary, or from this checkout's if that is empty.
func newLoneServer(t *testing.T, gateways int, binary string) *loneServer {
	r := &loneServer{rig: &rig{t: t}, disk: hosttest.NewDisk(t)}
	r.server = pgtest.NewClusterIn(t, r.disk.Dir, map[string]string{
		// What no commit flushes stays unflushed for as long as PostgreSQL allows.
		"wal_writer_delay":       "10s",
		"wal_writer_flush_after": "1GB",
		// A flush takes as long as a spinning disk's, so there are always commits that wait for one.
		"commit_delay":    "5000",
		"commit_siblings": "0",
		// Some cuts fall within a checkpoint.
		"checkpoint_timeout": "30s",
		"max_wal_size":       "256MB",
	})
	url := r.server.URL()
	r.databaseURL = func() string { return url }
	for range gateways {
		host := newProxy(t, r.server.Port(), &r.breaks)
		g := r.addGateway(gatewaytest.New(t, fmt.Sprintf("postgres://postgres@%s/postgres?sslmode=disable", host.addr)))
		g.Binary, g.hosts[0] = binary, host
	}
	r.launch()
	return r
}

// losePower kills the server, which flushes nothing more, and starts it on what its disk has kept.
func (r *loneServer) losePower(h *history, meanwhile func()) {
	began := time.Now()
	r.server.Crash(r.t)
	h.crashes = append(h.crashes, span{began, time.Now()})
	r.disk.LosePower()
	meanwhile()
	r.server.Start(r.t)
}

func (r *loneServer) faults() []fault {
	return []fault{
		{"power loss", 3, func(in *injector, _ *gateway) {
			in.rest(between(in.random, 0, time.Second))
			r.losePower(&in.history, func() {})
		}},
		{"power loss, of the gateways too", 1, func(in *injector, _ *gateway) {
			r.losePower(&in.history, func() {
				for _, g := range r.gateways {
					g.Kill()
				}
			})
			r.launch()
		}},
	}
}

func TestPowerLoss(t *testing.T) {
	asRoot(t, func() {
		r := newLoneServer(t, 3, "")
		startFullWorkload(r.rig).run(plan{deck: r.faults(), faults: *wantFaults, messages: *wantMessages})
	})
}

func TestPowerLossDropsWhatWasNotFlushed(t *testing.T) {
	asRoot(t, func() {
		disk := hosttest.NewDisk(t)
		path := filepath.Join(disk.Dir, "log")
		file, err := os.Create(path)
		must(t, err)
		_, err = file.WriteString("flushed")
		must(t, err)
		must(t, file.Sync())
		_, err = file.WriteAt([]byte("written over it, and past its end"), 0)
		must(t, err)
		must(t, file.Close())

		disk.LosePower()
		if text, err := os.ReadFile(path); string(text) != "flushed" {
			t.Errorf("the disk kept %q (%v)", text, err)
		}
	})
}

// The rules that a missing flush breaks.
const lost, undone = "nothing is lost", "an ack is final"

// In a busy database the next flush soon covers for a missing one. Here nothing comes between a confirmation and the cut.
func TestPowerLossRightAfterAConfirmation(t *testing.T) {
	asRoot(t, func() {
		send := func(c *consumer) { c.sendOne(content{}) }
		sendUnflushed := func(c *consumer) { c.sendOne(content{nonPersistent: true}).nonPersistent = false } // and hold it to the promise
		ack := func(c *consumer) { c.ack(c.gateway, c.takeFlushed()) }
		transact := func(c *consumer) {
			d, h := c.newDraft(), c.takeFlushed()
			d.receipts, d.call.acks = receiptsOf(h), []*lease{h[0].lease}
			d.add(plain, content{})
			c.submit(d, "transactions", false, c.gateway)
		}
		hasty := buildThatConfirmsBeforeTheFlush(t)
		for _, test := range []struct {
			name, binary string
			confirm      func(*consumer)
			breaks       string
		}{
			{"a send", "", send, ""},
			{"an ack", "", ack, ""},
			{"a transaction", "", transact, ""},
			{"a non_persistent send is caught", "", sendUnflushed, lost},
			{"a hasty build's send is caught", hasty, send, lost},
			{"a hasty build's ack is caught", hasty, ack, undone},
			{"a hasty build's transaction is caught", hasty, transact, undone},
		} {
			t.Run(test.name, func(t *testing.T) {
				found := cutRightAfter(newLoneServer(t, 1, test.binary), test.confirm)
				if t.Logf("violations: %q", found); (test.breaks == "" && len(found) > 0) || (test.breaks != "" && len(found[test.breaks]) == 0) {
					t.Errorf("want the violations to be of %q", test.breaks)
				}
			})
		}
	})
}

func TestPowerLossCatchesAHastyBuildUnderLoad(t *testing.T) {
	asRoot(t, func() {
		r := newLoneServer(t, 3, buildThatConfirmsBeforeTheFlush(t))
		w := startFullWorkload(r.rig)
		w.inject(plan{deck: r.faults()})
		found := newChecker(w.finish()).check()
		if t.Logf("%d violations of %q and %d of %q", len(found[lost]), lost, len(found[undone]), undone); len(found[lost]) == 0 || len(found[undone]) == 0 {
			t.Error("want some of each")
		}
	})
}

// cutRightAfter returns the violations in a run that is one call, a power loss, and taking what is left.
func cutRightAfter(r *loneServer, confirm func(*consumer)) map[string][]string {
	w, g := newWorkload(r.rig, *seed), r.gateways[0]
	s := &source{path: plain, destination: plain, ackMode: "client"}
	w.history.sources, w.reached[s] = []*source{s}, make([]time.Time, 1)
	c := &consumer{workload: w, gateway: g, source: s}
	g.client.Put(r.t, plain, fmt.Sprintf(`{"lease_ms": %d}`, leaseTime.Milliseconds()))
	c.checkpoint()

	confirm(c)
	r.losePower(&w.history, g.Kill)
	g.Restart()
	for counts := g.client.Counts(r.t, plain); counts.Ready+counts.Scheduled+counts.Leased > 0; counts = g.client.Counts(r.t, plain) {
		for _, m := range g.client.Receive(r.t, plain, `{"wait_ms": 200}`) {
			c.ack(g, []held{c.take(m)})
		}
	}
	w.stop()
	w.history.readEnds(r.rig)
	return newChecker(&w.history).check()
}

func (c *consumer) sendOne(content content) *message {
	d := c.newDraft()
	d.add(c.source.path, content)
	if c.submit(d, c.source.path+"/send", false, c.gateway) != confirmed {
		c.t.Fatal("a send was not confirmed")
	}
	return d.call.messages[0]
}

// takeFlushed returns a new message whose send and lease are on disk, whatever the build.
func (c *consumer) takeFlushed() []held {
	c.sendOne(content{})
	h := c.take(c.gateway.client.Take(c.t, c.source.path))
	c.checkpoint()
	return []held{h}
}

func (c *consumer) checkpoint() {
	_, err := pgtest.Connect(c.t, c.databaseURL()).Exec(c.t.Context(), `CHECKPOINT`)
	must(c.t, err)
}

// buildThatConfirmsBeforeTheFlush compiles the gateway with one condition changed, since it has no such setting.
func buildThatConfirmsBeforeTheFlush(t *testing.T) (binary string) {
	const right, wrong = `CASE WHEN NOT p_flush THEN 'off'`, `CASE WHEN true THEN 'off'`
	root, dir := gatewaytest.RepositoryRoot(t), t.TempDir()
	original, changed := filepath.Join(root, "internal", "functions", "journal.sql"), filepath.Join(dir, "journal.sql")
	text, err := os.ReadFile(original)
	must(t, err)
	if strings.Count(string(text), right) != 1 {
		t.Fatalf("%s no longer decides on the flush with %s", original, right)
	}
	must(t, os.WriteFile(changed, []byte(strings.Replace(string(text), right, wrong, 1)), 0o644))
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{original: changed}})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o644))

	binary = filepath.Join(dir, "postern")
	build := exec.Command("go", "build", "-C", root, "-overlay", filepath.Join(dir, "overlay.json"), "-o", binary, "./cmd/postern")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return binary
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
