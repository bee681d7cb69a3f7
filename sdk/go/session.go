package postern

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// Mode says when a session's messages are acked.
type Mode int

const (
	// AutoAck acks as Receive returns, or once a handler has returned nil.
	AutoAck Mode = iota
	// ClientAck acks at Session.Acknowledge.
	ClientAck
	// DupsOK is AutoAck with the ack put off until the next receive, or for
	// 100 ms, which saves a round trip for each message.
	DupsOK
	// Transacted acks, and sends, at Session.Commit.
	Transacted
)

const lazyAckDelay = 100 * time.Millisecond

// Session groups the messages of its consumers, as a JMS session does, and
// extends their leases until it settles them. It must be closed.
type Session struct {
	conn   *Connection
	keeper *keeper
	mode   Mode
	open   context.Context // ends at Close, or at the connection's
	close  context.CancelFunc
	turn   sync.Mutex // held while a handler runs

	mu    sync.Mutex
	held  []*lease // delivered, and not yet settled
	done  []string // the receipts that DupsOK has yet to ack
	sends []api.TransactionSend
	// These two are empty without Open.
	heldFrom  []*attachment             // used once for each held message
	receivers map[*Consumer]*attachment // used from a consumer's first receive until it closes

	flushing sync.Mutex // makes Close wait for a lazy ack under way
}

// Session starts a session. It contacts no gateway.
func (c *Connection) Session(mode Mode) *Session {
	s := &Session{conn: c, keeper: c.keeper.Load(), mode: mode, receivers: map[*Consumer]*attachment{}}
	s.open, s.close = context.WithCancel(s.keeper.lifetime())
	return s
}

var errClosed = fmt.Errorf("%w: the session is closed", ErrIllegalState)

func (s *Session) automatic() bool { return s.mode == AutoAck || s.mode == DupsOK }

func (s *Session) check(allowed bool, otherwise string) error {
	if s.open.Err() != nil {
		return errClosed
	}
	if !allowed {
		return fmt.Errorf("%w: %s", ErrIllegalState, otherwise)
	}
	return nil
}

// Send is Connection.Send, except that a transacted session keeps the messages
// until Commit, and returns nothing for them.
func (s *Session) Send(ctx context.Context, destination string, messages ...Message) ([]api.Sent, error) {
	if s.open.Err() != nil {
		return nil, errClosed
	}
	if s.mode != Transacted {
		return s.conn.Send(ctx, destination, messages...)
	}
	encoded, err := encodeAll(messages)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sends = append(s.sends, api.TransactionSend{Destination: destination, Messages: encoded})
	return nil, nil
}

// Acknowledge acks everything that a ClientAck session's consumers have
// delivered. In the other modes it does nothing.
func (s *Session) Acknowledge(ctx context.Context) error {
	if err := s.check(true, ""); err != nil || s.mode != ClientAck {
		return err
	}
	w := s.end()
	defer w.leave(ctx)
	if w.lost != nil {
		s.conn.warn(s.conn.nack(ctx, w.receipts, redeliver("the session's connection was lost")))
		return w.lost
	}
	return s.conn.ack(ctx, w.receipts)
}

// Recover hands back what is not yet acked, to be redelivered at once.
func (s *Session) Recover(ctx context.Context) error {
	if err := s.check(s.mode != Transacted, "a transacted session has Rollback instead of Recover"); err != nil {
		return err
	}
	return s.rewind(ctx, "the session recovered")
}

// Commit sends and acks in one transaction, of at most 1,000 of each. If it
// fails, the error is ErrRolledBack or has the code api.CodeOutcomeUnknown.
// Either way the next transaction has begun.
func (s *Session) Commit(ctx context.Context) ([]api.Sent, error) {
	if err := s.check(s.mode == Transacted, "Commit needs a transacted session"); err != nil {
		return nil, err
	}
	w := s.end()
	defer w.leave(ctx)
	request := api.TransactionRequest{Ack: &w.receipts}
	if len(w.sends) > 0 {
		request.Send = &w.sends
	}
	var result api.SendResult
	err := w.lost
	if err == nil && len(w.receipts)+len(w.sends) > 0 {
		err = s.conn.post(ctx, "transactions", request, &result)
	}
	if code := CodeOf(err); code == "" || code == api.CodeOutcomeUnknown {
		return result.Messages, err
	}
	if !passing(err) {
		s.conn.warn(s.conn.nack(ctx, w.receipts, redeliver("the commit failed: "+reason(err))))
	}
	return nil, fmt.Errorf("%w: %w", ErrRolledBack, err)
}

