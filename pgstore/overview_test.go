package pgstore

import (
	"context"
	"errors"
	"testing"

	"github.com/postern/postern/internal/core"
)

func TestOverviewsThatWaitShareOneCount(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.send(r.source("queues/q", core.Settings{}).Path, 1, nil, nil)
	gone, hangUp := context.WithCancel(t.Context())
	hangUp()

	r.Monitor.counting.Lock() // as during another caller's count
	if _, err := r.Monitor.Overview(gone, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("a caller who has hung up got %v", err)
	}
	joined := r.Monitor.nextCount.DoChan(visibilityKey(nil), func() (any, error) { return occupied{}, nil })
	r.send("queues/q", 1, nil, nil)
	r.Monitor.counting.Unlock()
	if got := <-joined; got.Err != nil || len(got.Val.(occupied).sources) != 1 || got.Val.(occupied).sources[0].Counts.Ready != 2 {
		t.Errorf("the next caller got %+v, and not the count that was waiting", got)
	}

	keys := map[string]bool{}
	for _, only := range []*core.Visibility{nil, {}, {Owner: "a"}, {Paths: []string{"a"}}, {Prefixes: []string{"a"}}, {Paths: []string{"a b"}}, {Paths: []string{"a", "b"}}} {
		if keys[visibilityKey(only)] {
			t.Errorf("%+v would share a count with a caller who sees other sources", only)
		}
		keys[visibilityKey(only)] = true
	}
}
