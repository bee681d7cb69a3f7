package faults

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/postern/postern/internal/testkit/apitest"
)

const (
	pushConcurrency = 3
	pushTimeout     = leaseTime + time.Second
)

// The ways in which the service responds.
const (
	bySucceeding     = "succeed"
	bySucceedingLate = "succeed after the lease would have ended"
	byFailing        = "fail"
	byPushingBack    = "push back"
	byHangingUp      = "hang up"
)

// push is one call that a gateway made, from its arrival until the response was about to go.
type push struct {
	span
	lease     *lease
	webhookID string
	status    int // 0 if the service hung up
}

func (p *push) succeeded() bool { return p.status/100 == 2 }

// service is what the gateways call.
type service struct {
	*consumer
	guard  sync.Mutex
	leases map[string]*lease // by receipt, since a gateway repeats a call when a kept connection closes under it
}

// listenForPushes listens on this process's address on the way to the gateways,
// and starts them again with leave to call that address alone.
func (w *workload) listenForPushes() net.Listener {
	probe, err := net.Dial("tcp", w.gateways[0].Addr)
	if err != nil {
		w.t.Fatal(err)
	}
	host := netip.MustParseAddrPort(probe.LocalAddr().String()).Addr()
	_ = probe.Close()
	listener, err := net.Listen("tcp", netip.AddrPortFrom(host, 0).String())
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { _ = listener.Close() })
	for _, g := range w.gateways {
		g.Env = append(slices.Clip(g.Env), "POSTERN_PUSH_ALLOW="+netip.PrefixFrom(host, host.BitLen()).String())
	}
	w.launch()
	return listener
}

func (w *workload) startPush(listener net.Listener) {
	made := w.gateways[0].client.Put(w.t, pushed+"/push", map[string]any{
		"url": "http://" + listener.Addr().String(), "concurrency": pushConcurrency, "timeout_ms": pushTimeout.Milliseconds(),
	})
	verifier, err := standardwebhooks.NewWebhook(apitest.Decode[struct{ Secret string }](w.t, made.Body).Secret)
	if err != nil {
		w.t.Fatal(err)
	}
	w.pushResponses.set(map[string]int{bySucceeding: 200, bySucceedingLate: 1, byFailing: 10, byPushingBack: 2, byHangingUp: 2})
	// A call does not say which gateway made it.
	c := &service{consumer: w.newConsumer(w.gateways[0], sourceAt(pushed)), leases: map[string]*lease{}}
	server := &http.Server{Handler: http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		var m apitest.Message
		if verifier.Verify(body, request.Header) != nil || json.Unmarshal(body, &m) != nil {
			w.surprise("a push had the headers %v and the body %.300s", request.Header, body)
		}
		status := c.handle(m, request.Header.Get("webhook-id"))
		if status == 0 {
			panic(http.ErrAbortHandler)
		}
		response.WriteHeader(status)
	})}
	go func() { _ = server.Serve(listener) }()
	w.consumers.Go(func() {
		<-w.ctx.Done()
		_ = server.Shutdown(context.Background()) // which waits for the handlers
	})
	w.supply(pushed, 6, func(random *rand.Rand) content { return content{priority: random.IntN(9), size: 20} })
}

// handle records a call, and returns the status for it.
func (s *service) handle(m apitest.Message, webhookID string) int {
	p := &push{span: span{began: time.Now()}, webhookID: webhookID, status: http.StatusOK}
	s.guard.Lock()
	if s.leases[m.Receipt] == nil {
		s.leases[m.Receipt] = s.take(m).lease
	}
	p.lease = s.leases[m.Receipt]
	way, work := s.pushResponses.next(s.random), between(s.random, 10*time.Millisecond, 60*time.Millisecond)
	s.guard.Unlock()

	if s.finishing.Load() {
		way = bySucceeding
	}
	switch way {
	case bySucceedingLate:
		work = leaseTime + 200*time.Millisecond
	case byFailing:
		p.status = http.StatusInternalServerError
	case byPushingBack:
		p.status = http.StatusTooManyRequests
	case byHangingUp:
		p.status = 0
	}
	s.rest(work)
	s.pushResponses.done(way)

	s.mu.Lock()
	defer s.mu.Unlock()
	if p.ended = time.Now().Truncate(time.Microsecond); p.succeeded() {
		p.lease.ack = unknown
	} else {
		p.lease.nackedAt, p.lease.released = earliest(p.lease.nackedAt, p.ended), way == byPushingBack
	}
	s.history.pushes = append(s.history.pushes, p)
	return p.status
}

// slowCall is how long a send takes before it shows that a gateway or the database was held up.
const slowCall = 500 * time.Millisecond

// successAcksAPush excuses a repeat if the gateway may have been unable to write the ack before the lease ended.
func (c *checker) successAcksAPush(report report) {
	stalls := newTimeline(those(c.calls, func(call *call) bool { return call.application == nil && call.length() > slowCall }), (*call).when)
	for _, p := range c.pushes {
		d := p.lease.delivery()
		e := c.endOf(d)
		if !p.succeeded() {
			succeeded := func(l *lease) bool { return l.count == e.count && l.ack == unknown }
			if e.state == "acked" && e.count == p.lease.count && !slices.ContainsFunc(c.leasesOf(d), succeeded) {
				report("%v got no 2xx under %v, and was acked under it", d, p.lease)
			}
			continue
		}
		held := span{earliest(p.lease.from, p.began), p.ended.Add(leaseTime)}.widened(breakMargin)
		excusable := c.breaksAt.touches(held) || stalls.touches(held) || p.ended.Sub(p.lease.from) > pushTimeout-slowCall
		if !excusable {
			c.judged[judgedForAck]++
		}
		leases := c.leasesOf(d)
		switch {
		case e.state == "acked" && e.count == p.lease.count && leases[len(leases)-1] == p.lease:
		case excusable:
			c.excusedPushes++
		default:
			report("%v got a 2xx at %s under %v, with no fault near, and ended %q at count %d", d, clock(p.ended), p.lease, e.state, e.count)
		}
	}
}

func (c *checker) pushHasOneWebhookID(report report) {
	ids, keys := map[int]string{}, map[string]int{}
	for _, p := range c.pushes {
		if id, ok := ids[p.lease.key]; ok && id != p.webhookID {
			report("message %d was pushed as %q and as %q", p.lease.key, id, p.webhookID)
		}
		if key, ok := keys[p.webhookID]; ok && key != p.lease.key {
			report("messages %d and %d were both pushed as %q", key, p.lease.key, p.webhookID)
		}
		ids[p.lease.key], keys[p.webhookID] = p.webhookID, p.lease.key
	}
}

// pushKeepsItsConcurrency counts a call until its gateway may have hung up on it: at
// its timeout, or when its first lease ended, if that could not be extended.
func (c *checker) pushKeepsItsConcurrency(report report) {
	pushesAt := newTimeline(c.pushes, func(p *push) span { return span{p.began, earliest(p.ended, p.lease.until)} })
	for _, p := range c.pushes {
		calls := len(slices.Collect(pushesAt.overlapping(span{p.began, p.began})))
		if calls > 1 {
			c.judged[judgedForConcurrency]++
		}
		if calls > pushConcurrency {
			report("%d calls were under way at %s", calls, clock(p.began))
		}
	}
}
