package pgstore

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/postern/postern/internal/core"
)

// Counted is what a dry run has found.
type Counted struct {
	Count  int64
	LastID core.MessageID
	Digest uint64 // of the ids, in whatever order they were found

	ids  []int64 // sorted once the dry run has ended
	room int64   // how many ids it may remember
	upTo int64   // later ids are left out, unless this is 0
}

// Recount prepares a second dry run. That leaves out messages later than any in c, and
// remembers the ids of the others, as long as there are no more than in c.
func (c Counted) Recount() *Counted { return &Counted{room: c.Count, upTo: int64(c.LastID)} }

func (c *Counted) add(ids []int64) {
	for _, id := range ids {
		hash := sha256.Sum256(binary.BigEndian.AppendUint64(nil, uint64(id)))
		c.Count, c.LastID, c.Digest = c.Count+1, max(c.LastID, core.MessageID(id)), c.Digest+binary.BigEndian.Uint64(hash[:])
		if c.Count <= c.room {
			c.ids = append(c.ids, id)
		}
	}
}

func (c *Counted) lacks(id int64) bool {
	_, found := slices.BinarySearch(c.ids, id)
	return !found
}
