package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestLiveStreamStartsAtNowAndIgnoresPriority(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "topics/t", nil)
	early := b.Stream(t, "topics/t/stream")
	a.SendText(t, "topics/t", "before")
	late := b.Stream(t, "topics/t/stream")
	a.Send(t, "topics/t", `{"body":"delayed","delay_ms":200,"group_id":"g"}`, `{"body":"expires unseen","delay_ms":100,"ttl_ms":50}`,
		`{"body":"low","priority":0}`, `{"body":"high","priority":9}`)
	wantBodiesInOrder(t, early.Messages(t, 1), "before")
	for _, stream := range []*apitest.Stream{early, late} {
		// A slow reader may find the delayed message due at its first look.
		got := apitest.Texts(stream.Messages(t, 3))
		if !slices.Equal(got, []string{"low", "high", "delayed"}) && !slices.Equal(got, []string{"delayed", "low", "high"}) {
			t.Fatalf("got %q", got)
		}
	}
}

func TestLiveStreamResumesAnywhereFromEveryEvent(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "topics/t", nil)
	stream := a.Stream(t, "topics/t/stream")
	ids := []string{stream.LastID}
	bodies := []string{"1", "2", "3", "4", "5"}
	a.SendText(t, "topics/t", bodies[:3]...)
	b.SendText(t, "topics/t", bodies[3:]...)
	for range bodies {
		stream.Message(t)
		ids = append(ids, stream.LastID)
	}
	a.SendText(t, "topics/t", "end")
	for i, id := range ids {
		resumed := b.Stream(t, "topics/t/stream?last_event_id=ignored", "Last-Event-ID", id)
		if resumed.LastID != id {
			t.Fatalf("ready moved the id from %s to %s", id, resumed.LastID)
		}
		wantBodiesInOrder(t, resumed.Messages(t, len(bodies)-i+1), append(slices.Clone(bodies[i:]), "end")...)
	}
}

func TestLiveStreamSaysGapForAnIDThatItCannotPlace(t *testing.T) {
	t.Parallel()
	a, _, _ := startTwins(t)
	elsewhere := apitest.Start(t, pgtest.Database(t))
	a.Put(t, "topics/t", nil)
	elsewhere.Put(t, "topics/t", nil)
	elsewhere.SendText(t, "topics/t", "other")
	a.SendText(t, "topics/t", "old")
	for _, id := range []string{"nonsense", elsewhere.Stream(t, "topics/t/stream").LastID} {
		stream := a.Stream(t, "topics/t/stream", "Last-Event-ID", id)
		stream.Expect(t, "gap")
		a.SendText(t, "topics/t", "new")
		wantBodiesInOrder(t, stream.Messages(t, 1), "new")
	}
}

func TestASendThatCommitsLateStillArrives(t *testing.T) {
	t.Parallel()
	a, b, url := startTwins(t)
	a.Put(t, "topics/t", nil)
	for _, name := range []string{"plain", "choosy"} {
		a.Put(t, "topics/t/subscriptions/"+name, nil)
	}
	consumers := []*apitest.Stream{
		a.Stream(t, "topics/t/stream"),
		a.Stream(t, "topics/t/subscriptions/plain/stream?ack_mode=at_most_once"),
		a.Stream(t, "topics/t/subscriptions/choosy/stream?ack_mode=at_most_once&selector=JMSPriority%3D4"),
	}
	late := beginWith(t, url, `SELECT postern.send('topics/t', '{"body": "late"}', notify => false)`)
	for _, body := range []string{"overtakes", "and again"} {
		b.SendText(t, "topics/t", body)
		for _, stream := range consumers {
			wantBodiesInOrder(t, stream.Messages(t, 1), body)
		}
	}
	beforeCommit := consumers[0].LastID
	endTransaction(t, late, true)
	consumers = append(consumers, b.Stream(t, "topics/t/stream", "Last-Event-ID", beforeCommit))
	for _, stream := range consumers {
		wantBodiesInOrder(t, stream.Messages(t, 1), "late")
	}
}

func TestLiveStreamMissesAndRepeatsNothingWhileHoppingUnderLoad(t *testing.T) {
	t.Parallel()
	const senders, each = 6, 150
	a, b, _ := startTwins(t)
	gateways := []*apitest.Gateway{a, b}
	a.Put(t, "topics/t", nil)
	stream := a.Stream(t, "topics/t/stream")
	var sending sync.WaitGroup
	defer sending.Wait()
	for sender := range senders {
		sending.Go(func() {
			for n := range each {
				r, err := gateways[sender%2].Try(t.Context(), http.MethodPost, "topics/t/messages?type="+strconv.Itoa(sender), strconv.Itoa(n))
				if err != nil || r.Status != http.StatusCreated {
					t.Errorf("send: %v %v", r, err)
					return
				}
			}
		})
	}
	next := map[string]int{}
	for n := range senders * each {
		m := stream.Message(t)
		if m.Text() != fmt.Sprint(next[m.Type]) {
			t.Fatalf("from sender %s got %s, want %d", m.Type, m.Text(), next[m.Type])
		}
		if next[m.Type]++; n%23 == 0 {
			stream.Close()
			stream = gateways[n%2].Stream(t, "topics/t/stream", "Last-Event-ID", stream.LastID)
		}
	}
}
