package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/probe"
)

const busyTopic = "/v1/topics/busy"

// disturbances are the rows of the isolation suite.
func (b *bench) disturbances() []disturbance {
	return []disturbance{
		wideSends("4 senders, 2 batches of 200 each,", b.scaled(1000), 4, 2, 200),
		wideSends("One batch of 1,000", b.scaled(1000), 1, 1, 1000),
		longSelector(b.scaled(4000)),
		dueTogether(b.scaled(100_000)),
		expiring(b.scaled(300), 0),
		expiring(b.scaled(300), 2*time.Second),
		groupedCommit(b.scaled(100_000)),
		lateQuota(b.scaled(300_000)),
		heldAck(b.duration),
		scanningSelectors(b.scaled(100_000)),
	}
}

// smallMessage returns a message's JSON, with more fields that each follow a comma.
func smallMessage(fields string) string { return fmt.Sprintf(`{"body":"%s"%s}`, small[0], fields) }

func wideSends(what string, subscriptions, senders, calls, batch int) disturbance {
	row := fmt.Sprintf("%s to %s subscriptions", what, whole(subscriptions))
	return disturbance{row: row, prepare: func(ctx context.Context, q *gateway.Queue) (work, error) {
		q.Destinations = []string{busyTopic}
		_, err := createBusyTopic(ctx, q, subscriptions)
		return func(ctx context.Context) error {
			var all errgroup.Group
			for range senders {
				all.Go(func() (err error) {
					for range calls { // a failed call does not lighten the load
						err = errors.Join(err, q.Repeat(ctx, smallMessage(""), batch))
					}
					return err
				})
			}
			return all.Wait()
		}, err
	}}
}

// createBusyTopic returns the paths of its subscriptions.
func createBusyTopic(ctx context.Context, q *gateway.Queue, subscriptions int) ([]string, error) {
	paths := gateway.Numbered(busyTopic+"/subscriptions/s", subscriptions)
	return paths, q.In.Create(ctx, append([]string{busyTopic}, paths...)...)
}

// longSelector has no term that an index can serve, and only its last is true.
func longSelector(terms int) disturbance {
	row := fmt.Sprintf("1,000 messages against a selector of %s terms", whole(terms))
	return disturbance{row: row, prepare: func(ctx context.Context, q *gateway.Queue) (work, error) {
		q.Destinations = []string{busyTopic}
		paths, err := createBusyTopic(ctx, q, 1)
		if err != nil {
			return nil, err
		}
		var selector strings.Builder
		for n := range terms - 1 {
			fmt.Fprintf(&selector, "n>%d OR ", n+1)
		}
		_, err = q.In.Call(ctx, http.MethodPut, paths[0], fmt.Sprintf(`{"selector":"%sn<1"}`, &selector))
		return func(ctx context.Context) error {
			return q.Repeat(ctx, smallMessage(`,"properties":{"n":0}`), 1000)
		}, err
	}}
}

// dueTogether lasts from the moment that the messages are due until one consumer has had them all.
func dueTogether(count int) disturbance {
	row := whole(count) + " scheduled messages fall due"
	return disturbance{row: row, prepare: func(ctx context.Context, q *gateway.Queue) (work, error) {
		// All must be stored before they are due. A tenth as many, due tomorrow, show how long that takes.
		start := time.Now()
		if err := q.Repeat(ctx, smallMessage(`,"delay_ms":86400000`), count/10); err != nil {
			return nil, err
		}
		due := time.Now().Add(2*time.Second + 20*time.Since(start))
		if err := q.Repeat(ctx, smallMessage(`,"deliver_at":"`+due.UTC().Format(time.RFC3339Nano)+`"`), count); err != nil {
			return nil, err
		}
		if time.Now().After(due) {
			return nil, errors.New("the messages fell due before all were stored")
		}
		return func(ctx context.Context) error {
			return take(ctx, q, q.Sources[0], `"ack_mode":"at_most_once"`, count)
		}, sleep(ctx, time.Until(due))
	}}
}

