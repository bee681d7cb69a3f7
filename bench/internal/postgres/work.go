package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Work is what a database has done. Only WAL is counted without tracking.
type Work struct {
	WALBytes, Statements, Buffers float64
	Costliest                     []Statement
}

// Statement is a row of pg_stat_statements.
type Statement struct {
	Query                            string
	TopLevel                         bool
	Calls, Millis, Buffers, WALBytes float64
}

// Count starts counting, and returns a function that reads the work done since.
func (d *Database) Count(ctx context.Context) (func() (Work, error), error) {
	var start string
	err := d.admin.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()::text FROM pg_stat_statements_reset()").Scan(&start)
	return func() (work Work, err error) {
		err = d.admin.QueryRow(ctx, "SELECT (pg_current_wal_insert_lsn() - $1::text::pg_lsn)::float8", start).Scan(&work.WALBytes)
		if err != nil {
			return work, err
		}
		rows, _ := d.admin.Query(ctx, `
			SELECT query, toplevel, calls::float8, total_exec_time,
			       (shared_blks_hit + shared_blks_read)::float8, wal_bytes::float8
			FROM pg_stat_statements JOIN pg_database ON oid = dbid
			WHERE datname = $1 ORDER BY total_exec_time DESC`, d.name)
		work.Costliest, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Statement])
		for _, statement := range work.Costliest {
			if statement.TopLevel {
				work.Statements += statement.Calls
				work.Buffers += statement.Buffers
			}
		}
		return work, err
	}, err
}
