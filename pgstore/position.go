package pgstore

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/core"
)

// view is which of a topic's transactions a listener has seen: those up to newest,
// except the open ones. It is a snapshot cut off at the topic's newest transaction,
// because that one is on disk, while a crash can hand later ids out again.
type view struct {
	newest   uint64
	newestAt int64    // when a message of newest was sent, in Unix microseconds; 0 if trimmed
	open     []uint64 // ascending, and below newest
}

// parseView cuts off a snapshot in PostgreSQL's text form.
func parseView(snapshot string, newest uint64, newestAt int64) view {
	v := view{newest: newest, newestAt: newestAt}
	for text := range strings.SplitSeq(snapshot[strings.LastIndexByte(snapshot, ':')+1:], ",") {
		if tx, err := strconv.ParseUint(text, 10, 64); err == nil && tx < newest {
			v.open = append(v.open, tx)
		}
	}
	return v
}

// snapshot returns v in PostgreSQL's text form.
func (v view) snapshot() string {
	open := make([]string, len(v.open))
	for i, tx := range v.open {
		open[i] = strconv.FormatUint(tx, 10)
	}
	return fmt.Sprintf("%d:%d:%s", v.oldestUnseen(), v.newest+1, strings.Join(open, ","))
}

func (v view) oldestUnseen() uint64 {
	if len(v.open) > 0 {
		return v.open[0]
	}
	return v.newest + 1
}

func (v view) sees(tx uint64) bool {
	_, open := slices.BinarySearch(v.open, tx)
	return tx <= v.newest && !open
}

// join returns the view that sees whatever either does.
func (v view) join(other view) view {
	if other.newest > v.newest {
		v, other = other, v
	}
	v.open = slices.DeleteFunc(slices.Clone(v.open), other.sees)
	return v
}

// Position is how far a live listener has read. Ids rise in send order but commit
// in any, so a bare id would miss late commits. A listener has seen all in one
// view and, of what a later view adds, the messages up to an id.
type Position struct {
	lineage int64
	topic   int64 // 0 in an event id of version 1
	seen    view
	next    view           // set only with after
	after   core.MessageID // 0 when all in seen is the whole story
	excused uint64         // trimming up to this transaction has been reported as a gap
}

// NotBefore moves p forward, so that it leads to nothing that limit had already
// seen. It reports false if the two cannot be compared.
func (p Position) NotBefore(limit Position) (Position, bool) {
	p.seen = p.seen.join(limit.seen)
	if p.after != 0 {
		p.next = p.next.join(limit.seen)
	}
	return p, p.lineage == limit.lineage
}

// Covers reports whether p has seen all that other had by its last whole view.
func (p Position) Covers(other Position) bool {
	return p.seen.newest >= other.seen.newest && !slices.ContainsFunc(p.seen.open, other.seen.sees)
}

// SameTopic reports whether both positions are from one topic, with no restore or failover in between.
func (p Position) SameTopic(other Position) bool {
	return p.lineage == other.lineage && (p.topic == other.topic || p.topic == 0 || other.topic == 0)
}

// Event ids are kept by clients, so their form has a version.
const positionVersion = 2

// String returns p as an event id.
func (p Position) String() string {
	b := binary.BigEndian.AppendUint64(append(make([]byte, 0, 64), positionVersion), uint64(p.lineage))
	b = binary.AppendUvarint(b, uint64(p.topic))
	b = p.seen.append(binary.AppendUvarint(binary.AppendUvarint(b, p.excused), uint64(p.after)))
	if p.after != 0 {
		b = p.next.append(b)
	}
	return base64.RawURLEncoding.EncodeToString(b)
}

func (v view) append(b []byte) []byte {
	for _, n := range []uint64{v.newest, uint64(v.newestAt), uint64(len(v.open))} {
		b = binary.AppendUvarint(b, n)
	}
	for _, tx := range v.open {
		b = binary.AppendUvarint(b, v.newest-tx)
	}
	return b
}

// ParsePosition reverses String, and reports false for any other text.
func ParsePosition(id string) (Position, bool) {
	b, err := base64.RawURLEncoding.DecodeString(id)
	if err != nil || len(b) < 9 || b[0] < 1 || b[0] > positionVersion {
		return Position{}, false
	}
	p, ok := Position{lineage: int64(binary.BigEndian.Uint64(b[1:]))}, true
	version := b[0]
	b = b[9:]
	number := func() uint64 {
		n, size := binary.Uvarint(b)
		if ok = ok && size > 0 && n < 1<<57; !ok {
			return 0
		}
		b = b[size:]
		return n
	}
	readView := func() view {
		v := view{newest: number(), newestAt: int64(number())}
		for n, previous := number(), uint64(0); ok && n > 0; n-- {
			tx := v.newest - number()
			ok = ok && previous < tx && tx < v.newest
			v.open, previous = append(v.open, tx), tx
		}
		return v
	}
	if version > 1 {
		p.topic = int64(number())
	}
	p.excused, p.after = number(), core.MessageID(number())
	if p.seen = readView(); p.after != 0 {
		p.next = readView()
	}
	return p, ok && len(b) == 0
}
