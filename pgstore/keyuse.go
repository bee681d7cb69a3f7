package pgstore

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/pgstore/internal/db"
)

// keyUseRest is the least time between two writes of when keys were used.
const keyUseRest = 5 * time.Second

// keyUses is the keys that have been used since they were last written down.
type keyUses struct {
	ids   sync.Map
	fresh db.Signal
}

// NoteUse is for every call with a key. It only reads memory, unless it is the first in a while.
func (s *Access) NoteUse(keyID string) {
	if _, noted := s.uses.ids.Load(keyID); !noted {
		s.uses.ids.Store(keyID, nil)
		s.uses.fresh.Raise()
	}
}

func (s *Access) keepUses() {
	for s.db.Pause(time.Hour, s.uses.fresh) {
		s.writeUses(s.db.Closing)
		s.db.Pause(keyUseRest, nil)
	}
}

func (s *Access) writeUses(ctx context.Context) {
	var ids []string
	for id := range s.uses.ids.Range {
		s.uses.ids.Delete(id)
		ids = append(ids, id.(string))
	}
	if ids == nil {
		return
	}
	err := s.write(ctx, db.Background, func(b *pgx.Batch) {
		b.Queue(`
			INSERT INTO postern_store.key_uses SELECT id, now() FROM unnest($1::text[]) id ORDER BY id
			ON CONFLICT (key_id) DO UPDATE SET used_at = excluded.used_at`, ids)
	})
	if err != nil {
		for _, id := range ids {
			s.NoteUse(id)
		}
	}
}
