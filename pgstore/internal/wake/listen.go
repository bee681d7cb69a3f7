package wake

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/pgstore/internal/db"
)

const probeEvery = 3 * time.Second

// listen keeps one connection listening until the DB is closed.
func (w *Wakeups) listen(config *pgx.ConnConfig) {
	config.RuntimeParams["application_name"] += " listener"
	hosts := db.NewHosts(config)
	for wait := time.Duration(0); w.db.Pause(wait, nil); wait = min(2*wait+50*time.Millisecond, time.Second) {
		conn, err := hosts.Connect(w.db.Closing)
		if err == nil {
			wait = 0
			err = w.listenOn(conn)
			db.HangUp(conn)
		}
		if w.db.Closing.Err() == nil && wait == 0 {
			w.db.Log.Warn("not listening for wake-ups; polling meanwhile", "error", err)
		}
	}
}

func (w *Wakeups) listenOn(conn *pgx.Conn) error {
	defer w.Listening.Store(false)
	for {
		// Repeating LISTEN is the probe that finds a silently dead connection.
		ctx, cancel := db.WithPatience(w.db.Closing, db.ProbeTimeout)
		_, err := conn.Exec(ctx, `LISTEN `+channel)
		cancel()
		if err != nil {
			return err
		}
		if !w.Listening.Swap(true) {
			w.pollNow.Raise() // for what was missed
		}
		ctx, cancel = context.WithTimeout(w.db.Closing, probeEvery)
		for err == nil {
			err = w.handleNotification(ctx, conn)
		}
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func (w *Wakeups) handleNotification(ctx context.Context, conn *pgx.Conn) error {
	n, err := conn.WaitForNotification(ctx)
	if err != nil {
		return err
	}
	words := strings.Fields(n.Payload)
	if len(words) == 0 {
		w.pollNow.Raise()
	} else if words[0] != w.Gateway {
		w.db.Publish(db.Changes{Readied: marked(words[1:], "r"), Settled: marked(words[1:], "s")})
	}
	return nil
}

func marked(words []string, mark string) (ids []int64) {
	for _, word := range words {
		if digits, ok := strings.CutPrefix(word, mark); ok {
			if id, err := strconv.ParseInt(digits, 10, 64); err == nil {
				ids = append(ids, id)
			}
		}
	}
	return ids
}