// Rollback discards the transaction's sends, and hands back what it received.
func (s *Session) Rollback(ctx context.Context) error {
	if err := s.check(s.mode == Transacted, "Rollback needs a transacted session"); err != nil {
		return err
	}
	return s.rewind(ctx, "the session rolled back")
}

// Close ends the session's receives and listeners, and rolls back or recovers.
// It does not wait for a running handler, whose message is redelivered; to let
// that finish, stop Listen first.
func (s *Session) Close(ctx context.Context) error {
	s.close()
	s.flush(ctx)
	err := s.rewind(ctx, "the session closed")
	s.mu.Lock()
	receivers := s.receivers
	s.receivers = nil
	s.mu.Unlock()
	for _, attached := range receivers {
		attached.leave(ctx)
	}
	return err
}

// work is what a session had yet to settle.
type work struct {
	receipts []string
	sends    []api.TransactionSend
	from     []*attachment
	lost     error // set if some of the messages went back with their connection
}

// leave comes after settling.
func (w work) leave(ctx context.Context) {
	for _, attached := range w.from {
		attached.leave(ctx)
	}
}

// end takes everything that is unsettled out of the session.
func (s *Session) end() work {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := work{receipts: drop(s.held...), sends: s.sends, from: s.heldFrom}
	if len(w.receipts) < len(s.held) {
		w.lost = newError(api.CodeConnectionLost, nil, "the connection was lost while the session held messages, so they are all delivered again")
	}
	s.held, s.sends, s.heldFrom = nil, nil, nil
	return w
}

// followed returns a receipt for each group of which the session holds messages from source.
func (s *Session) followed(source string) []string {
	if s.keeper == nil || s.automatic() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	latest := map[string]string{}
	for _, held := range slices.Backward(s.held) {
		group := held.message.GroupID
		if group != "" && latest[group] == "" && held.leaser.source == source && !held.dropped.Load() && len(latest) < maxBatch {
			latest[group] = held.message.Receipt
		}
	}
	return slices.Collect(maps.Values(latest))
}

func (s *Session) rewind(ctx context.Context, why string) error {
	w := s.end()
	defer w.leave(ctx)
	return s.conn.nack(ctx, w.receipts, redeliver(why))
}

// remove takes one message out of the session, for its handler's own nack.
func (s *Session) remove(held *lease) (w work) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.held, held); i >= 0 && !held.link.ended() {
		w.receipts, s.held = drop(held), slices.Delete(s.held, i, i+1)
		if s.keeper != nil {
			w.from = []*attachment{s.heldFrom[i]}
			s.heldFrom = slices.Delete(s.heldFrom, i, i+1)
		}
	}
	return w
}

// admit makes a message part of the session, or releases it if the session has closed.
func (s *Session) admit(ctx context.Context, held *lease) error {
	s.mu.Lock()
	open := s.open.Err() == nil
	if open {
		s.held = append(s.held, held)
		if s.keeper != nil {
			s.heldFrom = append(s.heldFrom, s.keeper.use(held.leaser.source))
		}
	}
	s.mu.Unlock()
	if !open {
		s.conn.release(ctx, held)
		return errClosed
	}
	return nil
}

// finish acks for the automatic modes. It only logs a failure: the ack may have
// been committed, so the application has to get the message all the same.
func (s *Session) finish(ctx context.Context, receipts []string) {
	if s.mode == DupsOK {
		s.ackLater(receipts)
	} else {
		s.conn.warn(s.conn.ack(context.WithoutCancel(ctx), receipts))
	}
}

func (s *Session) ackLater(receipts []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.done) == 0 && len(receipts) > 0 {
		time.AfterFunc(lazyAckDelay, func() { s.flush(context.Background()) })
	}
	s.done = append(s.done, receipts...)
}

func (s *Session) takeDone() (receipts []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	receipts, s.done = s.done, nil
	return receipts
}

func (s *Session) flush(ctx context.Context) {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.conn.warn(s.conn.ack(ctx, s.takeDone()))
}