// expiring lasts from the send until the last subscription has handed out every dead letter.
func expiring(subscriptions int, timeout time.Duration) disturbance {
	const count = 1000
	row := fmt.Sprintf("1,000 messages expire into %s subscriptions", whole(subscriptions))
	if timeout > 0 {
		row += fmt.Sprintf(", `statement_timeout` %v", timeout)
	}
	return disturbance{row: row, prepare: func(ctx context.Context, q *gateway.Queue) (work, error) {
		paths, err := createBusyTopic(ctx, q, subscriptions)
		if err != nil {
			return nil, err
		}
		settings := fmt.Sprintf(`{"dead_letter_expired":true,"dead_letter_to":%q}`, strings.TrimPrefix(busyTopic, "/v1/"))
		if _, err = q.In.Call(ctx, http.MethodPut, q.Sources[0], settings); err == nil && timeout > 0 {
			err = limitStatements(ctx, q, timeout)
		}
		return func(ctx context.Context) error {
			if err := q.Repeat(ctx, smallMessage(`,"ttl_ms":500`), count); err != nil {
				return err
			}
			return take(ctx, q, paths[len(paths)-1], `"ack_mode":"at_most_once"`, count)
		}, err
	}}
}

// groupedCommit gives each message a group of its own, which leaves the most to
// do after the commit. It lasts until one consumer has had them all.
func groupedCommit(count int) disturbance {
	const sends = `
		SELECT count(postern.send($1, json_build_object('body', $2::text, 'group_id', 'g' || n)))
		FROM generate_series(1, $3::integer) n`
	row := fmt.Sprintf("One transaction commits %s grouped `postern.send`", whole(count))
	return disturbance{row: row, slow: true, probes: []probe.Probe{probe.GroupedSend}, prepare: func(_ context.Context, q *gateway.Queue) (work, error) {
		return func(ctx context.Context) error {
			err := inTransaction(ctx, q, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, sends, strings.TrimPrefix(q.Destinations[0], "/v1/"), string(small[0]), count)
				return err
			})
			if err != nil {
				return err
			}
			return take(ctx, q, q.Sources[0], `"ack_mode":"at_most_once"`, count)
		}, nil
	}}
}

// lateQuota lasts until the quota has been set, and has refused a send.
func lateQuota(depth int) disturbance {
	const timeout = 250 * time.Millisecond
	row := fmt.Sprintf("A quota is put on a queue %s deep, `statement_timeout` %v", whole(depth), timeout)
	return disturbance{row: row, probes: []probe.Probe{probe.Quota}, prepare: func(ctx context.Context, q *gateway.Queue) (work, error) {
		if err := q.Repeat(ctx, smallMessage(""), depth); err != nil {
			return nil, err
		}
		return func(ctx context.Context) error {
			if _, err := q.In.Call(ctx, http.MethodPut, q.Sources[0], fmt.Sprintf(`{"max_messages":%d}`, depth)); err != nil {
				return err
			}
			return untilStatus(ctx, http.StatusTooManyRequests, func() error { return q.Repeat(ctx, smallMessage(""), 1) })
		}, limitStatements(ctx, q, timeout)
	}}
}

