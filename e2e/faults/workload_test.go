package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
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
	starved            atomic.Bool // some client has long waited for service, so the bulk flow rests
	gentle             atomic.Bool // the bulk flow rests, and no stream is hung up on, which can break a connection to the database
	senders, consumers sync.WaitGroup
	confirmed          atomic.Int64 // persistent messages
	turns              atomic.Int64 // that were ended by choice, on the exclusive source

	leisure            int // by which most small flows stretch their pauses, to leave the CPU to a large bulk flow
	applicationEndings rota
	pushResponses      rota
	moveKinds          rota

	mu      sync.Mutex
	history history
	waiting map[string]int          // by destination, confirmed messages that no consumer has seen
	reached map[*source][]time.Time // by gateway, when the newest message that it gave was sent
}

// newWorkload has no clients yet.
func newWorkload(r *rig, seed uint64) *workload {
	w := &workload{rig: r, seed: seed, history: history{gateways: len(r.gateways)}, waiting: map[string]int{}, reached: map[*source][]time.Time{}}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	r.t.Cleanup(w.stop)
	return w
}

// startWorkload sends about rate messages a second. Beyond the first 300 at most, all are the bulk flow's.
// Its calls have up to ten times batch messages, and the others' up to batch or 25.
func startWorkload(r *rig, seed uint64, rate, batch int) *workload {
	w := startReleasedClients(r, seed, rate, batch)
	w.startNewerClients()
	return w
}

// startReleasedClients starts those that need nothing beyond the latest release.
func startReleasedClients(r *rig, seed uint64, rate, batch int) *workload {
	w := newWorkload(r, seed)
	w.history.sources, w.leisure, w.retryAfter = sources, min(1+rate/4000, 4), connectionTimeout/20
	small := min(rate, 300) / w.leisure
	for _, s := range slices.Concat(sources, liveSources) {
		w.reached[s] = make([]time.Time, len(r.gateways))
	}
	target := w.listenForPushes()
	w.uploadFilters()
	r.gateways[0].client.Put(r.t, events, nil)
	w.create(func(s *source) bool { return !s.newer() })

	for _, s := range liveSources {
		l, random := &listener{source: s}, w.newRandom()
		w.history.listeners = append(w.history.listeners, l)
		w.consumers.Go(func() { w.listen(l, random) })
	}
	w.startPush(target)
	w.startApplications()
	w.startStaging()
	w.startBulk(max(100, rate-small), min(10*batch, 1000))
	const sendersEach = 3
	for _, g := range r.gateways {
		for _, s := range sources {
			if s.roaming() || s.path == bulk {
				continue
			}
			for range 1 + s.rivals {
				w.consumers.Go(w.newConsumer(g, s).run)
			}
		}
		for range sendersEach {
			random := w.newRandom()
			w.senders.Go(func() { w.keepSending(g, random, max(1, small/sendersEach/len(r.gateways)), min(batch, 25)) })
		}
	}
	return w
}

// startNewerClients starts the rest, once every gateway is of this version.
func (w *workload) startNewerClients() {
	w.create((*source).newer)
	for _, s := range sources {
		if s.watched() {
			w.watch(s)
		}
	}
	w.startRivals(20)
	w.startSDK(100 / w.leisure)
	w.startMoving()
}

func (w *workload) create(chosen func(*source) bool) {
	for _, s := range sources {
		if chosen(s) {
			w.gateways[0].client.Put(w.t, s.path, s.definition())
		}
	}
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
	for _, r := range []*rota{&w.applicationEndings, &w.pushResponses, &w.moveKinds} {
		apitest.Eventually(w.t, r.complete, "clients to do each of %v", r)
	}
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
		for _, s := range w.history.sources {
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
	logged := false
	defer w.starved.Store(false)
	defer w.senders.Go(probes.Wait)
	for sentAt := (time.Time{}); time.Since(began) < patience; w.rest(10 * time.Millisecond) {
		unserved := w.unserved(through, began)
		if len(unserved) == 0 {
			return true
		}
		w.starved.Store(time.Since(began) > serveWithin/4)
		if !logged && time.Since(began) > serveWithin*8/10 {
			logged = true
			w.t.Logf("%s still waiting for the service of %v", clock(time.Now()), unserved)
		}
		if time.Since(sentAt) > 300*time.Millisecond {
			sentAt = time.Now()
			for destination := range unserved {
				d, g := w.newDraft(), pick(random, through)
				d.add(destination, content{marked: true, endsInY: true, priority: 9, group: fmt.Sprint("probe-", random.Uint32()), size: 20})
				probes.Go(func() { w.submit(d, destination+"/send", false, g) })
			}
		}
	}
	return false
}

// unserved returns the paths of sources, by destination.
func (w *workload) unserved(through []*gateway, since time.Time) (destinations map[string][]string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	destinations = map[string][]string{}
	for s, reached := range w.reached {
		if !s.roaming() && !slices.ContainsFunc(through, func(g *gateway) bool { return reached[g.number].After(since) }) {
			destinations[s.destination] = append(destinations[s.destination], s.path)
		}
	}
	return destinations
}

// sight notes that a gateway has given out a message.
func (w *workload) sight(g *gateway, s *source, got apitest.Message) sighting {
	body := got.Text()
	if s.path == moved && got.Destination == moved {
		got.Destination = s.destination // where it was sent
	}
	seen := sighting{
		key: keyOf(body), id: parseID(got.ID), gateway: g.number,
		digest: digestOf(got.Destination, got.GroupID, got.Priority, string(got.Properties), body),
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	seen.at = time.Now()
	if m := w.history.message(seen.key); m != nil {
		if m.call.began.After(w.reached[s][g.number]) {
			w.reached[s][g.number] = m.call.began
		}
		if s.ackMode == "client" && !m.seen {
			if m.seen = true; m.id != 0 && !m.nonPersistent {
				w.waiting[m.destination]--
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
	case problem.Code == core.Malformed && strings.Contains(problem.Detail, "came too slowly"):
		return refused, core.Unavailable // the gateway was stopped, while it read the body, for longer than its read timeout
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
