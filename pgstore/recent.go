package pgstore

import (
	"sync"

	"github.com/postern/postern/internal/core"
)

const recentBytes = 8 << 20 // for each of the two generations

// recentMessages holds what this gateway has stored since the poll before last, so
// that handing it out needs no read. A stored message never changes.
type recentMessages struct {
	mu         sync.Mutex
	young, old map[core.MessageID]*core.Message
	bytes      int // of young
}

func (r *recentMessages) add(messages []*core.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range messages {
		if r.young == nil || r.bytes > recentBytes {
			r.turn()
		}
		r.young[m.ID] = m
		r.bytes += m.Footprint()
	}
}

func (r *recentMessages) turn() {
	r.young, r.old, r.bytes = make(map[core.MessageID]*core.Message, len(r.young)), r.young, 0
}

func (r *recentMessages) age() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.turn()
}

// clear is for when the database may have lost messages, and given their ids to others.
func (r *recentMessages) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.young, r.old = nil, nil
}

// get returns copies, with nil for the messages that it does not hold.
func (r *recentMessages) get(ids []int64) (messages []*core.Message, complete bool) {
	messages, complete = make([]*core.Message, len(ids)), true
	var copies []core.Message
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, id := range ids {
		m := r.young[core.MessageID(id)]
		if m == nil {
			m = r.old[core.MessageID(id)]
		}
		if m != nil {
			if copies == nil {
				copies = make([]core.Message, 0, len(ids)-i)
			}
			copies = append(copies, *m)
			messages[i] = &copies[len(copies)-1]
		}
		complete = complete && m != nil
	}
	return messages, complete
}
