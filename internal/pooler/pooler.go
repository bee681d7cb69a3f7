// Package pooler finds out what stands between a gateway and PostgreSQL.
package pooler

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/jackc/pgx/v5"
)

// InBetween reports whether config leads to a pooler or a like proxy, which it tells by
// the process id that those make up for their clients.
func InBetween(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close(ctx) }()
	pid, err := backend(ctx, conn)
	return pid != conn.PgConn().PID(), err
}

// KeepsSessions reports whether a connection has one server process to itself, which LISTEN
// and a migration's lock need. It does with no pooler, and with one in session mode.
func KeepsSessions(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	if pooled, err := InBetween(ctx, config); err != nil || !pooled {
		return err == nil, err
	}
	var conns [2]*pgx.Conn
	for i := range conns {
		conn, err := pgx.ConnectConfig(ctx, config)
		if err != nil {
			return false, err
		}
		defer func() { _ = conn.Close(ctx) }()
		conns[i] = conn
	}
	// In transaction mode, a pooler that reuses its latest process gives both connections the
	// same. One that goes round gives a connection different ones, which uneven turns bring out.
	var pids [2]uint32
	for turn := range 30 {
		i := turn % 3 / 2
		pid, err := backend(ctx, conns[i])
		if err != nil || pid == pids[1-i] || (pids[i] != 0 && pid != pids[i]) {
			return false, err
		}
		pids[i] = pid
	}
	return hears(ctx, conns[0], conns[1])
}

// hears is the proof, for when each connection has reached a quiet pooler of its own. It comes
// last because it takes long to fail, and leaves a shared process listening.
func hears(ctx context.Context, listener, speaker *pgx.Conn) (bool, error) {
	channel := "postern_" + rand.Text()
	if _, err := listener.Exec(ctx, `LISTEN `+channel); err != nil {
		return false, err
	}
	if _, err := speaker.Exec(ctx, `NOTIFY `+channel); err != nil {
		return false, err
	}
	waiting, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_, err := listener.WaitForNotification(waiting)
	return err == nil, ctx.Err()
}

func backend(ctx context.Context, conn *pgx.Conn) (pid uint32, err error) {
	err = conn.QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeSimpleProtocol).Scan(&pid)
	return pid, err
}
