package main

import (
	"context"

	"github.com/alecthomas/kong"

	"github.com/postern/postern/sdk/go/api"
)

type redriveCommand struct {
	ID []string `sep:"none" help:"Only this message. Repeat it for more."`
	To string   `placeholder:"PATH" help:"Move them to this destination."`
	repairFlags
}

func (c *redriveCommand) Run(ctx context.Context, parsed *kong.Context) error {
	return c.repair(ctx, parsed, "redrive", "Redrove", api.RedriveRequest{
		Ids: idsOrNil(c.ID), Selector: omitZero(c.Selector), To: omitZero(c.To), DryRun: &c.DryRun,
	})
}
