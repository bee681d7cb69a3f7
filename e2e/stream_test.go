package e2e

import (
	"testing"

	"github.com/postern/postern/internal/core"
)

func TestPrefetchHoldsWhicheverGatewayTakesTheAcks(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"lease_ms":3600000}`)
	a.SendText(t, "queues/q", "1", "2", "3", "4", "5", "6")
	stream := a.Stream(t, "queues/q/stream?prefetch=2")
	first := stream.Messages(t, 2)
	wantBodiesInOrder(t, first, "1", "2")
	wantBodiesInOrder(t, a.Receive(t, "queues/q", nil), "3") // the stream has not taken it

	b.Ack(t, first[0].Receipt)
	wantBodiesInOrder(t, stream.Messages(t, 1), "4")
	a.Nack(t, `"dead_letter":true`, first[1].Receipt)
	fifth := stream.Message(t)
	if counts := b.Counts(t, "queues/q"); counts != (core.Counts{Ready: 1, Leased: 3, Dead: 1}) {
		t.Fatalf("counts are %+v", counts)
	}
	stream.Close()
	b.Ack(t, fifth.Receipt) // a lease outlives its stream
}

func TestALapsedLeaseFreesItsSlotOnAStream(t *testing.T) {
	t.Parallel()
	a, _, _ := startTwins(t)
	a.Put(t, "queues/q", `{"max_deliveries":2}`)
	a.SendText(t, "queues/q", "ignored", "next")
	wantBodiesInOrder(t, a.Stream(t, "queues/q/stream?lease_ms=100").Messages(t, 3), "ignored", "ignored", "next")
}

func TestDupsOKAcksByReconnecting(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"max_deliveries":1}`)
	a.SendText(t, "queues/q", "1", "2", "3", "4")
	const path = "queues/q/stream?ack_mode=dups_ok&prefetch=3"

	full := a.Stream(t, path)
	full.Message(t)
	readOne := full.LastID
	full.Messages(t, 2)
	full.End(t)
	if full.RetryMillis != 50 {
		t.Fatalf("retry is %d", full.RetryMillis)
	}

	// The rest is released without using up its only delivery.
	resumed := b.Stream(t, path+"0", "Last-Event-ID", readOne)
	wantBodiesInOrder(t, resumed.Messages(t, 3), "2", "3", "4")
	resumed.End(t) // it is not full, but has gone quiet

	idle := a.Stream(t, path, "Last-Event-ID", resumed.LastID)
	if counts := a.Counts(t, "queues/q"); counts != (core.Counts{}) {
		t.Fatalf("counts are %+v", counts)
	}
	b.SendText(t, "queues/q", "5")
	wantBodiesInOrder(t, idle.Messages(t, 1), "5")
}

func TestDupsOKIDCannotSettleAnotherSource(t *testing.T) {
	t.Parallel()
	a, _, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.Put(t, "queues/other", nil)
	a.SendText(t, "queues/q", "1")
	stream := a.Stream(t, "queues/q/stream?ack_mode=dups_ok")
	stream.Message(t)
	a.Stream(t, "queues/other/stream?ack_mode=dups_ok", "Last-Event-ID", stream.LastID)
	if counts := a.Counts(t, "queues/q"); counts != (core.Counts{Leased: 1}) {
		t.Fatalf("counts are %+v", counts)
	}
}
