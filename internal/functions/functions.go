// Package functions holds the engine's SQL functions. Edit them in place: a gateway
// installs them when it finds that the database does not have this very text.
//
// They are written, and called, as fn.NAME. That becomes postern_store.VERSION_NAME,
// where VERSION is a hash of all the files, so gateways of different releases each call
// their own. A schema for each version would need a privilege that the two existing
// schemas do not, and would be missing from backups that name those two.
//
// No plan may rest on statistics, because queue tables swing between empty and huge.
// So some spellings that look odd are there for the planner:
//
//   - OFFSET 0 in a LATERAL subquery makes it one index look-up for each outer row.
//   - A scan is ordered by the index that it means to use.
//   - "column + 0" keeps a condition away from the indexes on that column.
//   - A small SQL function that returns a table is inlined, where a scalar one with a
//     query would be planned at each call.
package functions

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"regexp"
	"strings"
)

//go:embed *.sql
var files embed.FS

// order lists the files so that each comes after those whose types, or whose functions
// in plain SQL, it names.
var order = []string{
	"basics", "selectors", "parse", "journal", "dedup", "send", "forward", "runs", "leases", "ready", "followers", "gates", "claim", "apply", "settle",
	"groups", "timers", "counts", "samples", "repair", "import", "schedules", "sweep", "connections", "consumers", "history", "quotas", "push", "sequences", "api",
}

var (
	private, public = read(order...), read("public")
	prefix          = fmt.Sprintf("postern_store.v%.4x_", sha256.Sum256([]byte(private+public)))
	qualifier       = regexp.MustCompile(`\bfn\.`)
)

func read(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		sql, err := files.ReadFile(name + ".sql")
		if err != nil {
			panic(err)
		}
		text.Write(sql)
	}
	return text.String()
}

// Qualify replaces each fn.NAME in sql by the function's name in the database.
func Qualify(sql string) string { return qualifier.ReplaceAllLiteralString(sql, prefix) }

// Installed is a query that tells whether the database has these functions.
func Installed() string { return Qualify(`SELECT to_regproc('fn.configure') IS NOT NULL`) }

// Script returns the SQL that installs the functions, to be run as one transaction. With
// replacePublic it also points postern.send and postern.ack at them.
func Script(replacePublic bool) string {
	script := "\nSET LOCAL search_path = postern_store, pg_temp;\nSET LOCAL standard_conforming_strings = on;\n" + private
	if replacePublic {
		script += public
	}
	return Qualify(script + "REVOKE ALL ON ALL FUNCTIONS IN SCHEMA postern_store FROM PUBLIC;\n")
}
