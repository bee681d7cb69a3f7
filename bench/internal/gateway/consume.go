package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/load"
)

// ReceiptField is for Field. In a message, the receipt comes just before the body.
const ReceiptField = `"receipt":"`

// Consumer reads a stream if the queue is to be prompt, and else calls receive.
func (q *Queue) Consumer(ctx context.Context, n int) (load.Consume, error) {
	c, err := q.Out.Dial(ctx)
	if err != nil {
		return nil, err
	}
	source := q.Sources[n%len(q.Sources)]
	if q.Prompt {
		return q.streamer(ctx, c, source)
	}
	if !q.Connected {
		return q.receiver(c, source, ""), nil
	}
	connection, err := q.Out.Connect(ctx)
	if err != nil {
		return nil, err
	}
	consume := q.receiver(c, source, connection.ID)
	return func(stop <-chan struct{}, deliver func([]byte)) error {
		heartbeats, done := errgroup.Group{}, make(chan struct{})
		heartbeats.Go(func() error { return connection.KeepAlive(done, rand.Float64()) })
		err := consume(stop, deliver)
		close(done)
		return errors.Join(err, heartbeats.Wait(), connection.Close())
	}, nil
}

// receiver acks each batch in the call for the next.
func (q *Queue) receiver(c *Conn, source, connection string) load.Consume {
	path := source + "/receive"
	opening := fmt.Sprintf(`{"max":%d,"wait_ms":250,`, q.Max)
	if q.Selector != "" {
		opening += `"selector":` + strconv.Quote(q.Selector) + ","
	}
	if q.MaxPerGroup > 0 {
		opening += fmt.Sprintf(`"max_per_group":%d,`, q.MaxPerGroup)
	}
	if connection != "" {
		opening += `"connection":` + strconv.Quote(connection) + ","
	}
	opening += `"ack":[`
	return func(stop <-chan struct{}, deliver func([]byte)) error {
		var request, receipts []byte
		for !load.Stopped(stop) {
			request = append(append(append(request[:0], opening...), receipts...), "]}"...)
			answer, err := c.Post(path, request)
			if err != nil {
				return err
			}
			if _, failed, found := bytes.Cut(answer, []byte(`"ack_failed":[{`)); found {
				return fmt.Errorf("an ack failed: %.200s", failed)
			}
			receipts = receipts[:0]
			receipt, rest, found := Field(answer, ReceiptField)
			for found {
				receipts = appendItem(receipts, receipt)
				body := rest
				receipt, rest, found = Field(rest, ReceiptField)
				deliver(body[:len(body)-len(rest)])
			}
		}
		return c.Ack(receipts)
	}
}

// Await long-polls a source for up to most messages at a time, and tells got how many each
// call brought. It acks them in the next call, and returns nil once ctx ends.
func (e Endpoint) Await(ctx context.Context, source string, most int, got func(count int)) error {
	c, err := e.Dial(ctx)
	for receipts := []byte(nil); err == nil; {
		var answer []byte
		answer, err = c.Post(source+"/receive", fmt.Appendf(nil, `{"max":%d,"wait_ms":20000,"ack":[%s]}`, most, receipts))
		receipts = receipts[:0]
		count := 0
		for receipt, rest, found := Field(answer, ReceiptField); found; receipt, rest, found = Field(rest, ReceiptField) {
			receipts = appendItem(receipts, receipt)
			count++
		}
		got(count)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// streamer acks on c whatever has come since its last ack.
func (q *Queue) streamer(ctx context.Context, c *Conn, source string) (load.Consume, error) {
	ctx, hangUp := context.WithCancel(ctx)
	stream, err := q.Out.Stream(ctx, fmt.Sprintf("%s/stream?prefetch=%d", source, load.Window))
	if err != nil {
		hangUp()
		return nil, err
	}
	return func(stop <-chan struct{}, deliver func([]byte)) error {
		unacked := make(chan []byte, load.Window)
		group, failed := errgroup.WithContext(ctx)
		go func() {
			defer hangUp()
			select {
			case <-stop:
			case <-failed.Done():
			}
		}()
		group.Go(func() error {
			var receipts []byte
			for receipt := range unacked {
				if receipts = appendItem(receipts, receipt); len(unacked) == 0 {
					if err := c.Ack(receipts); err != nil {
						return err
					}
					receipts = receipts[:0]
				}
			}
			return nil
		})
		group.Go(func() error {
			defer close(unacked)
			for {
				message, err := stream.Next()
				if err != nil {
					if load.Stopped(stop) {
						return nil
					}
					return err
				}
				receipt, body, _ := Field(message, ReceiptField)
				deliver(body)
				unacked <- bytes.Clone(receipt)
			}
		})
		return group.Wait()
	}, nil
}

// Ack settles receipts, which are the inside of a JSON array.
func (c *Conn) Ack(receipts []byte) error {
	if len(receipts) == 0 {
		return nil
	}
	answer, err := c.Post("/v1/ack", fmt.Appendf(nil, `{"receipts":[%s]}`, receipts))
	if err == nil && bytes.Contains(answer, []byte(ReceiptField)) {
		err = fmt.Errorf("an ack failed: %.200s", answer)
	}
	return err
}

func appendItem(list, text []byte) []byte {
	if len(list) > 0 {
		list = append(list, ',')
	}
	return append(append(append(list, '"'), text...), '"')
}
