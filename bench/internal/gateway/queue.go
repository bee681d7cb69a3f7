package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/postern/postern/bench/internal/load"
)

// Queue is Postern as a load.Queue. Senders and consumers are spread over its
// paths, and take the settings that it has when they connect.
type Queue struct {
	load.Shape
	// In is the gateway that senders call, and Out the one that consumers do.
	In, Out *Gateway
	// Destinations and Sources are URL paths.
	Destinations, Sources []string

	// Fields appends more of a message's JSON, each field after a comma.
	Fields func(to []byte, sequence int64) []byte
	// InTurn gives each send to the next destination. Without it, a sender keeps to one.
	InTurn bool
	// Selector, Max and MaxPerGroup go into each receive.
	Selector         string
	Max, MaxPerGroup int
	// Connected gives each consumer that calls receive a Connection.
	Connected bool

	// Release is what Close does.
	Release func() error

	turns atomic.Int64
}

// NewQueue creates a queue, or the topic that shape asks for.
func NewQueue(ctx context.Context, g *Gateway, shape load.Shape) (*Queue, error) {
	q := &Queue{Shape: shape, In: g, Out: g, Max: load.Window}
	if shape.Properties {
		q.Fields = appendProperties
	}
	if shape.Subscriptions == 0 {
		q.Destinations, q.Sources = []string{"/v1/queues/bench"}, []string{"/v1/queues/bench"}
		return q, g.Create(ctx, q.Sources...)
	}
	q.Destinations = []string{"/v1/topics/bench"}
	q.Sources = Numbered("/v1/topics/bench/subscriptions/s", shape.Subscriptions)
	return q, g.Create(ctx, slices.Concat(q.Destinations, q.Sources)...)
}

func appendProperties(to []byte, sequence int64) []byte {
	region, order, rush := load.PropertiesOf(sequence)
	to = append(append(to, `,"properties":{"region":"`...), region...)
	to = strconv.AppendInt(append(to, `","order":`...), order, 10)
	return append(strconv.AppendBool(append(to, `,"rush":`...), rush), '}')
}

// Numbered returns prefix0, prefix1 and so on.
func Numbered(prefix string, count int) []string {
	paths := make([]string, count)
	for i := range paths {
		paths[i] = prefix + strconv.Itoa(i)
	}
	return paths
}

// Create makes each path in turn, with default settings.
func (e Endpoint) Create(ctx context.Context, paths ...string) error {
	for _, path := range paths {
		if _, err := e.Call(ctx, http.MethodPut, path, "{}"); err != nil {
			return err
		}
	}
	return nil
}

// Address implements load.Addressed.
func (q *Queue) Address() (url, queue string) {
	return "http://" + q.In.Address, path.Base(q.Sources[0])
}

// Close implements load.Queue.
func (q *Queue) Close() error { return q.Release() }

// Sender posts a lone body as it is, and anything more as JSON.
func (q *Queue) Sender(ctx context.Context, n int) (load.Send, error) {
	c, err := q.In.Dial(ctx)
	if err != nil {
		return nil, err
	}
	destinations, inTurn := q.Destinations, q.InTurn
	fields, idempotent := q.Fields, q.Idempotent
	rawHeader, quote := textHeader, `"`
	if q.JSON {
		rawHeader, quote = jsonHeader, ""
	}
	var headers, batch []byte
	return func(bodies [][]byte) error {
		turn := n
		if inTurn {
			turn = int(q.turns.Add(1))
		}
		route, header, payload := "/messages", rawHeader, bodies[0]
		if len(bodies) > 1 || fields != nil {
			batch = append(batch[:0], `{"messages":[`...)
			for _, body := range bodies {
				batch = append(append(append(append(batch, `{"body":`...), quote...), body...), quote...)
				if fields != nil {
					sequence, _ := load.Sequence(body)
					batch = fields(batch, sequence)
				}
				batch = append(batch, "},"...)
			}
			batch = append(batch[:len(batch)-1], "]}"...)
			route, header, payload = "/send", jsonHeader, batch
		}
		headers = append(headers[:0], header...)
		if idempotent {
			// As long and as scattered as the UUIDs that clients use.
			sequence, _ := load.Sequence(bodies[0])
			headers = fmt.Appendf(headers, "Idempotency-Key: %016x%020d\r\n", uint64(sequence)*0x9e3779b97f4a7c15, sequence)
		}
		_, err := c.Do(http.MethodPost, destinations[turn%len(destinations)]+route, headers, payload)
		return err
	}, nil
}

// Unfinished implements load.Counter.
func (q *Queue) Unfinished(ctx context.Context) (total int, err error) {
	for _, source := range q.Sources {
		answer, err := q.Out.Call(ctx, http.MethodGet, source, "")
		if err != nil {
			return 0, err
		}
		var state struct{ Counts map[string]int }
		if err := json.Unmarshal(answer, &state); err != nil || len(state.Counts) == 0 {
			return 0, fmt.Errorf("%s has no counts: %s", source, answer)
		}
		for _, count := range state.Counts {
			total += count
		}
	}
	return total, nil
}

// Repeat sends copies of one message, given as JSON, in the largest batches.
func (q *Queue) Repeat(ctx context.Context, message string, count int) error {
	for ; count > 0; count -= 1000 {
		batch := `{"messages":[` + strings.Repeat(message+",", min(count, 1000)-1) + message + "]}"
		if _, err := q.In.Call(ctx, http.MethodPost, q.Destinations[0]+"/send", batch); err != nil {
			return err
		}
	}
	return nil
}
