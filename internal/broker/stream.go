package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/pgstore"
)

// A dups_ok stream with unsettled messages ends once it has been quiet for this long.
const dupsOKQuiet = 100 * time.Millisecond

// stream is one client's stream of a source.
type stream struct {
	Consumer
	source *sourceState
	sink   core.Sink
	window *window

	// For dups_ok, where the client acks by reconnecting.
	id, seq       int64
	quiet, halfUp <-chan time.Time
}

// Stream sends a source's messages to sink, with at most prefetch unsettled. It
// returns nil when a dups_ok stream ends so that its client will reconnect.
func (b *Broker) Stream(ctx context.Context, c Consumer, prefetch int, lastEventID string, sink core.Sink) error {
	c.Kind = core.ByStream
	if err := c.check(); err != nil {
		return err
	}
	if b.draining.Err() != nil {
		return core.ErrDraining
	}
	disconnect, err := b.connect(ctx, &c)
	if err != nil {
		return err
	}
	defer disconnect()
	// Fresh settings let a refusal come as a status, before the stream has begun.
	source, err := b.lookUp(ctx, c.Source)
	if err == nil {
		source, err = b.admit(ctx, c)
	}
	if err != nil {
		return err
	}
	defer b.presence.enter(source.id, c)()
	s := &stream{Consumer: c, source: source, sink: sink}
	if c.AckMode == core.AckDupsOK {
		var previous, seq int64
		if _, err := fmt.Sscanf(lastEventID, "%x-%d", &previous, &seq); err == nil {
			if err := b.config.Engine.SettleStream(ctx, source.settings.Load(), previous, seq); err != nil {
				return err
			}
		}
		// The id can ack, so it must be as hard to guess as a receipt.
		var random [8]byte
		_, _ = rand.Read(random[:]) // never fails
		s.id = int64(binary.BigEndian.Uint64(random[:])>>1) | 1
	}
	if c.AckMode == core.AckClient {
		prefetch = cmp.Or(prefetch, 1)
	}
	s.window = source.openWindow(cmp.Or(prefetch, 32))
	defer s.window.close()
	sink.Ready(s.eventID(0))
	if err = s.run(ctx); errors.Is(err, errGone) {
		return c.Source.NotFound()
	}
	return err
}

func (s *stream) eventID(seq int64) string {
	if s.id == 0 {
		return ""
	}
	return fmt.Sprintf("%x-%d", s.id, seq)
}

func (s *stream) run(ctx context.Context) (err error) {
	b := s.source.broker
	heartbeat := time.NewTicker(core.HeartbeatEvery)
	defer heartbeat.Stop()
	var w *waiter
	defer func() {
		if w != nil {
			w.leave()
		}
	}()
	for {
		if err := s.sink.Flush(); err != nil {
			return err
		}
		credit := s.window.credit()
		if credit <= 0 && s.AckMode == core.AckDupsOK {
			return nil
		}
		if w == nil && credit > 0 {
			share := pgstore.Share{Max: min(credit, core.MaxBatch), Windowed: true, Stream: s.id, Seq: s.seq + 1}
			if w, err = s.source.ask(ctx, s.Consumer, share); err != nil {
				return err
			}
		}
		var answers <-chan answer // stays nil while the window is full
		if w != nil {
			answers = w.answer
		}
		select {
		case a := <-answers:
			w = nil
			if err := s.write(ctx, a); err != nil && !errors.Is(err, errNewTerms) {
				return err
			}
		case err := <-s.window.freed:
			if err != nil {
				return err
			}
		case <-heartbeat.C:
			s.sink.Heartbeat("")
		case <-s.quiet:
			return nil
		case <-s.halfUp:
			return nil
		case <-s.lost:
			return s.Connection.Lost()
		case <-b.draining.Done():
			return core.ErrDraining
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *stream) write(ctx context.Context, a answer) error {
	if n := len(a.deliveries); n > 0 {
		s.seq = a.deliveries[n-1].seq
	}
	start := time.Now()
	h, err := s.source.broker.collect(ctx, s.Consumer, a)
	if errors.Is(err, memory.ErrFull) {
		return nil // the messages have been released, and the stream asks again
	}
	for _, problem := range h.problems {
		s.sink.Problem(problem)
	}
	if err != nil || len(h.deliveries) == 0 {
		return err
	}
	for _, d := range h.deliveries {
		s.sink.Message(s.eventID(d.seq), d.Message)
	}
	s.window.add(receiptsOf(messagesOf(h.deliveries)))
	if s.AckMode == core.AckDupsOK {
		if s.quiet = time.After(dupsOKQuiet); s.halfUp == nil {
			s.halfUp = time.After(cmp.Or(s.Lease, a.source.Lease)/2 - time.Since(start))
		}
	}
	return nil
}
