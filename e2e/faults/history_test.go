package faults

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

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
	pushes      []*push
	moves       []*move
	stops       []stop
	breaks      []span // in which a connection to the database broke, or a gateway shut down
	crashes     []span // of the database
	failovers   []span
	surprises   []string // answers that the API does not allow

	sdkRequests int // the sends that the SDK made of its calls, retries included

	stored, copies map[int][]messageID // by key; the copies are those that a move made
	ends           map[delivery]*end   // equal ones may be shared
	failures       map[attempt]time.Time
	rows           map[int]bool // of the application's table, by the key of the first message in their transaction
}

// outcome is what a client knows of a call, over all its tries.
type outcome int

const (
	untried outcome = iota
	refused
	unknown
	confirmed
)

// call is a send or a transaction.
type call struct {
	span
	outcome  outcome
	messages []*message
	acks     []*lease

	application *application // if it was an application's transaction in SQL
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
	endsInY       bool
	nonPersistent bool
	seen          bool // by a consumer that acks
	digest        uint32
	delay         time.Duration // from when its call began
	id            messageID     // if it was confirmed
}

// messageID is a number, since a long run keeps several for each of millions of messages.
type messageID uint64

// parseID returns 0, which no message has, for a malformed id.
func parseID(text string) messageID {
	n, _ := strconv.ParseUint(strings.TrimPrefix(text, "ID:"), 16, 64)
	return messageID(n)
}

func (id messageID) String() string { return fmt.Sprintf("ID:%016x", uint64(id)) }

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
	id      messageID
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
	choice      *choice // its consumer's
	connection  *connection
	leaders     []*lease // the earlier ones of its group, or with no group of its source, that the client had in hand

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
	choice  *choice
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
	copy        messageID // if it was forwarded
}

// endOf returns the zero end for a delivery that the database does not have.
func (h *history) endOf(d delivery) end {
	if e := h.ends[d]; e != nil {
		return *e
	}
	return end{}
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
	h.stored, h.copies, h.rows = make(map[int][]messageID, len(h.messages)), map[int][]messageID{}, map[int]bool{}
	h.ends, h.failures = make(map[delivery]*end, len(h.messages)), map[attempt]time.Time{}
	keys := make(map[messageID]int, len(h.messages))
	var id, path, text string
	var key int
	var e end
	each(`BEGIN ISOLATION LEVEL REPEATABLE READ`, nil, nil)
	each(`SELECT id, destination, encode(substr(body, 1, 12), 'escape') FROM postern.messages`, []any{&id, &path, &text}, func() {
		key, id, ids := keyOf(text), parseID(id), h.stored
		if path == moved {
			ids = h.copies
		}
		keys[id], ids[key] = key, append(ids[key], id)
	})
	last := &end{}
	each(`SELECT message_id, source, state, delivery_count, coalesce(first_delivered_at, 'epoch'),
			coalesce(finished_at, last_delivered_at, 'epoch'), coalesce(copy_id, '') FROM postern.deliveries`,
		[]any{&id, &path, &e.state, &e.count, &e.first, &e.last, &text}, func() {
			d := delivery{keys[parseID(id)], unique.Make(path).Value()}
			if h.ends[d] != nil {
				h.surprises = append(h.surprises, fmt.Sprintf("postern.deliveries has %v twice", d))
			}
			if e.copy = parseID(text); e != *last {
				last = new(e)
			}
			h.ends[d] = last
		})
	each(`SELECT message_id, source, delivery_count, failed_at FROM postern.failures`, []any{&id, &path, &e.count, &e.last}, func() {
		h.failures[attempt{delivery{keys[parseID(id)], path}, e.count}] = e.last
	})
	if slices.ContainsFunc(h.calls, func(c *call) bool { return c.application != nil }) {
		each(`SELECT key FROM work`, []any{&key}, func() { h.rows[key] = true })
	}
}
