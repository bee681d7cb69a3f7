package pgstore

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// defaultDedupWindowMillis is for an Idempotency-Key on a call that sends nowhere.
const defaultDedupWindowMillis = 600_000

// key identifies a row of the dedup table.
type key = [16]byte

// dedupKey is the twin of fn.dedup_key.
func dedupKey(destination core.Path, dedupID string) key {
	return hashKey("dedup " + string(destination) + " " + dedupID)
}

func idempotencyKey(i *core.Idempotency) key {
	return hashKey("idempotency " + i.Scope + "\x00" + i.Key)
}

func hashKey(text string) key {
	sum := sha256.Sum256([]byte(text))
	return key(sum[:16])
}

// remembered is the first use of a dedup_id or an Idempotency-Key.
type remembered struct {
	busy        bool // not known yet: another transaction holds the key
	sent        []core.Sent
	idempotent  bool
	fingerprint int64
	destination pgtype.Int8
	expiresAt   time.Time
}

// keyTable is one batch's dealings with the dedup table.
type keyTable struct {
	wanted []key
	known  map[key]remembered
	added  []key
}

func (b *keyTable) want(k key) { b.wanted = append(b.wanted, k) }

func (b *keyTable) remember(k key, first remembered) {
	b.known[k], b.added = first, append(b.added, k)
}

func (b *keyTable) queueLock(batch *pgx.Batch) {
	if len(b.wanted) == 0 {
		return
	}
	b.known = make(map[key]remembered, len(b.wanted))
	var n int
	var busy bool
	var ids []int64
	var fingerprint pgtype.Int8
	var sentAt pgtype.Timestamptz
	var answer []byte
	db.ScanRows(batch.Queue(`SELECT * FROM fn.lock_keys($1)`, b.wanted),
		[]any{&n, &busy, &ids, &sentAt, &fingerprint, &answer}, func() error {
			first := remembered{busy: busy, fingerprint: fingerprint.Int64, sent: decodeAnswer(answer)}
			for _, id := range ids {
				first.sent = append(first.sent, core.Sent{ID: core.MessageID(id), Timestamp: sentAt.Time})
			}
			b.known[b.wanted[n-1]] = first
			return nil
		})
}

func (b *keyTable) queueInsert(batch *pgx.Batch) {
	if len(b.added) == 0 {
		return
	}
	destinations := make([]pgtype.Int8, len(b.added))
	expiries := make([]time.Time, len(b.added))
	answers := make([][]byte, len(b.added))
	var ids, fingerprints sparse[int64]
	var times sparse[time.Time]
	for i, k := range b.added {
		first := b.known[k]
		destinations[i], expiries[i] = first.destination, first.expiresAt
		if first.idempotent {
			fingerprints.set(i, first.fingerprint)
			answers[i] = encodeAnswer(first.sent)
		} else {
			ids.set(i, int64(first.sent[0].ID))
			times.set(i, first.sent[0].Timestamp)
		}
	}
	batch.Queue(`
		INSERT INTO postern_store.dedup (key, destination_id, expires_at, message_id, sent_at, fingerprint, answer)
		SELECT unnest($1::uuid[]), unnest($2::bigint[]), unnest($3::timestamptz[]), unnest($4::bigint[]),
			unnest($5::timestamptz[]), unnest($6::bigint[]), unnest($7::bytea[])`,
		b.added, destinations, expiries, ids, times, fingerprints, answers)
}

// A stored answer has, for each message, its id and its Unix time in microseconds,
// both big-endian, and a byte: 0 for stored, 1 for duplicate, 2 for dropped.
const answerBytes = 17

func encodeAnswer(sent []core.Sent) []byte {
	answer := make([]byte, 0, len(sent)*answerBytes)
	for _, s := range sent {
		var fate byte
		if s.Duplicate {
			fate = 1
		} else if s.Dropped {
			fate = 2
		}
		answer = binary.BigEndian.AppendUint64(answer, uint64(s.ID))
		answer = append(binary.BigEndian.AppendUint64(answer, uint64(s.Timestamp.UnixMicro())), fate)
	}
	return answer
}

func decodeAnswer(answer []byte) (sent []core.Sent) {
	for ; len(answer) >= answerBytes; answer = answer[answerBytes:] {
		sent = append(sent, core.Sent{
			ID:        core.MessageID(binary.BigEndian.Uint64(answer)),
			Timestamp: time.UnixMicro(int64(binary.BigEndian.Uint64(answer[8:]))),
			Duplicate: answer[16] == 1,
			Dropped:   answer[16] == 2,
		})
	}
	return sent
}
