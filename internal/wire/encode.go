package wire

import (
	"strconv"
	"time"

	"github.com/postern/postern/internal/core"
)

// AppendMessage appends a received message's JSON, on one line. With typed,
// every number among its properties names its JMS type.
func AppendMessage(b []byte, m *core.Message, typed bool) []byte {
	return AppendMessageInPieces(b, m, typed, func(b []byte) ([]byte, bool) { return b, true })
}

// Spill may take what has been encoded so far. It returns what is left, and whether to go on.
type Spill func([]byte) (left []byte, more bool)

// AppendMessageInPieces is AppendMessage, and between the pieces of a large body
// it lets spill take what there is so far. It gives up if spill wants no more.
func AppendMessageInPieces(b []byte, m *core.Message, typed bool, spill Spill) []byte {
	b = appendHeaders(b, m, typed)
	if m.Receipt != (core.Receipt{}) {
		b = append(m.Receipt.Append(append(b, `,"receipt":"`...)), '"')
	}
	return append(appendBody(b, m, typed, spill), '}')
}

// appendHeaders leaves the object open.
func appendHeaders(b []byte, m *core.Message, typed bool) []byte {
	b = append(m.ID.Append(append(b, `{"id":"`...)), '"')
	b = appendText(b, `,"destination":`, string(m.Destination))
	b = appendText(b, `,"source":`, string(m.Source))
	b = appendTime(b, `,"timestamp":`, m.Timestamp)
	b = appendTime(b, `,"expires_at":`, m.ExpiresAt)
	b = appendTime(b, `,"deliver_at":`, m.DeliverAt)
	b = strconv.AppendInt(append(b, `,"priority":`...), int64(m.Priority), 10)
	b = appendText(b, `,"delivery_mode":`, m.DeliveryMode())
	b = appendText(b, `,"type":`, m.Type)
	b = appendText(b, `,"correlation_id":`, m.CorrelationID)
	b = appendText(b, `,"reply_to":`, string(m.ReplyTo))
	b = appendText(b, `,"group_id":`, m.GroupID)
	b = appendText(b, `,"dedup_id":`, m.DedupID)
	b = appendText(b, `,"sender":`, m.Sender)
	b = appendText(b, `,"traceparent":`, m.Traceparent)
	if m.Origin != (core.Origin{}) {
		b = append(b, `,"origin":`...)
		start := len(b)
		b = append(appendTime(appendText(b, `,"id":`, m.Origin.ID), `,"timestamp":`, m.Origin.Timestamp), '}')
		b[start] = '{' // in place of the first comma
	}
	if d := m.DeadLetter; d != nil {
		b = appendString(append(b, `,"dead_letter":{"id":`...), d.ID)
		b = appendString(append(b, `,"source":`...), d.Source)
		b = append(appendString(append(b, `,"reason":`...), d.Reason), '}')
	}
	if m.Source != "" {
		b = strconv.AppendInt(append(b, `,"delivery_count":`...), int64(m.DeliveryCount), 10)
		b = strconv.AppendBool(append(b, `,"redelivered":`...), m.DeliveryCount > 1)
	}
	b = appendTime(b, `,"due_at":`, m.DueAt)
	b = appendTime(b, `,"lease_expires_at":`, m.LeaseExpiresAt)
	b = appendText(b, `,"last_error":`, m.LastError)
	if len(m.Properties) > 0 {
		b = AppendProperties(append(b, `,"properties":`...), m.Properties, typed)
	}
	b = appendText(b, `,"content_type":`, m.ContentType)
	return appendText(b, `,"body_type":`, string(m.BodyType))
}

// AppendMessages appends an array of received messages, in pieces as AppendMessageInPieces does.
func AppendMessages(b []byte, messages []*core.Message, typed bool, spill Spill) []byte {
	b = append(b, '[')
	for i, m := range messages {
		if i > 0 {
			b = append(b, ',')
		}
		var more bool
		if b, more = spill(AppendMessageInPieces(b, m, typed, spill)); !more {
			break
		}
	}
	return append(b, ']')
}

// AppendSents appends the array that answers a send.
func AppendSents(b []byte, sents []core.Sent) []byte {
	b = append(b, '[')
	for i, sent := range sents {
		if i > 0 {
			b = append(b, ',')
		}
		b = AppendSent(b, sent)
	}
	return append(b, ']')
}

// AppendSent appends the response to one message of a send.
func AppendSent(b []byte, sent core.Sent) []byte {
	b = append(sent.ID.Append(append(b, `{"id":"`...)), '"')
	b = appendTime(b, `,"timestamp":`, sent.Timestamp)
	b = strconv.AppendBool(append(b, `,"duplicate":`...), sent.Duplicate)
	if sent.Dropped {
		b = append(b, `,"dropped":true`...)
	}
	if sent.ExpiresFirst {
		b = appendText(b, `,"warning":`, core.ExpiresFirstWarning)
	}
	return append(b, '}')
}

func appendText(b []byte, prefix, text string) []byte {
	if text == "" {
		return b
	}
	return appendString(append(b, prefix...), text)
}

func appendTime(b []byte, prefix string, t time.Time) []byte {
	if t.IsZero() {
		return b
	}
	return append(t.UTC().AppendFormat(append(append(b, prefix...), '"'), time.RFC3339Nano), '"')
}
