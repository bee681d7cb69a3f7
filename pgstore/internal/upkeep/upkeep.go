// Package upkeep is the work that no caller asks for: timers, the heads of groups, the
// counts behind quotas, and the removal of what is over.
//
// There is no leader. Every gateway does all of it, in short transactions that pass over
// what another has locked. Work that belongs to a source is done source by source, in
// turn, so that a flood on one is late only there.
package upkeep

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Upkeep is one gateway's share of that work.
type Upkeep struct {
	Groups *Groups
	Quotas *Quotas

	db       *db.DB
	config   core.StoreConfig
	timers   *timers
	sweepNow db.Signal
}

// New returns an Upkeep that follows d's changes. Only Start makes it look for work itself.
func New(d *db.DB, config core.StoreConfig) *Upkeep {
	return &Upkeep{Groups: newGroups(d), Quotas: newQuotas(d), db: d, config: config, timers: newTimers(d), sweepNow: db.NewSignal()}
}

// Start runs the chores until the DB is closed. Each has a goroutine of its own, so one
// that is stuck or failing stops no other.
func (u *Upkeep) Start() {
	u.startChore("look for what falls due", searchEvery, u.timers.searchNow, u.timers.search)
	u.startChore("look for groups without a head", searchEvery, u.Groups.searchNow, u.Groups.search)
	u.startChore("end stalled transactions", 2*time.Second, nil, u.endStalled)
	u.startChore("sweep deleted destinations", sweepEvery, u.sweepNow, u.repeat(`SELECT fn.sweep_tombstones()`))
	u.startChore("delete idle sources", sweepEvery, nil, u.idleDeleter())
	u.startChore("forget old keys", 5*sweepEvery, nil, u.repeat(`SELECT fn.trim_dedup()`))
	u.startChore("trim the journal", journalTrimEvery, nil, u.journalTrimmer())
	u.startChore("trim history", u.historyGrace()/3, nil, u.historyTrimmer())
	u.startChore("sample backlogs", sampleEvery, nil, u.sampleBacklogs)
	if keep := u.config.AuditRetention; keep > 0 {
		u.startChore("trim the audit trail", min(max(keep/10, time.Second), time.Hour), nil, u.repeat(`SELECT fn.trim_audit($1)`, keep.Milliseconds()))
	}
	u.db.Go((&expirer{db: u.db}).run)
	u.db.Go(u.Quotas.run)
	u.db.Go(u.followResets)
}

// followResets is for a gateway whose URL has come to lead to another server.
func (u *Upkeep) followResets() {
	reset := db.NewSignal()
	u.db.Watch(func(c db.Changes) {
		if c.Reset {
			reset.Raise()
		}
	})
	for wait := time.Hour; u.db.Pause(wait, reset); {
		err := u.CheckSequences(u.db.Closing)
		if wait = time.Hour; err != nil {
			u.db.Report("check the sequences", err)
			wait = sweepEvery
		}
	}
}

// SweepSoon is for when something has been deleted.
func (u *Upkeep) SweepSoon() { u.sweepNow.Raise() }

type chore func(context.Context) error

func (u *Upkeep) startChore(name string, rest time.Duration, sooner db.Signal, run chore) {
	u.db.Go(func() {
		for wait := time.Duration(0); u.db.Pause(wait, sooner); wait = rest {
			u.db.Report(name, run(u.db.Closing))
		}
	})
}

// repeat returns a chore that runs a query until it says that no more is left.
func (u *Upkeep) repeat(query string, args ...any) chore {
	return func(ctx context.Context) error {
		for more := true; more; {
			if _, err := u.db.Write(ctx, db.Background, func(b *pgx.Batch) { db.ScanRow(b.Queue(query, args...), &more) }); err != nil {
				return err
			}
		}
		return nil
	}
}
