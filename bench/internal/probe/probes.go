package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/postern/postern/bench/internal/gateway"
)

// timer is the length of the delay and of the lease.
const timer = 200 * time.Millisecond

var (
	// Send is late by the time that a plain send takes.
	Send = Probe{"send", "{}", timedSend("")}
	// GroupedSend is the same for a message in a group.
	GroupedSend = Probe{"grouped-send", "{}", timedSend(`,"group_id":"probe"`)}
	// Delay is late by the time from the end of a message's delay to its arrival.
	Delay = Probe{"delay", "{}", delay}
	// Lease is late by the time from the end of a lease to the message's return.
	Lease = Probe{"lease", "{}", lease}
	// Quota is late by the time that a full queue takes to refuse, or an emptied one to accept again.
	Quota = Probe{"quota", `{"max_messages":1}`, quota}
)

func timedSend(fields string) func(context.Context, queue) (time.Duration, error) {
	return func(ctx context.Context, q queue) (time.Duration, error) {
		start := time.Now()
		_, err := q.send(ctx, fields)
		return time.Since(start), err
	}
}

// delay and lease compare the database's times with this process's, which share a clock.
func delay(ctx context.Context, q queue) (time.Duration, error) {
	sent, err := q.send(ctx, fmt.Sprintf(`,"delay_ms":%d`, timer.Milliseconds()))
	if err != nil {
		return 0, err
	}
	err = q.await(ctx, sent.ID)
	return time.Since(sent.Timestamp.Add(timer)), err
}

func lease(ctx context.Context, q queue) (time.Duration, error) {
	if _, err := q.send(ctx, ""); err != nil {
		return 0, err
	}
	leased, err := q.post(ctx, "/receive", fmt.Sprintf(`{"wait_ms":60000,"lease_ms":%d}`, timer.Milliseconds()))
	if err != nil {
		return 0, err
	}
	if len(leased) == 0 {
		return 0, errors.New("a confirmed message did not arrive")
	}
	err = q.await(ctx, leased[0].ID)
	return time.Since(leased[0].LeaseExpiresAt), err
}

// quota empties the queue and then fills it, since an earlier attempt leaves it full.
func quota(ctx context.Context, q queue) (time.Duration, error) {
	for {
		taken, err := q.post(ctx, "/receive", `{"max":1000,"ack_mode":"at_most_once"}`)
		if err != nil {
			return 0, err
		}
		if len(taken) == 0 {
			break
		}
	}
	toAccept, err := q.sendUntil(ctx, false)
	if err != nil {
		return 0, err
	}
	toRefuse, err := q.sendUntil(ctx, true)
	return max(toAccept, toRefuse), err
}

// queue makes each call on a new connection, so that one failure does not spoil the next attempt.
type queue struct {
	server gateway.Endpoint
	path   string
}

type message struct {
	ID             string    `json:"id"`
	Timestamp      time.Time `json:"timestamp"`
	LeaseExpiresAt time.Time `json:"lease_expires_at"`
}

func (q queue) post(ctx context.Context, route, request string) ([]message, error) {
	text, err := q.server.Call(ctx, http.MethodPost, q.path+route, request)
	if err != nil {
		return nil, err
	}
	var answer struct{ Messages []message }
	err = json.Unmarshal(text, &answer)
	return answer.Messages, err
}

// send takes more of the message's JSON, each field after a comma.
func (q queue) send(ctx context.Context, fields string) (message, error) {
	sent, err := q.post(ctx, "/send", `{"messages":[{"body":"probe"`+fields+`}]}`)
	if err != nil {
		return message{}, err
	}
	if len(sent) != 1 {
		return message{}, fmt.Errorf("a send of one message confirmed %d", len(sent))
	}
	return sent[0], nil
}

// sendUntil returns how long it takes until a send is refused by the quota, or until one is accepted.
func (q queue) sendUntil(ctx context.Context, wantRefusal bool) (time.Duration, error) {
	for start := time.Now(); ; time.Sleep(pause) {
		_, err := q.send(ctx, "")
		refused := gateway.HasStatus(err, http.StatusTooManyRequests)
		if err != nil && !refused {
			return 0, err
		}
		if refused == wantRefusal {
			return time.Since(start), nil
		}
	}
}

// await consumes until a message arrives. Any others were left by attempts that failed.
func (q queue) await(ctx context.Context, id string) error {
	for {
		taken, err := q.post(ctx, "/receive", `{"max":100,"wait_ms":60000,"ack_mode":"at_most_once"}`)
		if err != nil || slices.ContainsFunc(taken, func(m message) bool { return m.ID == id }) {
			return err
		}
	}
}
