// Package migrations embeds the SQL that builds Postern's schema.
//
// Files are named NNNN_name.up.sql and numbered from 0001 without gaps. Each
// runs as one transaction and ends by clearing the version table's dirty flag,
// so a version that is still dirty after a crash was not committed.
//
// A released file is never edited. After adding one, run
//
//	go test ./e2e -run TestUpgrades -write-dump
//
// and commit the dump, which every later schema must then migrate.
package migrations

import "embed"

// FS holds the migration files at its root.
//
//go:embed *.up.sql
var FS embed.FS
