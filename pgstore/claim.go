package pgstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
)

// A place orders a source's ready deliveries: a band for each priority, highest
// first, and message ids within the band.
const (
	bandBits  = 59
	bands     = 10
	lastPlace = bands<<bandBits - 1
)

// Cursor is where a source's next claim may start. The zero Cursor starts at the
// very beginning, which is always right and may be slow.
type Cursor struct {
	seen   *string // a snapshot
	floors []int64 // under seen, no ready row lay below its band's floor, or in a band without one
}

// Fresh reports whether c is the zero Cursor, or has only been lowered.
func (c Cursor) Fresh() bool { return c.seen == nil }

// Lower returns a cursor that starts no later than the given places.
func (c Cursor) Lower(places ...int64) Cursor {
	return Cursor{c.seen, slices.Concat(c.floors, places)}
}

// Taker is one consumer's share of a claim.
type Taker struct {
	Max   int
	Lease time.Duration // 0 is the source's
	Label string

	// Windowed is for a stream, which waits to hear that its leases have ended.
	Windowed bool
	// A dups_ok stream numbers its deliveries from Seq.
	Stream, Seq int64
}

// Claim asks for deliveries for takers, who are served in order.
type Claim struct {
	Source *Source
	Takers []Taker
	Cursor Cursor
	Places []int64 // if set, these rows alone, as the Search that gave Cursor found them

	// Unflushed is for leases that will be acked, with a flush, before anyone sees them.
	Unflushed bool
}

// Status is whether a source is handing messages out.
type Status string

// The statuses of a source.
const (
	Serving Status = "ok"
	Stale   Status = "stale" // it has changed or gone since it was looked up
	Paused  Status = "paused"
	Full    Status = "full" // at its max_in_flight
)

// Claimed is the result of a Claim.
type Claimed struct {
	Status   Status
	Leases   []Lease
	Cursor   Cursor
	LeftOver bool // ready rows may remain, and nobody will be woken for them
	Spent    bool // it took all that it could: any that remain are held by others
}

// Lease is one delivery that a claim took.
type Lease struct {
	Taker         int
	Receipt       core.Receipt
	DeliveryCount int
	From, Until   time.Time
	Size          int // bytes of body and properties
}

// claim is a Claim on its way through a transaction.
type claim struct {
	Claim
	starts []int32
	nonces []int64

	// What postern_store.claim returned.
	status    Status
	next      Cursor
	leftOver  bool
	claimedAt pgtype.Timestamptz
	ids       []int64
	counts    []int32
	sizes     []int32
	used      pgtype.Int4
}

func newClaim(request Claim) *claim {
	c := &claim{Claim: request}
	wanted := 0
	for _, t := range c.Takers {
		c.starts = append(c.starts, int32(wanted+1))
		wanted += t.Max
	}
	if c.Places != nil {
		wanted = min(wanted, len(c.Places))
	}
	random := make([]byte, 8*wanted)
	_, _ = rand.Read(random) // never fails
	c.nonces = make([]int64, wanted)
	for i := range c.nonces {
		c.nonces[i] = int64(binary.LittleEndian.Uint64(random[8*i:])) &^ awaitedBit
	}
	for i, t := range c.Takers {
		if t.Windowed || c.Source.Gated {
			for n := int(c.starts[i]) - 1; n < min(int(c.starts[i])-1+t.Max, wanted); n++ {
				c.nonces[n] |= awaitedBit
			}
		}
	}
	return c
}

// awaitedBit, in a nonce, says that some gateway may be waiting for the lease to end.
// Other leases end without a NOTIFY, which would cost about a tenth of a busy queue's rate.
const awaitedBit = 1

func awaited(receipts []core.Receipt) bool {
	return slices.ContainsFunc(receipts, func(r core.Receipt) bool { return r.Nonce&awaitedBit != 0 })
}

// Claim leases ready deliveries. Claims on all sources share one commit.
func (s *Store) Claim(request Claim) (Claimed, error) {
	c := newClaim(request)
	// Most claims get far fewer than they want, so a batch is bounded by their number.
	if err := s.claims.do(c, batchRows/100, 0); err != nil {
		return Claimed{}, err
	}
	return s.claimed(c, nil, time.Time{}), nil
}

