package main

import (
	"context"
	"net/http"

	"github.com/alecthomas/kong"

	"github.com/postern/postern/sdk/go/api"
)

// repairFlags is what redrive, purge, replay and move share.
type repairFlags struct {
	Path     sourceArgument `arg:"" help:"The queue or subscription."`
	Selector string         `help:"Only the messages that match."`
	DryRun   bool           `help:"Count the messages, and change nothing."`
	client
}

func (c *repairFlags) repair(ctx context.Context, parsed *kong.Context, verb, done string, request any) error {
	notifyOfVariables(parsed)
	var result api.CountResult
	if err := c.conn.Call(ctx, http.MethodPost, string(c.Path)+"/"+verb, nil, request, &result); err != nil {
		return err
	}
	if c.DryRun {
		done = "Would " + verb
	}
	return c.report(result, "%s %s.", done, countOfMessages(result.Count))
}

func idsOrNil(ids []string) *[]string {
	if ids == nil {
		return nil
	}
	return &ids
}
