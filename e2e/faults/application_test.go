package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// The ways in which an application's transaction ends.
const (
	byCommitting      = "commit"
	byRollingBack     = "roll back"
	byCommittingLate  = "commit after the lease has ended"
	byRollingBackLate = "roll back after the lease has ended"
	byCuttingCommit   = "hang up once the commit has gone out"
	byCrashing        = "hang up before the commit"
)

// application is what an application knows of its transaction, beyond the call.
type application struct {
	// locked is from when its acks had returned until the last statement that succeeded began.
	locked span
	// committing is when it began to commit, if it did.
	committing time.Time
}

// worker is an application with a session of its own. Each of its transactions calls
// postern.ack and postern.send, and writes a row.
type worker struct {
	*consumer
	conn *pgx.Conn
}

func (w *workload) startApplications() {
	conn := pgtest.Connect(w.t, w.databaseURL())
	if _, err := conn.Exec(w.ctx, `CREATE TABLE work (key bigint PRIMARY KEY)`); err != nil {
		w.t.Fatal(err)
	}
	_ = conn.Close(w.ctx)
	w.applicationEndings.set(map[string]int{byCommitting: 80, byRollingBack: 10, byCommittingLate: 1, byRollingBackLate: 1, byCuttingCommit: 2, byCrashing: 1})
	w.supply(orders, 8, func(*rand.Rand) content { return content{priority: 4, size: 20} })
	for range 3 {
		a := &worker{consumer: w.newConsumer(nil, sourceAt(orders))}
		w.consumers.Go(a.workOnOrders)
	}
	w.senders.Go((&worker{consumer: w.newConsumer(nil, nil)}).keepSending)
}

// workOnOrders takes several messages at once, which makes them a run, and acks them in one transaction or two.
func (a *worker) workOnOrders() {
	defer a.hangUp()
	for a.rest(20 * time.Millisecond) {
		var batch apitest.Batch
		a.gateway = a.anyGateway()
		a.post(a.gateway, orders+"/receive", map[string]any{"max": pick(a.random, []int{1, 4}), "wait_ms": 500}, &batch, nil)
		for part := range slices.Chunk(a.takeAll(batch), pick(a.random, []int{2, 4})) {
			if a.fill(part) != confirmed && a.random.IntN(4) > 0 {
				a.fill(part) // at most one of the two may commit
			}
		}
	}
}

func (a *worker) fill(orders []held) outcome {
	d := a.newDraft()
	d.receipts = receiptsOf(orders)
	for _, h := range orders {
		d.call.acks = append(d.call.acks, h.lease)
		d.add(results, content{priority: 4, size: 50})
	}
	d.add(events, content{priority: 4, marked: a.random.IntN(2) == 0, endsInY: a.random.IntN(2) == 0})
	return a.run(d)
}

// keepSending is an outbox, whose messages join those of the HTTP senders.
func (a *worker) keepSending() {
	defer a.hangUp()
	for a.rest(between(a.random, 0, time.Second)) && !a.finishing.Load() {
		d := a.newDraft()
		d.add(plain, content{priority: a.random.IntN(9), marked: a.random.IntN(2) == 0, delay: between(a.random, 0, time.Second)})
		for range 2 {
			d.add(grouped, content{priority: 4, group: fmt.Sprint("group-", a.random.IntN(3))})
		}
		a.run(d)
	}
}

// run makes a draft one transaction, ends that in some way, and records it.
func (a *worker) run(d *draft) outcome {
	ctx, cancel := context.WithTimeout(a.ctx, abandonedFor)
	defer cancel()
	way := a.applicationEndings.next(a.random)
	if a.finishing.Load() {
		way = byCommitting
	}
	d.call.application = &application{}
	known := refused
	sent, err := a.write(ctx, d, way == byCommittingLate || way == byRollingBackLate)
	if err == nil {
		known, err = a.end(ctx, way, d.call.application)
	}
	if err != nil {
		failure, answered := errors.AsType[*pgconn.PgError](err)
		if answered && !mayFailWith(failure.Code) {
			a.surprise("the transaction that sent message %d failed: %v", d.call.messages[0].key, err)
		}
		if !answered || failure.Code != "PT409" || a.rollBack(ctx) != nil {
			a.hangUp()
		}
	} else if len(d.receipts) > 0 {
		a.applicationEndings.done(way)
	}
	return a.record(d, known, sent)
}

// mayFailWith takes the SQLSTATEs of a receipt that is not current, of a transaction that is to be
// run again, and of a server that is going away, is starting, or has become a standby.
func mayFailWith(state string) bool {
	return state == "PT409" || slices.ContainsFunc([]string{"40", "08", "57", "25006", "25P03"}, func(class string) bool { return strings.HasPrefix(state, class) })
}

