package pgstore

import (
	"cmp"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
)

// Offer is a Claim on a queue, to be made in the transaction of a send to it.
// Whatever the takers want beyond the ready messages, they get from the new ones.
type Offer struct {
	Claim
	Done func(Claimed, error) // is called once, and must not block
}

// Offers is called for each queue of a transaction that is about to send, with the
// number of messages on offer. It may return an Offer only if there are some.
type Offers func(queue core.Path, messages int) *Offer

// TakeOffers has f asked before sends.
func (s *Store) TakeOffers(f Offers) { s.offers.Store(&f) }

// SendIsNext reports whether a send to a queue is waiting for its turn. If so, an
// Offer will be asked for.
func (s *Store) SendIsNext(queue core.Path) bool {
	for _, sends := range []*batcher[*commit]{&s.flushedSends, &s.guardedSends} {
		if c, ok := sends.next(); ok && len(c.Sends) > 0 && c.Sends[0].Destination == queue {
			return true
		}
	}
	return false
}

// Among other destinations, an offer is worth its statement from this many messages on.
const worthOffer = 8

// askForOffers takes the number of messages for each destination of a batch. Unless
// they can be stored apart, only a sole destination gets an offer.
func (s *Store) askForOffers(rows map[core.Path]int, apart bool) map[core.Path]*Offer {
	ask := s.offers.Load()
	offers := map[core.Path]*Offer{}
	for path, n := range rows {
		if len(rows) > 1 && (!apart || n < worthOffer) {
			n = 0
		}
		if ask != nil && path.Kind() == core.Queue {
			if offer := (*ask)(path, n); offer != nil {
				offers[path] = offer
			}
		}
	}
	return offers
}

// parcel is the messages that one statement stores.
type parcel struct {
	calls    []*commit
	to       admission
	messages []*core.Message
	columns  messageColumns
	ids      []int64
	now      time.Time

	offer *Offer
	claim *claim
}

// add appends messages for the destination at an index of the admission.
func (p *parcel) add(destination int, messages ...*core.Message) {
	p.messages = append(p.messages, messages...)
	for _, m := range messages {
		p.columns.add(destination, m)
	}
}

// leasable reports whether the messages would be handed out at once and in their
// order, and fit into an answer beside what a claim may take.
func (p *parcel) leasable() bool {
	c := &p.columns
	return c.bytes <= batchBytes && len(c.delays)+len(c.deliverAts)+len(c.groupIDs) == 0 &&
		!slices.ContainsFunc(c.priorities, func(priority int16) bool { return priority != c.priorities[0] })
}

// The statements that store a parcel. $1 to $19 are its columns, and $23 on its claim.
const (
	admitted = `postern_store.admit($20) a, (SELECT postern_store.next_message_ids($21) AS ids, coalesce($22, clock_timestamp()) AS now OFFSET 0) n`
	judged   = `(SELECT $20::bigint[] AS ids, NULL::text[] AS refusals) a, (SELECT $21::bigint[] AS ids, $22::timestamptz AS now) n`

	enqueued           = `postern_store.enqueue(a.ids, a.refusals, n.now, n.ids, ` + columnParameters + `)`
	claimedAndEnqueued = `postern_store.claim($23, $24, $25::text::pg_snapshot, $26, $27, $28, $29, $30, $31, $32, $33) c,
		postern_store.enqueue(a.ids, a.refusals, n.now, n.ids, ` + columnParameters + `, CASE WHEN $34 THEN c.used END, $28, $29, $30, $31, $32, $33)`
)

// queueAdmitted leaves it to the database to find the destinations and make the ids.
func (p *parcel) queueAdmitted(b *pgx.Batch) {
	p.queue(b, `a.*, n.*`, admitted, []any{p.to.paths, len(p.messages), nil}, append(p.to.targets(), &p.ids, &p.now))
}

// queueJudged is for messages that have been admitted, and have their ids.
func (p *parcel) queueJudged(b *pgx.Batch) {
	p.queue(b, `NULL`, judged, []any{p.to.ids, p.ids, p.now}, []any{nil})
}

func (p *parcel) queue(b *pgx.Batch, columns, from string, args, targets []any) {
	args = append(p.columns.arguments(), args...)
	if p.offer == nil {
		scanRow(b.Queue(`SELECT `+columns+` FROM `+from+`, `+enqueued, args...), targets...)
		return
	}
	p.claim = newClaim(p.offer.Claim)
	scanRow(b.Queue(`SELECT `+columns+`, `+claimColumns+` FROM `+from+`, `+claimedAndEnqueued,
		append(append(args, p.claim.arguments()...), p.leasable())...), append(targets, p.claim.targets()...)...)
}

// unpack follows the parcel's transaction, whether it committed or not.
func (s *Store) unpack(p *parcel, err error) {
	if err != nil {
		if p.offer != nil {
			p.offer.Done(Claimed{}, err)
		}
		return
	}
	stored := make([]core.Message, 0, len(p.messages))
	var leasable []int64
	for i, sent := range p.messages {
		n := int(p.columns.to[i] - 1)
		if p.to.ids[n] == nil || p.to.refusals[n] != nil || sent.DelayMillis != 0 || !sent.DeliverAt.IsZero() {
			continue
		}
		m := *sent
		m.ID, m.Destination, m.Timestamp = core.MessageID(p.ids[i]), core.Path(p.to.paths[n]), p.now
		if ttl := *cmp.Or(m.TTLMillis, p.to.ttls[n]); ttl > 0 {
			m.ExpiresAt = p.now.Add(time.Duration(ttl) * time.Millisecond)
		}
		if m.CorrelateToSelf && m.CorrelationID == "" {
			m.CorrelationID = m.ID.String()
		}
		stored = append(stored, m)
	}
	s.recent.add(stored)
	if p.offer != nil {
		if len(stored) > 0 && p.leasable() {
			leasable = p.ids
		}
		p.offer.Done(s.claimed(p.claim, leasable, p.now), nil)
	}
}
