package main

import (
	"context"
	"errors"

	"github.com/alecthomas/kong"

	"github.com/postern/postern/sdk/go/api"
)

type moveCommand struct {
	To    string         `required:"" placeholder:"PATH" help:"A queue or a topic; or origin, to return each forwarded dead letter to where it died."`
	All   bool           `env:"-" help:"Every message in that state."`
	ID    []string       `sep:"none" help:"This message. Repeat it for more."`
	State api.MovedState `help:"ready, which is the default; scheduled; waiting, for both; or dead."`
	repairFlags
}

func (c *moveCommand) Run(ctx context.Context, parsed *kong.Context) error {
	if narrowed := c.ID != nil || c.Selector != ""; narrowed == c.All {
		notifyOfVariables(parsed)
		return errors.New("say what to move with one of --all, --selector and --id")
	}
	return c.repair(ctx, parsed, "move", "Moved", api.MoveRequest{
		To: c.To, All: omitZero(c.All), Ids: idsOrNil(c.ID), Selector: omitZero(c.Selector), State: omitZero(c.State), DryRun: &c.DryRun,
	})
}
