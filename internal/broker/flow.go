package broker

import (
	"context"
	"time"

	"github.com/postern/postern/internal/core"
)

// hold is flow control: it delays the answer to sends that have been committed.
// Nothing can fail any more, so every way out lets the answer go.
func (b *Broker) hold(ctx context.Context, sends []core.Send) {
	type turn struct {
		due    <-chan time.Time
		lifted <-chan struct{}
	}
	var turns []turn
	for _, send := range sends {
		if wait, lifted := b.store.Pace(send.Destination, len(send.Messages)); wait > 0 {
			turns = append(turns, turn{time.After(wait), lifted})
		}
	}
	for _, turn := range turns {
		select {
		case <-turn.due:
		case <-turn.lifted:
		case <-ctx.Done():
		case <-b.draining.Done():
		}
	}
}