// write does all but end the transaction. A late one stays open until its leases are over.
func (a *worker) write(ctx context.Context, d *draft, late bool) (sent []apitest.Sent, err error) {
	if a.conn == nil {
		if a.conn, err = pgx.Connect(ctx, a.databaseURL()); err != nil {
			a.rest(200 * time.Millisecond)
			return nil, err
		}
	}
	var batch pgx.Batch
	batch.Queue(`BEGIN`)
	// The server would otherwise keep the locks of an application that is cut off from it.
	batch.Queue(`SET LOCAL idle_in_transaction_session_timeout = '10s'`)
	for _, receipt := range d.receipts {
		batch.Queue(`SELECT postern.ack($1)`, receipt)
	}
	notify := a.random.IntN(4) > 0
	for _, send := range d.sends {
		for _, m := range send.Messages {
			text, _ := json.Marshal(m) // it has a JSON form
			batch.Queue(`SELECT postern.send($1, $2, $3)`, send.Destination, string(text), notify).QueryRow(func(row pgx.Row) error {
				sent = append(sent, apitest.Sent{})
				return row.Scan(&sent[len(sent)-1].ID)
			})
		}
	}
	if err := a.conn.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, err
	}
	locked := span{began: time.Now()}
	if late {
		a.rest(leaseTime + 500*time.Millisecond)
	} else {
		a.rest(between(a.random, 0, 20*time.Millisecond))
	}
	locked.ended = time.Now()
	if _, err := a.conn.Exec(ctx, `INSERT INTO work VALUES ($1)`, d.call.messages[0].key); err != nil {
		return nil, err
	}
	d.call.application.locked = locked
	return sent, nil
}

func (a *worker) end(ctx context.Context, way string, known *application) (outcome, error) {
	switch way {
	case byRollingBack, byRollingBackLate:
		return refused, a.rollBack(ctx)
	case byCrashing:
		a.hangUp()
		return refused, nil
	}
	known.committing = time.Now()
	if way == byCuttingCommit {
		defer a.hangUp()
		wire := a.conn.PgConn().Frontend()
		wire.Send(&pgproto3.Query{String: `COMMIT`})
		return unknown, wire.Flush()
	}
	if _, err := a.conn.Exec(ctx, `COMMIT`); err != nil {
		return unknown, err
	}
	return confirmed, nil
}

func (a *worker) rollBack(ctx context.Context) error {
	_, err := a.conn.Exec(ctx, `ROLLBACK`)
	return err
}

// hangUp closes the socket without a word, as the death of a process does.
func (a *worker) hangUp() {
	if a.conn != nil {
		_ = a.conn.PgConn().Conn().Close()
		a.conn = nil
	}
}

// sqlCommitsWithTheApplication ties the sends to the row. allOrNothing ties the acks to the sends.
func (c *checker) sqlCommitsWithTheApplication(report report) {
	for _, call := range those(c.calls, func(call *call) bool { return call.application != nil }) {
		key := call.messages[0].key
		row := c.rows[key]
		if (row && call.outcome == refused) || (!row && call.outcome == confirmed) {
			report("the transaction that sent message %d ended at %s, and its row says otherwise", key, clock(call.ended))
		}
		for _, m := range call.messages {
			switch stored := len(c.stored[m.key]) > 0; {
			case stored && !row:
				report("message %d is stored without its transaction's row", m.key)
			case row && !stored:
				report("message %d is missing, and its transaction's row is there", m.key)
			}
		}
	}
}

// openTransactionKeepsItsMessages excuses a failover, after which a transaction can still be open on the old primary.
func (c *checker) openTransactionKeepsItsMessages(report report) {
	c.eachSighting(func(s *source, seen sighting) {
		if m := c.message(seen.key); m != nil && m.call.application != nil && seen.at.Before(earliest(m.call.application.committing)) {
			report("%s gave message %d at %s, before its transaction began to commit", s.path, m.key, clock(seen.at))
		}
	})
	for _, call := range those(c.calls, func(call *call) bool { return call.application != nil && !c.spansFailover(call) }) {
		locked := call.application.locked
		for _, acked := range call.acks {
			for _, l := range c.leasesOf(acked.delivery()) {
				if l.from.After(locked.began) && l.from.Before(locked.ended) {
					report("%v had %v, while a transaction had acked it from %s to %s", l.delivery(), l, clock(locked.began), clock(locked.ended))
				}
			}
		}
	}
}
