package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

const (
	leaseTime     = 2 * time.Second
	maxDeliveries = 6
	selector      = "marked = true"

	plain   = "queues/plain"
	grouped = "queues/grouped"
	capped  = "queues/capped"
	once    = "queues/once"
	jobs    = "queues/jobs"
	results = "queues/results"
	lone    = "queues/lone"
	shared  = "queues/shared"
	ledger  = "queues/ledger"
	steps   = "queues/steps"
	merged  = "queues/merged"
	events  = "topics/events"
)

var (
	sources = []*source{
		{path: plain, destination: plain, ackMode: "client", rivals: 3},
		{path: grouped, destination: grouped, ackMode: "client"},
		{path: capped, destination: capped, ackMode: "client", settings: `, "max_in_flight": 200`},
		{path: once, destination: once, ackMode: "at_most_once"},
		{path: jobs, destination: jobs, ackMode: "client", transacted: true},
		{path: results, destination: results, ackMode: "client"},
		{path: lone, destination: lone, ackMode: "client", watchers: 1},
		{path: shared, destination: shared, ackMode: "client", watchers: 3},
		{path: ledger, destination: ledger, ackMode: "client", exclusive: true, settings: `, "exclusive": true`},
		{path: steps, destination: steps, ackMode: "client", followed: true},
		{path: merged, destination: merged, ackMode: "client", sdk: true},
		{path: events + "/subscriptions/all", destination: events, ackMode: "client"},
		{path: events + "/subscriptions/marked", destination: events, ackMode: "dups_ok", selective: true, settings: `, "selector": "` + selector + `"`},
	}
	liveSources = []*source{
		{path: events, destination: events},
		{path: events, destination: events},
		{path: events, destination: events, selective: true},
	}
)

// workload is the clients. Every gateway has senders, and a consumer of every
// source, so messages pass both within a gateway and between two. The roaming
// sources have clients of their own, which move from one gateway to the next.
type workload struct {
	*rig
	seed    uint64
	streams atomic.Uint64 // of random numbers
	// retryAfter is how long an unconfirmed heartbeat waits before the next gateway is tried too.
	retryAfter time.Duration

	ctx                context.Context // ends the clients
	cancel             context.CancelFunc
	finishing          atomic.Bool
	senders, consumers sync.WaitGroup
	confirmed          atomic.Int64 // persistent messages
	turns              atomic.Int64 // that were ended by choice, on the exclusive source

	mu      sync.Mutex
	history history
	waiting int                     // confirmed messages that no consumer has seen
	seen    map[int]bool            // by key
	reached map[*source][]time.Time // by gateway, when the newest message that it gave was sent
}

// newWorkload has no clients yet.
func newWorkload(r *rig, seed uint64) *workload {
	w := &workload{rig: r, seed: seed, history: history{gateways: len(r.gateways)}, seen: map[int]bool{}, reached: map[*source][]time.Time{}}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	r.t.Cleanup(w.stop)
	return w
}

// startWorkload sends up to rate messages a second, in calls of up to batch.
func startWorkload(r *rig, seed uint64, rate, batch int) *workload {
	w := newWorkload(r, seed)
	w.history.sources, w.retryAfter = sources, connectionTimeout/20
	for _, s := range slices.Concat(sources, liveSources) {
		w.reached[s] = make([]time.Time, len(r.gateways))
	}
	r.gateways[0].client.Put(r.t, events, nil)
	for _, s := range sources {
		r.gateways[0].client.Put(r.t, s.path, fmt.Sprintf(
			`{"lease_ms": %d, "max_deliveries": %d, "backoff": {"min_ms": 20, "max_ms": 200}%s}`, s.leaseTime().Milliseconds(), maxDeliveries, s.settings))
	}

	for _, s := range liveSources {
		l, random := &listener{source: s}, w.newRandom()
		w.history.listeners = append(w.history.listeners, l)
		w.consumers.Go(func() { w.listen(l, random) })
	}
	for _, s := range sources {
		if s.watched() {
			w.watch(s)
		}
	}
	w.startRivals(max(20, rate/40))
	w.startSDK(max(100, rate/5))
	const sendersEach = 3
	for _, g := range r.gateways {
		for _, s := range slices.DeleteFunc(slices.Clone(sources), (*source).roaming) {
			for range 1 + s.rivals {
				c := &consumer{workload: w, gateway: g, source: s, random: w.newRandom()}
				w.consumers.Go(c.run)
			}
		}
		for range sendersEach {
			random := w.newRandom()
			w.senders.Go(func() { w.keepSending(g, random, rate/sendersEach/len(r.gateways), batch) })
		}
	}
	return w
}

func (w *workload) newRandom() *rand.Rand { return rand.New(rand.NewPCG(w.seed, w.streams.Add(1))) }

func (w *workload) stop() {
	w.cancel()
	w.senders.Wait()
	w.consumers.Wait()
}

