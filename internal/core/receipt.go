package core

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
)

// Receipt is a consumer's proof of one lease. The zero Receipt matches nothing.
type Receipt struct {
	SourceID  int64
	MessageID MessageID
	Nonce     int64 // random, and new each time the message is handed out
}

const receiptBytes = 24

// AwaitedBit, in a nonce, says that some gateway may be waiting for the lease to end.
// Other leases end without a NOTIFY, which would cost about a tenth of a busy queue's rate.
const AwaitedBit = 1

// Awaited reports whether the receipt has AwaitedBit.
func (r Receipt) Awaited() bool { return r.Nonce&AwaitedBit != 0 }

// Compare orders receipts by source, message and nonce.
func (r Receipt) Compare(other Receipt) int {
	return cmp.Or(cmp.Compare(r.SourceID, other.SourceID), cmp.Compare(r.MessageID, other.MessageID), cmp.Compare(r.Nonce, other.Nonce))
}

// String returns the opaque form, which postern.ack decodes too: the three
// numbers, big-endian, in URL-safe base64. The first byte is always 0, and is the
// version of this form.
func (r Receipt) String() string { return string(r.Append(nil)) }

// Append appends what String returns.
func (r Receipt) Append(b []byte) []byte {
	var raw [receiptBytes]byte
	binary.BigEndian.PutUint64(raw[0:], uint64(r.SourceID))
	binary.BigEndian.PutUint64(raw[8:], uint64(r.MessageID))
	binary.BigEndian.PutUint64(raw[16:], uint64(r.Nonce))
	return base64.RawURLEncoding.AppendEncode(b, raw[:])
}

// ParseReceipt reverses String. Text that is no receipt gives the zero Receipt,
// so that it fails alone, as lease_lost, and not the call that carries it.
func ParseReceipt(text string) Receipt {
	var raw [receiptBytes]byte
	if len(text) != base64.RawURLEncoding.EncodedLen(receiptBytes) {
		return Receipt{}
	}
	if n, err := base64.RawURLEncoding.Decode(raw[:], []byte(text)); err != nil || n != receiptBytes {
		return Receipt{}
	}
	return Receipt{
		SourceID:  int64(binary.BigEndian.Uint64(raw[0:])),
		MessageID: MessageID(binary.BigEndian.Uint64(raw[8:])),
		Nonce:     int64(binary.BigEndian.Uint64(raw[16:])),
	}
}
