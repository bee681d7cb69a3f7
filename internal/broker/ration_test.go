package broker

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/internal/core"
)

func TestOnlyTricklingGroupsWaitAndOnlyWhileSendsGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rations rationer
		sends, none := []*call{{send: &core.Transaction{}}}, []*call{{}}
		// looks counts how many of ten such groups may look in the next batch.
		looks := func(calls []*call, g *group) (n int) {
			r := rations.next(calls)
			for range 10 {
				if r.take(g) {
					n++
				}
			}
			return n
		}
		trickling := &group{served: 1, servedAt: time.Now()}
		for _, step := range []struct {
			name  string
			calls []*call
			group *group
			want  int
		}{
			{"before any send", none, trickling, 10},
			{"beside sends", sends, trickling, tricklingLooks},
			{"just after sends", none, trickling, tricklingLooks},
			{"once sends have paused", none, trickling, 10},
			{"never served", sends, &group{}, 10},
			{"well served", sends, &group{served: plenty, servedAt: time.Now()}, 10},
			{"behind", sends, &group{served: 1, servedAt: time.Now(), behind: true}, 10},
		} {
			if got := looks(step.calls, step.group); got != step.want {
				t.Errorf("%s: %d groups may look, want %d", step.name, got, step.want)
			}
		}
		time.Sleep(trickleFor)
		if got := looks(sends, trickling); got != 10 {
			t.Errorf("after waiting for %v, only %d groups may look", trickleFor, got)
		}
	})
}
