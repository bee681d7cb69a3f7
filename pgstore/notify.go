package pgstore

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// A notification on the channel is the sending gateway's name and then source ids,
// marked r for readied or s for settled: "K3QF7ZPA r12 s12 r40". An empty one, as
// postern.send makes, asks gateways to poll.
const (
	channel    = "postern"
	maxPayload = 7900 // PostgreSQL allows 8,000 bytes

	probeEvery = 3 * time.Second
)

// notifier passes this gateway's hints to the others. NOTIFY holds a cluster-wide
// lock until its commit is flushed, so it is never part of a send: it follows in
// a transaction that has nothing to flush, with all that has gathered meanwhile.
type notifier struct {
	name    string
	pending signal

	mu    sync.Mutex
	hints map[notice]struct{}
}

type notice struct {
	mark   byte
	source int64
}

func (n *notifier) init() {
	n.name, n.pending, n.hints = rand.Text()[:8], newSignal(), map[notice]struct{}{}
}

func (n *notifier) add(h Hints) {
	if len(h.Readied)+len(h.Settled) == 0 {
		return
	}
	n.mu.Lock()
	for _, id := range h.Readied {
		n.hints[notice{'r', id}] = struct{}{}
	}
	for _, id := range h.Settled {
		n.hints[notice{'s', id}] = struct{}{}
	}
	n.mu.Unlock()
	n.pending.raise()
}

func (n *notifier) take() (payloads []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	payload := []byte(n.name)
	for hint := range n.hints {
		delete(n.hints, hint)
		payload = strconv.AppendInt(append(payload, ' ', hint.mark), hint.source, 10)
		if len(payload) > maxPayload || len(n.hints) == 0 {
			payloads, payload = append(payloads, string(payload)), payload[:len(n.name)]
		}
	}
	return payloads
}

func (s *Store) runNotifier() {
	for open := true; open; {
		open = s.pause(time.Hour, s.notifier.pending) // and once more on closing
		for _, payload := range s.notifier.take() {
			timeout := pollTimeout
			if !open {
				timeout = 200 * time.Millisecond
			}
			ctx, cancel := context.WithTimeout(context.Background(), timeout)
			_, err := s.pool.Exec(ctx, `SELECT pg_notify($1, $2)`, channel, payload)
			cancel()
			if err != nil {
				s.log.Debug("could not notify the other gateways, which will poll", "error", err)
				break
			}
		}
	}
}

// listen keeps one connection listening until the store closes.
func (s *Store) listen(config *pgx.ConnConfig) {
	config = config.Copy()
	config.RuntimeParams["application_name"] += " listener"
	for wait := time.Duration(0); s.pause(wait, nil); wait = min(2*wait+50*time.Millisecond, time.Second) {
		conn, err := pgx.ConnectConfig(s.closing, config)
		if err == nil {
			wait = 0
			err = s.hear(conn)
			hangUp(conn)
		}
		if s.closing.Err() == nil && wait == 0 {
			s.log.Warn("not listening for wake-ups; polling meanwhile", "error", err)
		}
	}
}

func (s *Store) hear(conn *pgx.Conn) error {
	defer s.listening.Store(false)
	for first := true; ; first = false {
		// Repeating LISTEN is the probe that finds a silently dead connection.
		ctx, cancel := context.WithTimeout(s.closing, pollTimeout)
		_, err := conn.Exec(ctx, `LISTEN `+channel)
		cancel()
		if err != nil {
			return err
		}
		if first {
			s.listening.Store(true)
			s.pollNow.raise() // for what was missed
		}
		ctx, cancel = context.WithTimeout(s.closing, probeEvery)
		for err == nil {
			err = s.hearOne(ctx, conn)
		}
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func (s *Store) hearOne(ctx context.Context, conn *pgx.Conn) error {
	n, err := conn.WaitForNotification(ctx)
	if err != nil {
		return err
	}
	words := strings.Fields(n.Payload)
	if len(words) == 0 {
		s.pollNow.raise()
	} else if words[0] != s.notifier.name {
		s.tell(Hints{Readied: marked(words[1:], "r"), Settled: marked(words[1:], "s")})
	}
	return nil
}

func marked(words []string, mark string) (ids []int64) {
	for _, word := range words {
		if digits, ok := strings.CutPrefix(word, mark); ok {
			if id, err := strconv.ParseInt(digits, 10, 64); err == nil {
				ids = append(ids, id)
			}
		}
	}
	return ids
}
