package main

import (
	"errors"
	"os"
	"time"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/proc"
)

// Columns of processor time for each message.
const (
	clientCost   = "client µs each"
	serverCost   = "gateway or broker µs each"
	databaseCost = "PostgreSQL µs each"
)

// usage is the processor time of the load generator, the gateway or broker, and PostgreSQL.
type usage struct{ client, server, database time.Duration }

func (t target) cpu() (u usage, err error) {
	var errs [3]error
	u.client, errs[0] = proc.OwnCPU(os.Getpid())
	if t.gateway != nil {
		u.server, errs[1] = proc.OwnCPU(t.gateway.PID())
	} else if t.broker != nil {
		u.server, errs[1] = proc.TreeCPU(t.broker.PID())
	}
	if t.database != nil {
		u.database, errs[2] = proc.TreeCPU(t.database.PID)
	}
	return u, errors.Join(errs[:]...)
}

// rated records the rate of work, and the processor time that each of its messages took.
func (b *bench) rated(t target, work func() (load.Result, error)) (load.Result, error) {
	before, err := t.cpu()
	if err != nil {
		return load.Result{}, err
	}
	result, err := work()
	if err != nil {
		return result, err
	}
	after, err := t.cpu()
	if err != nil {
		return result, err
	}
	b.record(rate, result.Rate())
	b.record(clientCost, microsEach(after.client-before.client, result))
	if t.gateway != nil || t.broker != nil {
		b.record(serverCost, microsEach(after.server-before.server, result))
	}
	if t.database != nil {
		b.record(databaseCost, microsEach(after.database-before.database, result))
	}
	return result, nil
}

func microsEach(total time.Duration, messages load.Result) float64 {
	return float64(total.Microseconds()) / float64(messages.Count)
}
