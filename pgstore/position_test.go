package pgstore

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/postern/postern/internal/core"
)

func drawView(t *rapid.T) view {
	v := view{newest: rapid.Uint64Range(2, 30).Draw(t, "newest"), newestAt: rapid.Int64Range(0, 1<<52).Draw(t, "at")}
	v.open = append(v.open, rapid.SliceOfDistinct(rapid.Uint64Range(1, v.newest-1), rapid.ID).Draw(t, "open")...)
	slices.Sort(v.open)
	return v
}

func TestPositionSurvivesBeingAnEventID(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := Position{lineage: rapid.Int64().Draw(t, "lineage"), seen: drawView(t), excused: rapid.Uint64Range(0, 99).Draw(t, "excused")}
		p.topic = rapid.Int64Range(0, 1<<40).Draw(t, "topic")
		if p.after = core.MessageID(rapid.Int64Range(0, 3).Draw(t, "after")); p.after != 0 {
			p.next = drawView(t)
		}
		id := p.String()
		if got, ok := ParsePosition(id); !ok || !reflect.DeepEqual(got, p) {
			t.Fatalf("%+v came back as %+v, %v", p, got, ok)
		}
		if _, ok := ParsePosition(id[:rapid.IntRange(0, len(id)-1).Draw(t, "cut")]); ok {
			t.Fatal("a cut-off id was accepted")
		}
	})
}

func TestJoinedViewSeesWhatEitherDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := drawView(t), drawView(t)
		for tx := range uint64(32) {
			if a.join(b).sees(tx) != (a.sees(tx) || b.sees(tx)) {
				t.Fatalf("%+v joined with %+v is wrong about %d", a, b, tx)
			}
		}
	})
}
