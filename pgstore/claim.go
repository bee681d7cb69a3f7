package pgstore

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/selectors"
)

// maxLeases bounds the work of one batch. Claims beyond it come back as More.
const maxLeases = 4096

// Share is one consumer's part of a claim.
type Share struct {
	Max   int
	Lease time.Duration // 0 is the source's

	Label, Caller string
	Kind          core.ConsumerKind
	Connection    core.ConnectionID

	// Together says that the consumer is likely to ack all that it gets in one call.
	Together bool
	// Windowed is for a stream, which waits to hear that its leases have ended.
	Windowed bool
	// A dups_ok stream numbers its deliveries from Seq.
	Stream, Seq int64
}

// Claim asks one source for deliveries. Its shares are served in order.
type Claim struct {
	Source *Source
	Shares []Share
	Cursor Cursor  // from Seek, an earlier claim or a Search
	Places []int64 // if set, these rows alone, as the Search that gave Cursor found them

	Followers Followers

	// Unflushed is for leases that will be acked, with a flush, before anyone sees them.
	Unflushed bool
}

// Followers says which messages a claim takes from behind their groups' heads. One that takes any has a single share.
type Followers struct {
	PerGroup int                 // the most messages of one group; 0 for heads alone
	Selector *selectors.Selector // that they must match
	Held     []core.Receipt      // if set, it takes only from these receipts' groups, and needs no cursor
}

// Status is how a source stands after a claim.
type Status string

// The statuses of fn.claimed.
const (
	Drained Status = "ok"      // nothing is left
	More    Status = "more"    // another claim at once may get more
	Blocked Status = "blocked" // others have locked what is left, and wake nobody if they roll back
	Full    Status = "full"    // it must wait for leases to end
	Paused  Status = "paused"
	Stale   Status = "stale" // it has changed or gone since it was looked up

	Throttled Status = "throttled" // by its max_rate
	Standby   Status = "standby"   // it is exclusive, and serves another connection
)

// Claimed is the result of a Claim.
type Claimed struct {
	Status Status
	Cursor Cursor        // for the next claim; Fresh if there is no new one
	Leases [][]Lease     // for each share
	Wait   time.Duration // until a Throttled source allows the next message
}

// Lease is one delivery that a claim took.
type Lease struct {
	Receipt       core.Receipt
	DeliveryCount int
	From, Until   time.Time
	Size          int // bytes of body and properties
}

// claimBatch is the claims of a Batch, as fn.apply takes them.
type claimBatch struct {
	claims  []Claim
	columns claimColumns
	shares  shareColumns
	nonces  []int64

	// From fn.apply.
	statuses                  []string
	seens, floors             []pgtype.Text
	waits                     []float64
	lost                      []int64
	leaseShares, leaseLengths []int32
	leaseTimes                []time.Time
	leaseIDs, leaseNonces     []int64
	leaseSizes, leaseCounts   []int32
}

func (c *claimBatch) targets() []any {
	return []any{
		&c.statuses, &c.seens, &c.floors, &c.waits, &c.lost, &c.leaseShares, &c.leaseLengths, &c.leaseTimes,
		&c.leaseIDs, &c.leaseNonces, &c.leaseSizes, &c.leaseCounts,
	}
}

// claimColumns is the twin of fn.claim_columns.
type claimColumns struct {
	sources                       []int64
	versions                      [][16]byte
	seens                         []*string
	places                        []string
	exact, asRuns                 []bool
	firstSlots, firstNew, lastNew []int32
	perGroups                     sparse[int32]
	programs, heldNonces          sparse[string]
}

func (c *claimColumns) arguments() []any {
	return []any{c.sources, c.versions, c.seens, c.places, c.exact, c.asRuns, c.firstSlots, c.firstNew, c.lastNew, c.perGroups, c.programs, c.heldNonces}
}

// setFollowers returns the ids of the held messages, which go where a claim's places would.
func (c *claimColumns) setFollowers(row int, f Followers) (held []int64) {
	c.perGroups.set(row, int32(f.PerGroup))
	if f.Selector != nil {
		c.programs.set(row, string(compileSelector(f.Selector)))
	}
	var nonces []int64
	for _, r := range f.Held {
		held, nonces = append(held, int64(r.MessageID)), append(nonces, r.Nonce)
	}
	if held != nil {
		c.heldNonces.set(row, arrayLiteral(nonces))
	}
	return held
}

// shareColumns is the twin of fn.share_columns.
type shareColumns struct {
	firstSlots     []int32
	leaseMillis    []int64
	consumers      []string
	awaited        []bool
	streams, seqs  []int64
	connections    sparse[int64]
	callers, kinds sparse[string]
}

