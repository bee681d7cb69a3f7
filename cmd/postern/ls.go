package main

import (
	"context"
	"encoding/json"

	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

type lsCommand struct{ client }

func (c *lsCommand) Run(ctx context.Context) error {
	t := c.table("PATH", "READY", "SCHEDULED", "LEASED", "DEAD")
	for _, root := range []string{"queues", "topics"} {
		if err := c.list(ctx, t, root); err != nil {
			return err
		}
	}
	return t.flush()
}

func (c *lsCommand) list(ctx context.Context, t *table, path string) error {
	for item, err := range c.items(ctx, path) {
		var entry struct {
			Path   string
			Counts *api.Counts
		}
		if err != nil {
			return err
		}
		if err := json.Unmarshal(item, &entry); err != nil {
			return err
		}
		if n := entry.Counts; n != nil {
			err = t.row(item, entry.Path, n.Ready, n.Scheduled, n.Leased, n.Dead)
		} else if err = t.row(item, entry.Path, "-", "-", "-", "-"); err == nil {
			err = c.list(ctx, t, entry.Path+"/subscriptions")
		}
		// A topic can be deleted between the two calls.
		if err != nil && postern.CodeOf(err) != api.CodeNotFound {
			return err
		}
	}
	return nil
}
