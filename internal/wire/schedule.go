package wire

import "github.com/postern/postern/internal/core"

// ParseScheduled reads the message of a schedule, which is sent again and again.
func ParseScheduled(message core.MessageJSON) (*core.Message, error) {
	if len(message.RawMessage) > core.MaxScheduledBytes {
		return nil, core.Errorf(core.TooLarge, "a schedule's message is over %d bytes; store its body elsewhere and send a reference", core.MaxScheduledBytes)
	}
	m, err := ParseMessage(message.RawMessage)
	switch {
	case err != nil:
	case m.DedupID != "":
		err = core.Errorf(core.Invalid, "with a dedup_id, most ticks would send nothing; leave it out")
	case !m.DeliverAt.IsZero() || !m.ExpiresAt.IsZero() || m.Origin != core.Origin{}:
		err = core.Errorf(core.Invalid, "deliver_at, expires_at and origin cannot be the same for every tick; use delay_ms and ttl_ms")
	}
	return m, core.At("message", err)
}
