package push_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func numbers(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

// The test answers a call only once all the slots are taken, so the service is at
// the limit throughout, and any call beyond it shows in the peak.
func TestConcurrencyIsReachedAndNeverPassed(t *testing.T) {
	t.Parallel()
	const concurrency, total = 7, 200
	a, b := twoGateways(t, nil)
	s := startService(t)
	s.subscribe(a.Client, queue, fmt.Sprintf(`, "concurrency": %d`, concurrency))
	b.SendText(t, queue, numbers(total)...)
	// Another consumer's lease takes no slot, whatever it calls itself.
	taken := a.Receive(t, queue, `{"max": 10, "consumer": "push", "lease_ms": 600000}`)

	random, seen := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
	var open []*call
	for left := total - len(taken); left > 0; left-- {
		for len(open) < min(concurrency, left) {
			open = append(open, s.next())
		}
		if left == total/2 {
			// Calls under way must still count against a push that is made anew.
			b.Delete(t, queue+"/push")
			old := s.secret
			if s.subscribe(b.Client, queue, fmt.Sprintf(`, "concurrency": %d`, concurrency)); s.secret == old {
				t.Error("the secret is the old one")
			}
		}
		i := random.IntN(len(open))
		seen[open[i].Text()] = true
		open[i].ok()
		open = append(open[:i], open[i+1:]...)
	}
	a.AwaitCounts(t, queue, core.Counts{Leased: int64(len(taken))})
	if peak := s.count(0); peak != concurrency || len(seen)+len(taken) != total {
		t.Errorf("the peak was %d, and %d messages came", peak, len(seen)+len(taken))
	}
}

func TestAGatewayThatDiesMidCallKeepsItsSlotsAndLosesNothing(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			const timeout = 4 * time.Second
			database, s := pgtest.Database(t), startService(t)
			victim := gatewaytest.Start(t, database, "--push-allow", "127.0.0.1/32")
			client := apitest.NewClient(t, victim.URL)
			client.Put(t, queue, `{"lease_ms": 100}`)
			s.subscribe(client, queue, fmt.Sprintf(`, "concurrency": 3, "timeout_ms": %d`, timeout.Milliseconds()))
			start := time.Now()
			client.SendText(t, queue, numbers(6)...)
			for range 3 {
				s.next()
			}
			victim.Signal(signal)

			// The leases end well before the calls' time does.
			survivor := apitest.Start(t, database, allowLoopback)
			for seen := map[string]bool{}; len(seen) < 6; {
				c := s.next()
				if waited := time.Since(start); waited < timeout {
					t.Fatalf("a fourth call came after %v, while three could still be running", waited)
				}
				seen[c.Text()] = true
				c.ok()
			}
			survivor.AwaitCounts(t, queue, core.Counts{})
		})
	}
}

func TestTheLeaseLastsAsLongAsTheCall(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, `{"lease_ms": 100}`)
	s := startService(t)
	s.subscribe(a.Client, queue, "")
	a.SendText(t, queue, "slow")
	c := s.expect("slow", 1)
	if stolen := b.Receive(t, queue, map[string]any{"wait_ms": time.Until(c.LeaseExpiresAt).Milliseconds() + 2000}); len(stolen) > 0 {
		t.Errorf("the lease ran out: %+v", stolen)
	}
	c.ok()
	a.AwaitCounts(t, queue, core.Counts{})
	s.expectNoMore()
}

func TestDrainingFinishesCallsAndHandsBackThoseThatDoNot(t *testing.T) {
	t.Parallel()
	database, s := pgtest.Database(t), startService(t)
	g := gatewaytest.Start(t, database, "--push-allow", "127.0.0.1/32")
	client := apitest.NewClient(t, g.URL)
	client.Put(t, queue, `{"lease_ms": 600000}`)
	client.Put(t, "queues/idle", nil)
	s.subscribe(client, queue, `, "concurrency": 2, "timeout_ms": 600000`)
	client.SendText(t, queue, "quick")
	quick := s.expect("quick", 1)
	client.SendText(t, queue, "stuck", "waiting")
	s.expect("stuck", 1)

	stream := client.Stream(t, "queues/idle/stream")
	g.Signal(syscall.SIGTERM)
	stream.Expect(t, "closing")
	quick.ok()
	if code := g.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	s.expectNoMore()

	next := apitest.Start(t, database, allowLoopback)
	for _, c := range []*call{s.next(), s.next()} {
		if c.Text() == "quick" || c.DeliveryCount != 1 {
			t.Errorf("got %s", c.body)
		}
		c.reply(http.StatusOK, "")
	}
	next.AwaitCounts(t, queue, core.Counts{})
}
