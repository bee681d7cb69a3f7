package upkeep

import (
	"sync"
	"time"

	"github.com/postern/postern/pgstore/internal/db"
)

// rotaWorkers is more than one so that a step which is stuck holds up no other source.
const rotaWorkers = 2

// rota gives sources their turns at one kind of work. A source has one step running at
// most, and goes to the back of the queue if it needs another.
type rota struct {
	db   *db.DB
	task string // for the log
	step func(id int64) (more bool, err error)

	mu      sync.Mutex
	queue   []int64
	turns   map[int64]*turn // the sources that are queued or running
	workers int
}

type turn struct {
	running bool
	done    chan struct{}   // for those who have asked since the last step began; nil if nobody has
	waiting []chan struct{} // for those who asked before
}

func newRota(d *db.DB, task string, step func(int64) (bool, error)) *rota {
	return &rota{db: d, task: task, step: step, turns: map[int64]*turn{}}
}

// add asks for a source's work to be done. The channel is closed once a step that began
// after this call has found no more, or has failed.
func (r *rota) add(id int64) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.turns[id]
	if t == nil {
		t = &turn{}
		r.turns[id], r.queue = t, append(r.queue, id)
	}
	if t.done == nil {
		t.done = make(chan struct{})
	}
	if !t.running && r.workers < rotaWorkers {
		r.workers++
		r.db.Go(r.work)
	}
	return t.done
}

// latest returns what the last add for a source did, or nil if that work is done.
func (r *rota) latest(id int64) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch t := r.turns[id]; {
	case t == nil:
		return nil
	case t.done == nil:
		return t.waiting[len(t.waiting)-1]
	default:
		return t.done
	}
}

func (r *rota) work() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.queue) > 0 {
		id := r.queue[0]
		t := r.turns[id]
		if r.queue, t.running = r.queue[1:], true; t.done != nil {
			t.waiting, t.done = append(t.waiting, t.done), nil
		}
		r.mu.Unlock()
		more, err := r.step(id)
		if r.db.Report(r.task, err); err != nil {
			more = false
			r.db.Go(func() {
				if r.db.Pause(time.Second, nil) {
					r.add(id)
				}
			})
		}
		r.mu.Lock()

		if t.running = false; !more {
			for _, done := range t.waiting {
				close(done)
			}
			t.waiting = nil
		}
		if more || t.done != nil {
			r.queue = append(r.queue, id)
		} else {
			delete(r.turns, id)
		}
	}
	r.workers--
}
