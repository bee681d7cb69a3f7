package pgstore

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
)

func TestCallsThatArriveMeanwhileGoTogetherAndFailAlone(t *testing.T) {
	started, finish := make(chan struct{}), make(chan struct{})
	var mu sync.Mutex
	var sizes []int
	b := batcher[string]{run: func(calls []string) error {
		mu.Lock()
		sizes = append(sizes, len(calls))
		mu.Unlock()
		if calls[0] == "first" {
			close(started)
			<-finish
		}
		if slices.Contains(calls, "bad") {
			return errors.New("spoiled")
		}
		return nil
	}}
	var callers sync.WaitGroup
	for _, call := range []string{"first", "good", "bad", "good"} {
		callers.Go(func() {
			if err := b.do(call, 1, 0); (err != nil) != (call == "bad") {
				t.Errorf("%s got %v", call, err)
			}
		})
		<-started
	}
	for joined := false; !joined; runtime.Gosched() {
		b.mu.Lock()
		joined = len(b.waiting) == 1 && len(b.waiting[0].calls) == 3
		b.mu.Unlock()
	}
	close(finish)
	if callers.Wait(); !slices.Equal(sizes, []int{1, 3, 1, 1, 1}) {
		t.Fatalf("the batches had %v calls", sizes)
	}
}
