package faults

import (
	"iter"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"
)

type span struct{ began, ended time.Time }

func (s span) overlaps(other span) bool {
	return !s.began.After(other.ended) && !other.began.After(s.ended)
}

func (s span) widened(margin time.Duration) span {
	return span{s.began.Add(-margin), s.ended.Add(margin)}
}

func (s span) length() time.Duration { return s.ended.Sub(s.began) }

// when lets whatever embeds a span go in a timeline.
func (s span) when() span { return s }

// timeline finds what was under way at some time, without reading all that came before.
type timeline[T any] struct {
	items  []T // by when they began
	spanOf func(T) span
	reach  []time.Time // the latest end among the items up to each
}

func newTimeline[T any](items []T, spanOf func(T) span) timeline[T] {
	t := timeline[T]{items: slices.Clone(items), spanOf: spanOf}
	slices.SortFunc(t.items, func(a, b T) int { return spanOf(a).began.Compare(spanOf(b).began) })
	var latest time.Time
	for _, item := range t.items {
		if ended := spanOf(item).ended; ended.After(latest) {
			latest = ended
		}
		t.reach = append(t.reach, latest)
	}
	return t
}

func (t timeline[T]) overlapping(s span) iter.Seq[T] {
	return func(yield func(T) bool) {
		begun := sort.Search(len(t.items), func(i int) bool { return t.spanOf(t.items[i]).began.After(s.ended) })
		for i := begun - 1; i >= 0 && !t.reach[i].Before(s.began); i-- {
			if t.spanOf(t.items[i]).overlaps(s) && !yield(t.items[i]) {
				return
			}
		}
	}
}

func (t timeline[T]) touches(s span) bool {
	for range t.overlapping(s) {
		return true
	}
	return false
}

func TestATimelineFindsWhatAFullSearchDoes(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 0))
	var spans []span
	for range 300 {
		began := float64(random.IntN(1000))
		spans = append(spans, span{second(began), second(began + pick(random, []float64{0, 1, 2, 3, 40}))})
	}
	line := newTimeline(spans[:200], span.when)
	for _, s := range spans[200:] {
		got, want := slices.Collect(line.overlapping(s)), those(spans[:200], s.overlaps)
		if len(got) != len(want) || len(those(got, s.overlaps)) != len(got) || line.touches(s) != (len(want) > 0) {
			t.Fatalf("for %v it found %v, want %v", s, got, want)
		}
	}
}