// finish lets the consumers take all that is left, and returns the history.
func (w *workload) finish() *history {
	apitest.Eventually(w.t, func() bool { return w.turns.Load() >= endings }, "a turn on the exclusive source to end in each way")
	w.finishing.Store(true)
	w.senders.Wait()
	w.drain()
	// A listener that has this has had its chance at everything before it.
	w.awaitService(w.gateways, apitest.Patience)
	w.drain()
	w.stop()
	w.history.breaks = w.breaks.all()
	w.history.readEnds(w.rig)
	return &w.history
}

// drain gives up quietly once nothing moves, since the checker says what is left.
func (w *workload) drain() {
	least, movedAt := int64(-1), time.Now()
	for least != 0 && time.Since(movedAt) < apitest.Patience/2 {
		var left int64
		for _, s := range sources { // jobs comes before what its transactions send to
			counts := w.gateways[0].client.Counts(w.t, s.path)
			left += counts.Ready + counts.Scheduled + counts.Leased
		}
		if least < 0 || left < least {
			least, movedAt = left, time.Now()
		}
		w.rest(50 * time.Millisecond)
	}
}

// awaitService sends to every destination through some gateways, until those have
// given a new message to a client of every source and to every listener.
func (w *workload) awaitService(through []*gateway, patience time.Duration) (served bool) {
	began, random := time.Now(), w.newRandom()
	var probes sync.WaitGroup
	defer w.senders.Go(probes.Wait)
	for sentAt := (time.Time{}); time.Since(began) < patience; w.rest(10 * time.Millisecond) {
		unserved := w.unserved(through, began)
		if len(unserved) == 0 {
			return true
		}
		if time.Since(sentAt) > 300*time.Millisecond {
			sentAt = time.Now()
			for destination := range unserved {
				d, g := w.newDraft(), pick(random, through)
				d.add(destination, content{marked: true, priority: 9, group: fmt.Sprint("probe-", random.Uint32()), size: 20})
				probes.Go(func() { w.submit(d, destination+"/send", false, g) })
			}
		}
	}
	return false
}

func (w *workload) unserved(through []*gateway, since time.Time) (destinations map[string]bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	destinations = map[string]bool{}
	for s, reached := range w.reached {
		if !s.roaming() && !slices.ContainsFunc(through, func(g *gateway) bool { return reached[g.number].After(since) }) {
			destinations[s.destination] = true
		}
	}
	return destinations
}

// sight notes that a gateway has given out a message.
func (w *workload) sight(g *gateway, s *source, got apitest.Message) sighting {
	body := got.Text()
	seen := sighting{
		key: keyOf(body), id: got.ID, gateway: g.number,
		digest: digestOf(got.Destination, got.GroupID, got.Priority, string(got.Properties), body),
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	seen.at = time.Now()
	if m := w.history.message(seen.key); m != nil {
		if m.call.began.After(w.reached[s][g.number]) {
			w.reached[s][g.number] = m.call.began
		}
		if s.ackMode == "client" && !w.seen[m.key] {
			if w.seen[m.key] = true; m.id != "" && !m.nonPersistent {
				w.waiting--
			}
		}
	}
	return seen
}

func (w *workload) surprise(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history.surprises = append(w.history.surprises, clock(time.Now())+" "+fmt.Sprintf(format, args...))
}

func (w *workload) post(g *gateway, path string, body, answer any, expected []core.Code, headers ...string) (outcome, core.Code) {
	return w.request(w.ctx, g, http.MethodPost, path, body, answer, expected, headers...)
}

// request makes one request, and decodes a success into answer, if there is one. A refusal
// with any code but unavailable and the expected ones is a surprise.
func (w *workload) request(ctx context.Context, g *gateway, method, path string, body, answer any, expected []core.Code, headers ...string) (outcome, core.Code) {
	response, err := g.client.Try(ctx, method, path, body, headers...)
	if err != nil {
		return unknown, ""
	}
	var problem apitest.Problem
	switch {
	case response.Status/100 == 2 && (answer == nil || json.Unmarshal(response.Body, answer) == nil):
		return confirmed, ""
	case json.Unmarshal(response.Body, &problem) != nil:
	case problem.Code == core.OutcomeUnknown:
		return unknown, problem.Code
	case problem.Code == core.Unavailable || slices.Contains(expected, problem.Code):
		return refused, problem.Code
	}
	w.surprise("%s", response)
	return unknown, problem.Code
}

// persist repeats a call that is safe to repeat, through one gateway after another,
// until it is confirmed or is refused for a reason that will not pass.
func (w *workload) persist(g *gateway, try func(*gateway) (outcome, core.Code)) (known outcome) {
	for range 100 {
		outcome, code := try(g)
		known = max(known, outcome)
		if outcome == confirmed || (outcome == refused && code != core.Unavailable && code != core.Conflict) || !w.rest(100*time.Millisecond) {
			break
		}
		g = w.after(g)
	}
	return known
}

func (w *workload) after(g *gateway) *gateway { return w.gateways[(g.number+1)%len(w.gateways)] }

// rest reports whether the clients are to go on.
func (w *workload) rest(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-w.ctx.Done():
	}
	return w.ctx.Err() == nil
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func between(random *rand.Rand, low, high time.Duration) time.Duration {
	return low + time.Duration(random.Int64N(int64(high-low)))
}
