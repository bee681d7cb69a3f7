package batch

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// rig is a batcher whose batches run until the test lets them end.
type rig struct {
	*Batcher[int]
	started chan []int
	end     chan struct{}
}

func newRig(limits Limits) rig {
	r := rig{started: make(chan []int, 100), end: make(chan struct{})}
	r.Batcher = New(limits, func(calls []int) {
		r.started <- calls
		<-r.end
	})
	return r
}

// wantStarted checks which batches have started since it was last called.
func (r rig) wantStarted(t *testing.T, want ...[]int) {
	t.Helper()
	synctest.Wait()
	var got [][]int
	for len(r.started) > 0 {
		got = append(got, <-r.started)
	}
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Fatalf("%v started, want %v", got, want)
	}
}

func TestCallsThatArriveMeanwhileGoTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(Limits{Rows: 10, Bytes: 10, Running: 4})
		first := r.Add(1, 1, 0)
		r.wantStarted(t, []int{1})
		r.Add(2, 1, 0)
		last := r.Add(3, 1, 0)
		r.wantStarted(t)
		r.end <- struct{}{}
		<-first
		r.wantStarted(t, []int{2, 3})
		close(r.end)
		<-last
		if synctest.Wait(); !r.Idle() {
			t.Error("the batcher is not idle")
		}
	})
}

func TestWhatLetsASecondBatchStart(t *testing.T) {
	for name, more := range map[string]func(rig){
		"it is large enough":       func(r rig) { r.Add(2, 5, 0) },
		"it is full":               func(r rig) { r.Add(2, 1, 10); r.Add(3, 1, 1) },
		"the first has been stuck": func(r rig) { r.Add(2, 1, 0); time.Sleep(stuckAfter) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(Limits{Rows: 10, Bytes: 10, Running: 2, Overlap: 5})
				defer close(r.end)
				r.Add(1, 1, 0)
				r.wantStarted(t, []int{1})
				more(r)
				r.wantStarted(t, []int{2})

				// Nothing starts a third.
				r.Add(4, 10, 0)
				r.Add(5, 10, 0)
				time.Sleep(2 * stuckAfter)
				r.wantStarted(t)
			})
		})
	}
}

func TestABatchThatExpectsCallsWaitsForThemButNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(Limits{Rows: 10, Bytes: 10, Running: 4, Overlap: 5})
		close(r.end)
		hasTwo := func(calls []int) bool { return slices.Contains(calls, 2) }
		r.Expect(time.Second, hasTwo)
		r.Add(1, 1, 0)
		r.wantStarted(t)
		r.Add(2, 1, 0)
		r.wantStarted(t, []int{1, 2})
		r.Add(3, 1, 0)
		r.wantStarted(t, []int{3})

		r.Expect(time.Second, hasTwo)
		r.Add(4, 5, 0)
		r.wantStarted(t, []int{4})

		r.Expect(time.Second, hasTwo)
		began := time.Now()
		if <-r.Add(5, 1, 0); time.Since(began) != time.Second {
			t.Errorf("it ran after %v", time.Since(began))
		}
	})
}
