package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/proc"
)

// Columns of processor time for each message.
const (
	clientCost   = "client µs each"
	serverCost   = "gateway or broker µs each"
	databaseCost = "PostgreSQL µs each"
)

// Columns of processor time for each second.
const (
	gatewayLoad  = "gateway, % of a core"
	databaseLoad = "PostgreSQL, % of a core"
)

// usage is the processor time of the load generator, the gateway or broker, and PostgreSQL.
type usage struct{ client, server, database time.Duration }

func (t target) cpu() (u usage, err error) {
	var errs [3]error
	u.client, errs[0] = proc.OwnCPU(cmp.Or(t.client, os.Getpid()))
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

// watchLoad waits for a while, and records how busy some gateways and their one database were.
func (b *bench) watchLoad(ctx context.Context, window time.Duration, gateways ...*gateway.Gateway) error {
	database := gateways[0].Database
	read := func() (u usage, err error) {
		u.database, err = proc.TreeCPU(database.PID)
		for _, g := range gateways {
			used, failure := proc.OwnCPU(g.PID())
			u.server, err = u.server+used, errors.Join(err, failure)
		}
		return u, err
	}
	return b.countStatements(ctx, database, func() error {
		before, err := read()
		if err != nil {
			return err
		}
		if err := sleep(ctx, window); err != nil {
			return err
		}
		after, err := read()
		b.record(gatewayLoad, 100*float64(after.server-before.server)/float64(window))
		b.record(databaseLoad, 100*float64(after.database-before.database)/float64(window))
		return err
	})
}

// serverLoad is the share of a core that a row's gateways and database took together.
func (b *bench) serverLoad(row string) float64 {
	return b.table.Median(row, gatewayLoad) + b.table.Median(row, databaseLoad)
}
