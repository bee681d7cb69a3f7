package pgstore

import (
	"testing"

	"pgregory.net/rapid"
)

func TestSpansBehaveAsASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s spans
		var set [50]bool
		place := rapid.Int64Range(0, 40)
		t.Repeat(map[string]func(*rapid.T){
			"union": func(t *rapid.T) {
				first := place.Draw(t, "first")
				last := first + rapid.Int64Range(0, 5).Draw(t, "width")
				s = s.union(spans{{first, last}})
				for p := first; p <= last; p++ {
					set[p] = true
				}
			},
			"after": func(t *rapid.T) {
				p := place.Draw(t, "place")
				s = s.after(p)
				clear(set[:p+1])
			},
			"": func(t *rapid.T) {
				for p, want := range set {
					if s.contains(int64(p)) != want {
						t.Fatalf("%v is wrong about %d", s, p)
					}
				}
			},
		})
	})
}
