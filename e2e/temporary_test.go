package e2e

import (
	"net/http"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func createTemporaryPath(t *testing.T, g *apitest.Gateway, kind string, settings any) (path string, idleMillis int) {
	t.Helper()
	created := apitest.Decode[struct {
		Path       string
		IdleMillis int `json:"idle_timeout_ms"`
	}](t, g.Post(t, kind, settings).Want(t, http.StatusCreated).Body)
	return created.Path, created.IdleMillis
}

func TestSendToATemporaryDestinationThatHasGoneIsDropped(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	for _, kind := range []string{"queues", "topics"} {
		path, idle := createTemporaryPath(t, a, kind, nil)
		if other, _ := createTemporaryPath(t, a, kind, nil); idle != 60_000 || other == path {
			t.Errorf("got %s and %s, with idle_timeout_ms %d", path, other, idle)
		}
		stream := a.Stream(t, path+"/stream")
		if sent := b.SendText(t, path, "here")[0]; sent.Dropped || stream.Message(t).ID != sent.ID {
			t.Errorf("%s did not get %+v", path, sent)
		}
		a.Delete(t, path)
		for _, message := range []string{`{}`, `{"dedup_id": "d"}`} {
			if sent := b.Send(t, path, message)[0]; !sent.Dropped {
				t.Errorf("a send to the deleted %s answered %+v", path, sent)
			}
		}
		b.Do(t, http.MethodPut, path, nil).Problem(t, http.StatusNotFound, core.NotFound, "temporary")
	}
}

func TestIdleTimeoutSparesWhatIsInUse(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	const idles = `{"idle_timeout_ms": 1000}`
	exists := func(path string) bool { return b.Do(t, http.MethodGet, path, nil).Status != http.StatusNotFound }

	a.Put(t, "queues/leased", idles)
	a.SendText(t, "queues/leased", "long work")
	lease := a.Receive(t, "queues/leased", `{"lease_ms": 600000}`)[0]
	a.Put(t, "queues/streamed", idles)
	streams := []*apitest.Stream{a.Stream(t, "queues/streamed/stream")}
	a.Put(t, "queues/awaited", idles)
	waiting := postLater(t, a, "queues/awaited/receive", `{"wait_ms": 60000, "ack_mode": "at_most_once"}`)
	a.Put(t, "queues/polled", idles)
	listened, _ := createTemporaryPath(t, a, "topics", idles)
	streams = append(streams, a.Stream(t, listened+"/stream"))
	subscribed, _ := createTemporaryPath(t, a, "topics", idles)
	a.Put(t, subscribed+"/subscriptions/s", nil)
	streams = append(streams, a.Stream(t, subscribed+"/subscriptions/s/stream"))
	used := []string{"queues/leased", "queues/streamed", "queues/awaited", "queues/polled", listened, subscribed}

	// These are made last and have the longer timeout, so the others are overdue when they go.
	a.Put(t, "topics/lasting", nil)
	unused := []string{"queues/unused", "topics/lasting/subscriptions/unused"}
	for _, path := range unused {
		a.Put(t, path, `{"idle_timeout_ms": 1500}`)
	}
	a.SendText(t, "queues/unused", "a backlog is not use")
	for _, path := range unused {
		apitest.Eventually(t, func() bool { a.Receive(t, "queues/polled", nil); return !exists(path) }, "%s to go", path)
	}
	for _, path := range append(used, "topics/lasting") {
		if !exists(path) {
			t.Fatalf("%s was deleted while in use", path)
		}
	}

	a.Ack(t, lease.Receipt)
	b.SendText(t, "queues/awaited", "enough")
	waiting().OK(t)
	for _, stream := range streams {
		stream.Close()
	}
	for _, path := range used {
		apitest.Eventually(t, func() bool { return !exists(path) }, "%s to go", path)
	}
}
