package e2e

import (
	"reflect"
	"strconv"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestAMessageLeasedAsItIsSentLooksLikeOneThatWasRead(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	conn := pgtest.Connect(t, database)
	a.Put(t, "queues/q", `{"default_ttl_ms": 3600000}`)
	stream := a.Stream(t, "queues/q/stream?prefetch=1000&consumer=me")
	for _, message := range []string{
		`{"body": {"n": 1.0}, "priority": 7, "type": "t", "correlation_id": "c", "reply_to": "queues/r", "properties": {"z": 1.0, "a": "é"}}`,
		`{"body": "AAE=", "body_type": "bytes", "content_type": "image/png", "ttl_ms": 0}`,
		`{"body": "", "ttl_ms": 60000}`,
	} {
		var handed apitest.Message
		apitest.Eventually(t, func() (atTheSend bool) {
			a.Send(t, "queues/q", message)
			handed = stream.Message(t)
			if err := conn.QueryRow(t.Context(), `SELECT first_delivered_at = available_at AND consumer = 'me'
				FROM postern.deliveries WHERE message_id = $1`, handed.ID).Scan(&atTheSend); err != nil {
				t.Fatal(err)
			}
			return atTheSend
		}, "a message to be leased as it is stored")

		leased := b.Browse(t, "queues/q", "state=leased&limit=1000")
		read := apitest.Message{}
		for _, m := range leased {
			if m.ID == handed.ID {
				read, read.Receipt = m, handed.Receipt
			}
		}
		if !reflect.DeepEqual(handed, read) {
			t.Errorf("the sender's gateway gave\n%+v\nand the other\n%+v", handed, read)
		}
		b.Ack(t, handed.Receipt)
	}
}

func TestAConsumerThatAcksAsItReceivesGetsEverythingInOrder(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "queues/q", nil)
	const total = 1500
	var sender errgroup.Group
	sender.Go(func() error {
		for next := 0; next < total; {
			var messages []map[string]string
			for range min(1+next%23, total-next) {
				messages, next = append(messages, map[string]string{"body": strconv.Itoa(next)}), next+1
			}
			if _, err := postInto[any](t.Context(), g.Client, "queues/q/send", map[string]any{"messages": messages}); err != nil {
				return err
			}
		}
		return nil
	})
	receipts := []string{}
	for next := 0; next < total; {
		batch := apitest.Decode[apitest.Batch](t, g.Post(t, "queues/q/receive", map[string]any{"max": 15, "wait_ms": 60000, "ack": receipts}).Body)
		if len(batch.AckFailed) > 0 || len(batch.Messages) == 0 {
			t.Fatalf("waiting for message %d gave %+v", next, batch)
		}
		for _, m := range batch.Messages {
			if m.Text() != strconv.Itoa(next) || m.DeliveryCount != 1 {
				t.Fatalf("got %+v, want the first delivery of message %d", m, next)
			}
			next++
		}
		receipts = apitest.Receipts(batch.Messages)
	}
	if err := sender.Wait(); err != nil {
		t.Fatal(err)
	}
	g.Ack(t, receipts...)
	g.AwaitCounts(t, "queues/q", core.Counts{})
}

// Several claims on one queue can share a batch with its sends, and each message must go to just one.
func TestManyConsumersOfManySendersGetEachMessageOnce(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	g.Put(t, "queues/q", `{"lease_ms": 3600000}`)
	const sends, each = 150, 5
	extras := []string{``, ``, `, "delay_ms": 1`, `, "priority": 9`}
	var handedOut atomic.Int64
	var clients errgroup.Group
	for _, most := range []int{100, 100, 100, 100, 100, 100, 3, 1} {
		clients.Go(func() error {
			for receipts := []string{}; len(receipts) > 0 || handedOut.Load() < int64(len(extras)*sends*each); {
				batch, err := postInto[apitest.Batch](t.Context(), g.Client, "queues/q/receive", map[string]any{"max": most, "wait_ms": 200, "ack": receipts})
				if err != nil {
					return err
				}
				receipts = apitest.Receipts(batch.Messages)
				handedOut.Add(int64(len(receipts)))
			}
			return nil
		})
	}
	for _, extra := range extras {
		clients.Go(func() (err error) {
			for n := 0; n < sends && err == nil; n++ {
				_, err = postInto[any](t.Context(), g.Client, "queues/q/send", `{"messages": [`+messageList(each, `{"body": %d`+extra+`}`)+`]}`)
			}
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		t.Fatal(err)
	}
	wantSQLRows(t, conn, `SELECT state, count(*), count(DISTINCT message_id) FROM postern.deliveries GROUP BY 1`, "(acked,3000,3000)")
}

func TestAReceiveDoesNotTakeBackTheLapsedMessageThatItAcks(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "queues/q", nil)
	g.SendText(t, "queues/q", "slow", "next")
	slow := g.Receive(t, "queues/q", `{"lease_ms": 100}`)
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 2})
	wantBodiesInOrder(t, g.Receive(t, "queues/q", map[string]any{"max": 10, "wait_ms": 60000, "ack": apitest.Receipts(slow)}), "next")
}
