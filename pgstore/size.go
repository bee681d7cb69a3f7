package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
)

// MessageSize returns the bytes of a message's body and properties, or 0 if there is no such message.
func (s *Store) MessageSize(ctx context.Context, id core.MessageID) (size int, err error) {
	err = s.read(ctx, func(b *pgx.Batch) {
		scanRow(b.Queue(`SELECT size FROM postern_store.messages WHERE postern_store.message_id(id) COLLATE "C" = $1`, id.String()), &size)
	})
	return size, err
}

// recentSize is about the size of a message that this gateway has just stored, and 0 for any other.
func (s *Store) recentSize(id int64) int {
	if m := s.recent.get([]int64{id})[0]; m != nil {
		return m.Footprint() - new(core.Message).Footprint()
	}
	return 0
}
