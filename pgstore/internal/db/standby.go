package db

import (
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// A commit whose wait for a synchronous standby is cancelled, as by pg_cancel_backend,
// succeeds with only a warning. A failover may still undo it.
var errUnreplicated = errors.New("the commit's wait for a synchronous standby was cancelled")

const unreplicatedKey = "unreplicated"

// noteCancelledWait goes by the function that warns, since the text depends on the server's language.
func noteCancelledWait(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" {
		conn.CustomData()[unreplicatedKey] = true
	}
}

// CheckReplicated follows each successful commit, and fails if that did not wait for its standby.
func CheckReplicated(conn *pgconn.PgConn) error {
	if conn.CustomData()[unreplicatedKey] == nil {
		return nil
	}
	delete(conn.CustomData(), unreplicatedKey)
	return errUnreplicated
}