func (s *Store) runClaims(calls []*claim) error {
	// Every gateway takes the locks of max_in_flight in the same order.
	calls = slices.SortedStableFunc(slices.Values(calls), func(a, b *claim) int { return cmp.Compare(a.Source.ID, b.Source.ID) })
	m := reading
	if slices.ContainsFunc(calls, func(c *claim) bool { return !c.Unflushed }) {
		m = leasing
	}
	// A cursor that starts at the beginning may have a long walk over dead rows.
	ctx, cancel := s.closing, context.CancelFunc(func() {})
	if !slices.ContainsFunc(calls, func(c *claim) bool { return c.Cursor.Fresh() }) {
		ctx, cancel = s.batchContext(0)
	}
	defer cancel()
	return s.write(ctx, m, func(b *pgx.Batch) {
		for _, c := range calls {
			scanRow(b.Queue(`SELECT `+claimColumns+` FROM postern_store.claim($1, $2, $3::text::pg_snapshot, $4, $5, $6, $7, $8, $9, $10, $11) c`,
				c.arguments()...), c.targets()...)
		}
	})
}

func (c *claim) arguments() []any {
	n := len(c.Takers)
	leases, labels, streams, seqs := make([]int64, n), make([]string, n), make([]int64, n), make([]int64, n)
	for i, t := range c.Takers {
		leases[i], labels[i], streams[i], seqs[i] = cmp.Or(t.Lease, c.Source.Lease).Milliseconds(), t.Label, t.Stream, t.Seq
	}
	floors := c.Cursor.floors
	if c.Cursor.Fresh() {
		floors = make([]int64, bands)
		for band := range floors {
			floors[band] = int64(band) << bandBits
		}
	}
	return []any{c.Source.ID, c.Source.version, c.Cursor.seen, floors, c.Places, c.nonces, c.starts, leases, labels, streams, seqs}
}

const claimColumns = `c.status, c.seen::text, c.floors, c.left_over, c.claimed_at, c.ids, c.counts, c.used,
	ARRAY(SELECT coalesce((SELECT size FROM postern_store.deliveries WHERE message_id = u.id ORDER BY source_id LIMIT 1), 0) FROM unnest(c.ids) u (id))`

func (c *claim) targets() []any {
	return []any{(*string)(&c.status), &c.next.seen, &c.next.floors, &c.leftOver, &c.claimedAt, &c.ids, &c.counts, &c.used, &c.sizes}
}

// claimed sums up a committed claim. The messages that were stored in the same
// statement at sentAt, if it had nonces to spare for them, come after its own.
func (s *Store) claimed(c *claim, sent []int64, sentAt time.Time) Claimed {
	result := Claimed{Status: c.status, Cursor: c.next, LeftOver: c.leftOver, Spent: c.used.Valid}
	if c.next.Fresh() {
		result.Cursor = c.Cursor
	}
	ids := c.ids
	if c.used.Valid {
		ids = append(ids, sent[:min(len(sent), len(c.nonces)-len(ids))]...)
	}
	result.Leases = make([]Lease, len(ids))
	taker := 0
	for i, id := range ids {
		for taker+1 < len(c.starts) && int(c.starts[taker+1]) <= i+1 {
			taker++
		}
		lease := Lease{
			Taker: taker, DeliveryCount: 1, From: sentAt,
			Receipt: core.Receipt{SourceID: c.Source.ID, MessageID: core.MessageID(id), Nonce: c.nonces[i]},
		}
		if i < len(c.counts) {
			lease.DeliveryCount, lease.From, lease.Size = int(c.counts[i]), c.claimedAt.Time, int(c.sizes[i])
		}
		if lease.Size == 0 { // it may have been stored since the statement began
			lease.Size = s.recentSize(id)
		}
		length := cmp.Or(c.Takers[taker].Lease, c.Source.Lease)
		if lease.Until = lease.From.Add(length); length <= timerHorizon {
			s.timer.set(lease.Until, lease.From)
		}
		result.Leases[i] = lease
	}
	return result
}

// FirstPlaces returns the first ready place of each source that has one, using
// no cursor. It stands behind the cursors: a wrong one can only delay a message.
func (s *Store) FirstPlaces(ctx context.Context, sources []int64) (map[int64]int64, error) {
	places := map[int64]int64{}
	var source, place int64
	err := s.read(ctx, func(b *pgx.Batch) {
		scanRows(b.Queue(`
			SELECT s.id, d.place FROM unnest($1::bigint[]) s (id), LATERAL (
				SELECT place FROM postern_store.deliveries WHERE source_id = s.id AND place IS NOT NULL ORDER BY place LIMIT 1) d`,
			sources), []any{&source, &place}, func() error {
			places[source] = place
			return nil
		})
	})
	return places, err
}
