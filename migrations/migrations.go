// Package migrations embeds the SQL that builds Postern's tables, indexes and views.
// The functions are in internal/functions.
//
// Files are named NNNN_name.up.sql and numbered from 0001 without gaps. Each
// runs as one transaction and ends by clearing the version table's dirty flag,
// so a version that is still dirty after a crash was not committed.
// docs/architecture.md has the rules for adding one.
package migrations

import "embed"

// FS holds the migration files at its root.
//
//go:embed *.up.sql
var FS embed.FS
