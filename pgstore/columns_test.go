package pgstore

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

func TestEachMessageOfABatchGetsItsOwnKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	source := r.source("queues/mixed", core.Settings{})
	kinds := []func(*core.Message){
		func(*core.Message) {},
		func(m *core.Message) {
			m.Properties = []core.Property{{Name: "a", Value: int64(r.serial)}, {Name: "b", Value: "x"}}
		},
		func(m *core.Message) { m.CorrelateToSelf = true },
		func(m *core.Message) { m.Type, m.CorrelateToSelf = "t", true },
	}
	const batches = 4 * 4 * 4 // every order of three
	for order := range batches {
		r.send(source.Path, 3, nil, func(m *core.Message, _ string) {
			m.CorrelationID = ""
			kinds[order%len(kinds)](m)
			order /= len(kinds)
		})
	}
	var right int
	r.ok(r.db.Read(t.Context(), func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			SELECT count(*) FROM postern_store.messages, fn.message_keys(properties, correlation_id, type, group_id) want
			WHERE (keys @> want AND keys <@ want) OR num_nulls(keys, want) = 2`), &right)
	}))
	if right != 3*batches {
		t.Errorf("%d of %d messages have the right keys", right, 3*batches)
	}
}
