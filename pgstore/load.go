package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/batch"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Loads of up to this many messages, and bytes, share their statements.
const (
	smallLoad      = 32
	smallLoadBytes = 64 << 10
)

// Messages reads stored messages, and consumes none.
type Messages struct {
	database
	recent     recentMessages
	smallLoads *batch.Batcher[*load]
}

func newMessages(d database) *Messages {
	m := &Messages{database: d}
	m.smallLoads = batch.New(smallBatches, func(loads []*load) {
		ctx, cancel := db.WithPatience(d.db.Closing, batchTimeout)
		defer cancel()
		m.read(ctx, loads)
	})
	d.db.Watch(func(c Changes) {
		if c.Reset {
			m.recent.clear()
		} else if c.Poll != nil {
			m.recent.age()
		}
	})
	return m
}

// load is a call of Load. The messages that are nil have yet to be read.
type load struct {
	source   *Source
	ids      []int64
	messages []*core.Message
	err      error
}

// Load returns messages of a source's destination, in the order of ids, with nil for any
// that has been removed. bytes is about their size. The caller may change them.
func (s *Messages) Load(ctx context.Context, source *Source, ids []int64, bytes int) ([]*core.Message, error) {
	l := &load{source: source, ids: ids}
	var complete bool
	switch l.messages, complete = s.recent.get(ids); {
	case complete:
	case len(ids) <= smallLoad && bytes <= smallLoadBytes:
		<-s.smallLoads.Add(l, len(ids), bytes)
	default:
		s.read(ctx, []*load{l})
	}
	return l.messages, l.err
}

func (s *Messages) read(ctx context.Context, loads []*load) {
	type slot struct {
		load  *load
		index int
	}
	var slots []slot
	var destinations, ids []int64
	for _, l := range loads {
		for i, m := range l.messages {
			if m == nil {
				slots, destinations, ids = append(slots, slot{l, i}), append(destinations, l.source.destinationID), append(ids, l.ids[i])
			}
		}
	}
	var n int
	var row messageRow
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRows(b.Queue(`
			SELECT `+headerColumns+`, m.body, u.n FROM unnest($1::bigint[], $2::bigint[]) WITH ORDINALITY u (destination_id, id, n),
				LATERAL (SELECT * FROM postern_store.messages WHERE destination_id = u.destination_id AND id = u.id OFFSET 0) m`,
			destinations, ids), append(row.targets(), &n), func() error {
			l, i := slots[n-1].load, slots[n-1].index
			var err error
			if l.messages[i], err = row.message(l.source.Path.Destination()); err != nil {
				l.err = err
			}
			return nil
		})
	})
	for _, l := range loads {
		if err != nil {
			l.err = err
		}
	}
}
