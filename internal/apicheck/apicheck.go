// Package apicheck compiles only while the names below keep their released types.
//
// Most exported names of httpapi, migrations, pgstore and plugins need a value
// from an internal package, so no other program can use them and they may
// change. These are the ones that another program can use. .ci/api checks the
// libraries, all of whose exported names must stay.
package apicheck

import (
	"context"
	"embed"
	"time"

	"github.com/postern/postern/httpapi"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/pgstore"
	"github.com/postern/postern/selectors"
)

var (
	_ func() ([]byte, error) = httpapi.Spec
	_ embed.FS               = migrations.FS

	_ func(context.Context, string) (*pgstore.KeyTable, error) = pgstore.OpenKeyTable
	_ func(*pgstore.KeyTable)                                  = (*pgstore.KeyTable).Close
	_ func(*pgstore.KeyTable, context.Context, string) error   = (*pgstore.KeyTable).Revoke

	_ func(string) (pgstore.Position, bool)                             = pgstore.ParsePosition
	_ func(pgstore.Position, pgstore.Position) (pgstore.Position, bool) = pgstore.Position.NotBefore
	_ func(pgstore.Position) string                                     = pgstore.Position.String

	_ func(*selectors.Selector) pgstore.Keys      = pgstore.KeysOf
	_ func(pgstore.Keys, map[int64]struct{}) bool = pgstore.Keys.Within
	_ [][]int64                                   = pgstore.Keys{}

	_ func(pgstore.Keys) *pgstore.Search            = pgstore.NewSearch
	_ func(*pgstore.Search) bool                    = (*pgstore.Search).Exhausted
	_ func(*pgstore.Search, []int64) bool           = (*pgstore.Search).Pass
	_ func(*pgstore.Search) pgstore.Cursor          = (*pgstore.Search).Cursor
	_ func(pgstore.Cursor) bool                     = pgstore.Cursor.Fresh
	_ func(pgstore.Cursor, ...int64) pgstore.Cursor = pgstore.Cursor.Lower
)

// Another program cannot name a key's type, but it can get keys from List, read them and pass them to Create.
func _(ctx context.Context, table *pgstore.KeyTable) (id, name string, sum []byte, scopes []string, times []time.Time, err error) {
	keys, err := table.List(ctx)
	if err != nil {
		return
	}
	key := keys[0]
	return key.ID, key.Name, key.SHA256, key.Scopes, []time.Time{key.CreatedAt, key.ExpiresAt, key.RevokedAt}, table.Create(ctx, key, time.Hour)
}
