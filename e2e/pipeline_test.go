package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestPipelineMovesEachMessageOnceWhileGatewaysAreKilled(t *testing.T) {
	t.Parallel()
	const total, stages, kills = 10_000, 3, 6
	database := pgtest.Database(t)
	gateways := []*gatewaytest.Gateway{gatewaytest.Start(t, database), gatewaytest.Start(t, database)}
	clients := []*apitest.Client{apitest.NewClient(t, gateways[0].URL), apitest.NewClient(t, gateways[1].URL)}
	queue := func(stage int) string { return fmt.Sprint("queues/stage", stage) }
	for stage := range stages + 1 {
		clients[0].Put(t, queue(stage), `{"lease_ms": 2000, "max_deliveries": 0}`)
	}

	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	var interrupted atomic.Int64
	for stage := range stages {
		for first := range clients {
			workers.Go(func() {
				for n := first; ctx.Err() == nil; {
					if relayBatch(ctx, clients[n%2], queue(stage), queue(stage+1)) != nil {
						interrupted.Add(1)
						n++
						time.Sleep(10 * time.Millisecond) // both may be away
					}
				}
			})
		}
	}

	// Each kill falls while a new share of the messages is on its way.
	conn := pgtest.Connect(t, database)
	for share := range 10 {
		list := messageList(total/10, `{"body": "`+strconv.Itoa(share)+`-%d"}`)
		clients[share%2].Send(t, queue(0), list)
		pgtest.Await(t, conn, `SELECT count(*) > $2 FROM postern.messages WHERE destination = $1`, queue(1+share%stages), share*total/10)
		if share < kills {
			gateways[share%2].Restart()
		}
	}
	for stage := range stages {
		clients[0].AwaitCounts(t, queue(stage), core.Counts{})
	}
	if interrupted.Load() == 0 {
		t.Error("no kill interrupted a worker")
	}

	seen := map[string]bool{}
	for {
		batch := clients[1].Receive(t, queue(stages), `{"max": 1000, "ack_mode": "at_most_once"}`)
		if len(batch) == 0 {
			break
		}
		for _, body := range apitest.Texts(batch) {
			if seen[body] {
				t.Fatalf("%s arrived twice", body)
			}
			seen[body] = true
		}
	}
	if len(seen) != total {
		t.Errorf("%d messages arrived, want %d", len(seen), total)
	}
}

// relayBatch makes one attempt and never retries: what it drops comes back with its lease.
func relayBatch(ctx context.Context, c *apitest.Client, from, to string) error {
	batch, err := postInto[apitest.Batch](ctx, c, from+"/receive", `{"max": 50, "wait_ms": 10000}`)
	if err != nil || len(batch.Messages) == 0 {
		return err
	}
	copies := make([]map[string]json.RawMessage, len(batch.Messages))
	for i, m := range batch.Messages {
		copies[i] = map[string]json.RawMessage{"body": m.Body}
	}
	_, err = postInto[sentAnswer](ctx, c, "transactions", map[string]any{
		"ack":  apitest.Receipts(batch.Messages),
		"send": []any{map[string]any{"destination": to, "messages": copies}},
	})
	return err
}
