package main

import (
	"context"
	"errors"

	"github.com/alecthomas/kong"

	"github.com/postern/postern/sdk/go/api"
)

type purgeCommand struct {
	All   bool                `env:"-" help:"Every message."`
	ID    []string            `sep:"none" help:"This message. Repeat it for more."`
	State api.UnfinishedState `help:"Only those that are ready, scheduled, leased or dead."`
	repairFlags
}

func (c *purgeCommand) Run(ctx context.Context, parsed *kong.Context) error {
	if narrowed := c.ID != nil || c.Selector != ""; narrowed == c.All {
		notifyOfVariables(parsed)
		return errors.New("say what to purge with one of --all, --selector and --id")
	}
	return c.repair(ctx, parsed, "purge", "Purged", api.PurgeRequest{
		All: omitZero(c.All), Ids: idsOrNil(c.ID), Selector: omitZero(c.Selector), State: omitZero(c.State), DryRun: &c.DryRun,
	})
}