// heldAck keeps its transaction open for a time, and then until an unrelated idle queue has been deleted.
func heldAck(atLeast time.Duration) disturbance {
	return disturbance{row: "A queue is deleted under an open `postern.ack`", prepare: func(ctx context.Context, q *gateway.Queue) (work, error) {
		if err := q.Repeat(ctx, smallMessage(""), 2); err != nil {
			return nil, err
		}
		answer, err := q.In.Call(ctx, http.MethodPost, q.Sources[0]+"/receive", `{"wait_ms":5000}`)
		receipt, _, found := gateway.Field(answer, gateway.ReceiptField)
		if !found {
			return nil, errors.Join(errors.New("there was no message to ack"), err)
		}
		return func(ctx context.Context) error {
			var deletion errgroup.Group // it may wait for the transaction
			err := inTransaction(ctx, q, func(tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, "SELECT postern.ack($1)", string(receipt)); err != nil {
					return err
				}
				deletion.Go(func() error {
					_, err := q.In.Call(ctx, http.MethodDelete, q.Sources[0], "")
					return err
				})
				if err := sleep(ctx, atLeast); err != nil {
					return err
				}
				return awaitIdleDeletion(ctx, q)
			})
			return errors.Join(err, deletion.Wait())
		}, nil
	}}
}

// awaitIdleDeletion is not a probe, because an idle queue is only promised to go within a few seconds.
func awaitIdleDeletion(ctx context.Context, q *gateway.Queue) error {
	const path, limit = "/v1/queues/idle", 15 * time.Second
	if _, err := q.In.Call(ctx, http.MethodPut, path, `{"idle_timeout_ms":1000}`); err != nil {
		return err
	}
	_, err := within(ctx, limit, func(ctx context.Context) error {
		return untilStatus(ctx, http.StatusNotFound, func() error {
			_, err := q.In.Call(ctx, http.MethodGet, path, "")
			return err
		})
	})
	if err != nil {
		return fmt.Errorf("the deletion of an unrelated idle queue: %w", err)
	}
	return nil
}

// scanningSelectors lasts until each consumer has the one message that it wants, from the far end of the queue.
func scanningSelectors(depth int) disturbance {
	const consumers = 40
	row := fmt.Sprintf("%d unindexed selectors wait on a queue %s deep", consumers, whole(depth))
	return disturbance{row: row, brief: true, prepare: func(ctx context.Context, q *gateway.Queue) (work, error) {
		err := q.Repeat(ctx, smallMessage(`,"properties":{"n":-1}`), depth)
		for n := 0; n < consumers && err == nil; n++ {
			err = q.Repeat(ctx, smallMessage(fmt.Sprintf(`,"properties":{"n":%d}`, 10*n+5)), 1)
		}
		return func(ctx context.Context) error {
			var all errgroup.Group
			for n := range consumers {
				all.Go(func() error {
					return take(ctx, q, q.Sources[0], fmt.Sprintf(`"ack_mode":"at_most_once","selector":"n > %d AND n < %d"`, 10*n, 10*n+10), 1)
				})
			}
			return all.Wait()
		}, err
	}}
}

// take receives until count messages have come. fields go into each request.
func take(ctx context.Context, q *gateway.Queue, source, fields string, count int) error {
	for count > 0 {
		answer, err := q.Out.Call(ctx, http.MethodPost, source+"/receive", fmt.Sprintf(`{"max":%d,"wait_ms":60000,%s}`, min(count, 1000), fields))
		if err != nil {
			return err
		}
		count -= bytes.Count(answer, []byte(`"delivery_count":`))
	}
	return nil
}

// untilStatus repeats a call that succeeds until it is refused with a status.
func untilStatus(ctx context.Context, status int, call func() error) error {
	for {
		if err := call(); gateway.HasStatus(err, status) {
			return nil
		} else if err != nil {
			return err
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// limitStatements restarts the gateway, so that all its connections have the timeout.
func limitStatements(ctx context.Context, q *gateway.Queue, timeout time.Duration) error {
	if err := q.In.Database.LimitStatements(ctx, timeout); err != nil {
		return err
	}
	return q.In.Restart(ctx)
}

func inTransaction(ctx context.Context, q *gateway.Queue, use func(pgx.Tx) error) error {
	conn, err := pgx.Connect(ctx, q.In.Database.URL)
	if err != nil {
		return err
	}
	return errors.Join(pgx.BeginFunc(ctx, conn, use), conn.Close(ctx))
}