func (c *shareColumns) arguments() []any {
	return []any{c.firstSlots, c.leaseMillis, c.consumers, c.awaited, c.streams, c.seqs, c.connections, c.callers, c.kinds}
}

func (c *shareColumns) add(share Share, source *Source, slot int32) {
	row := len(c.firstSlots)
	c.firstSlots, c.leaseMillis = append(c.firstSlots, slot), append(c.leaseMillis, cmp.Or(share.Lease, source.Lease).Milliseconds())
	c.consumers, c.awaited = append(c.consumers, share.Label), append(c.awaited, share.Windowed || source.capped)
	c.streams, c.seqs = append(c.streams, share.Stream), append(c.seqs, share.Seq)
	if share.Connection != 0 {
		c.connections.set(row, int64(share.Connection))
	}
	if share.Caller != "" {
		c.callers.set(row, share.Caller)
	}
	if share.Kind == core.ByStream || share.Kind == core.ByPush {
		c.kinds.set(row, string(share.Kind))
	}
}

func newClaimBatch(claims []Claim, sends *sendBatch) *claimBatch {
	c := &claimBatch{claims: claims}
	columns, shares := &c.columns, &c.shares
	slot := int32(1)
	for row, claim := range claims {
		places, first, end := claim.Places, 0, 0
		if claim.Followers.PerGroup > 0 {
			places = append(columns.setFollowers(row, claim.Followers), places...)
		}
		exact := places != nil
		if !exact {
			if places = claim.Cursor.floors; !claim.Source.Gated {
				first, end = sends.leasable(claim.Source.Path)
			}
		}
		columns.sources, columns.versions = append(columns.sources, claim.Source.ID), append(columns.versions, claim.Source.version)
		columns.seens, columns.places = append(columns.seens, claim.Cursor.seen), append(columns.places, arrayLiteral(places))
		columns.exact, columns.asRuns = append(columns.exact, exact), append(columns.asRuns, claim.asRuns())
		columns.firstSlots = append(columns.firstSlots, slot)
		columns.firstNew, columns.lastNew = append(columns.firstNew, int32(first+1)), append(columns.lastNew, int32(end))
		for _, share := range claim.Shares {
			shares.add(share, claim.Source, slot)
			slot += int32(share.Max)
		}
	}
	columns.firstSlots, shares.firstSlots = append(columns.firstSlots, slot), append(shares.firstSlots, slot)
	c.nonces = randomNonces(min(int(slot)-1, maxLeases))
	return c
}

// asRuns reports whether the claim's leases are worth storing as runs (see runs.sql).
func (c Claim) asRuns() bool {
	return c.Source.Path.Kind() == core.Queue && !c.Source.capped && !slices.ContainsFunc(c.Shares, func(s Share) bool { return !s.Together || s.Windowed })
}

func randomNonces(count int) []int64 {
	random := make([]byte, 8*count)
	_, _ = rand.Read(random) // never fails
	nonces := make([]int64, count)
	for i := range nonces {
		nonces[i] = int64(binary.LittleEndian.Uint64(random[8*i:])) &^ core.AwaitedBit
	}
	return nonces
}

func (c *claimBatch) results() []Claimed {
	results := make([]Claimed, len(c.claims))
	byShare := make([][]Lease, len(c.shares.leaseMillis))
	sources := make([]int64, 0, len(byShare))
	for i, claim := range c.claims {
		results[i] = Claimed{Status: Status(c.statuses[i]), Leases: byShare[len(sources):][:len(claim.Shares)]}
		results[i].Wait = time.Duration(c.waits[i] * float64(time.Millisecond))
		if c.seens[i].Valid {
			results[i].Cursor = Cursor{&c.seens[i].String, parseArrayLiteral(c.floors[i].String)}
		}
		for range claim.Shares {
			sources = append(sources, claim.Source.ID)
		}
	}
	n := 0
	for part, share := range c.leaseShares {
		share--
		from := c.leaseTimes[part]
		until := from.Add(time.Duration(c.shares.leaseMillis[share]) * time.Millisecond)
		byShare[share] = slices.Grow(byShare[share], int(c.leaseLengths[part]))
		for end := n + int(c.leaseLengths[part]); n < end; n++ {
			byShare[share] = append(byShare[share], Lease{
				Receipt:       core.Receipt{SourceID: sources[share], MessageID: core.MessageID(c.leaseIDs[n]), Nonce: c.leaseNonces[n]},
				DeliveryCount: int(c.leaseCounts[n]), From: from, Until: until, Size: int(c.leaseSizes[n]),
			})
		}
	}
	return results
}
