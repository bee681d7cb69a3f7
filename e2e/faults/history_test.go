package faults

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testkit/pgtest"
)

// history is what clients asked and were told, and what the database held at the
// end. The clients and the database share a clock.
type history struct {
	gateways    int // how many
	sources     []*source
	connections []*connection
	messages    []*message // by key
	calls       []*call
	leases      []*lease
	receives    []*receiveCall // on the watched sources
	listeners   []*listener
	stops       []stop
	breaks      []span // in which a connection to the database broke, or a gateway shut down
	crashes     []span // of the database
	failovers   []span
	surprises   []string // answers that the API does not allow

	sdkRequests int // the sends that the SDK made of its calls, retries included

	stored   map[int][]string // ids, by key
	ends     map[delivery]end
	failures map[attempt]time.Time
}

// source is a queue, a subscription or, as far as it applies, a live topic.
type source struct {
	path, destination string
	settings          string
	selective         bool   // it takes only marked messages
	ackMode           string // of its consumers
	transacted        bool   // its consumers ack in transactions
	sdk               bool   // its senders and its listener are the Go SDK's
	rivals            int    // further consumers on each gateway, whose claims share batches

	// A watched source has this many consumers, and the history holds all their
	// receives. They use no streams or selectors, and never hang up.
	watchers int

	// The consumers of these use connections. An exclusive source's leases last an hour,
	// and on a followed one a consumer takes several messages of a group.
	exclusive, followed bool
}

func (s *source) watched() bool { return s.watchers > 0 }

func (s *source) connected() bool { return s.exclusive || s.followed }

// roaming says that its clients move between gateways, so all of them may be waiting on one that is stopped.
func (s *source) roaming() bool { return s.watched() || s.connected() || s.sdk }

func (s *source) leaseTime() time.Duration {
	if s.exclusive {
		return time.Hour
	}
	return leaseTime
}

func (s *source) wants(m *message) bool {
	return m.destination == s.destination && (m.marked || !s.selective)
}

// outcome is what a client knows of a call, over all its tries.
type outcome int

const (
	untried outcome = iota
	refused
	unknown
	confirmed
)

type span struct{ began, ended time.Time }

// call is a send or a transaction.
type call struct {
	span
	outcome  outcome
	messages []*message
	acks     []*lease
}

// message is one that a client tried to send. Its body starts with its key, and
// keys rise within a call.
type message struct {
	key           int
	call          *call
	destination   string
	group         string
	priority      int
	marked        bool
	nonPersistent bool
	digest        uint32
	id            string // if it was confirmed
}

func keyOf(body string) int {
	digits, _, _ := strings.Cut(body, " ")
	key, err := strconv.Atoi(digits)
	if err != nil {
		return -1
	}
	return key
}

func digestOf(destination, group string, priority int, properties, body string) uint32 {
	return crc32.ChecksumIEEE(fmt.Append(nil, destination, "|", group, "|", priority, "|", properties, "|", body))
}

// sighting is a message as a client got it.
type sighting struct {
	key     int
	id      string
	digest  uint32
	gateway int
	at      time.Time
}

type delivery struct {
	key    int
	source string
}

// lease is a sighting on a source. from and until are the database's.
type lease struct {
	sighting
	source      *source
	count       int
	from, until time.Time
	connection  *connection
	leaders     []*lease // the earlier ones of its group, or with no group of its source, that the client had in hand

	ackedAt  time.Time // when the client began a plain ack
	nackedAt time.Time // when the client began to hand it back
	released bool      // that nack asked for no delivery to be counted
	ack      outcome   // of a plain ack; a transaction's is in its call
}

func (l *lease) delivery() delivery { return delivery{l.key, l.source.path} }

// attempt is a delivery at one of its counts.
type attempt struct {
	delivery
	count int
}

// connection is one whose opening was confirmed. A time is zero if the thing did not happen.
type connection struct {
	id       string
	timeout  time.Duration
	beats    []*beat // the first is the request that opened it
	clientID string
	named    time.Time // when the client ID was confirmed

	// When the client stopped its heartbeats, began to close it, and began to detach it.
	abandoned, closed, detached time.Time
	// When a client that had not abandoned it was told that it had ended.
	lost time.Time
}

// beat is one try at a heartbeat.
type beat struct {
	began   time.Time
	gateway int
	outcome outcome
}

func (k *connection) lastConfirmed() *beat {
	for _, b := range slices.Backward(k.beats[1:]) {
		if b.outcome == confirmed {
			return b
		}
	}
	return k.beats[0]
}

// receiveCall is one receive on a watched source.
type receiveCall struct {
	span
	source  *source
	gateway int
	max     int
	outcome outcome
	leases  []*lease // in the order of the response
}

// listener is one client of a live topic, over all its connections.
type listener struct {
	source    *source
	stretches []*stretch
}

// stretch starts with a listener's first ready or with a gap.
type stretch struct {
	began     time.Time
	sightings []sighting
}

// stop is a time in which one gateway did nothing, and the database was there.
type stop struct {
	span
	gateway int
}

// end is a delivery's row in postern.deliveries.
type end struct {
	state       string
	count       int
	first, last time.Time // from its first lease until it was finished or, if it is dead, last leased
}

// readEnds fills in what the database holds, through the public views.
func (h *history) readEnds(r *rig) {
	ctx, conn := r.t.Context(), pgtest.Connect(r.t, r.databaseURL())
	each := func(query string, targets []any, f func()) {
		rows, _ := conn.Query(ctx, query) // rows carry the error
		if _, err := pgx.ForEachRow(rows, targets, func() error { f(); return nil }); err != nil {
			r.t.Fatal(err)
		}
	}
	h.stored, h.ends, h.failures = map[int][]string{}, map[delivery]end{}, map[attempt]time.Time{}
	keys := map[string]int{}
	var id, text string
	var e end
	each(`BEGIN ISOLATION LEVEL REPEATABLE READ`, nil, nil)
	each(`SELECT id, encode(substr(body, 1, 12), 'escape') FROM postern.messages`, []any{&id, &text}, func() {
		key := keyOf(text)
		keys[id], h.stored[key] = key, append(h.stored[key], id)
	})
	each(`SELECT message_id, source, state, delivery_count, coalesce(first_delivered_at, 'epoch'),
			coalesce(finished_at, last_delivered_at, 'epoch') FROM postern.deliveries`,
		[]any{&id, &text, &e.state, &e.count, &e.first, &e.last}, func() {
			d := delivery{keys[id], text}
			if _, twice := h.ends[d]; twice {
				h.surprises = append(h.surprises, fmt.Sprintf("postern.deliveries has %v twice", d))
			}
			h.ends[d] = e
		})
	each(`SELECT message_id, source, delivery_count, failed_at FROM postern.failures`, []any{&id, &text, &e.count, &e.last}, func() {
		h.failures[attempt{delivery{keys[id], text}, e.count}] = e.last
	})
}
