package main

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/core"
)

type consumersCommand struct {
	Path sourceArgument `arg:"" help:"The queue or subscription."`
	client
}

func (c *consumersCommand) Run(ctx context.Context) error {
	t := c.table("CONSUMER", "CALLER", "KIND", "CONNECTION", "STATE", "LEASED", "LAST SEEN")
	for item, err := range c.items(ctx, string(c.Path)+"/consumers") {
		if err != nil {
			return err
		}
		var entry core.Consumer
		if err := json.Unmarshal(item, &entry); err != nil {
			return err
		}
		state := "-"
		if entry.Standby {
			state = "standby"
		} else if entry.Attached {
			state = "attached"
		}
		err = t.row(item, cmp.Or(entry.Label, "-"), cmp.Or(entry.Caller, "-"), entry.Kind, cmp.Or(entry.Connection, "-"),
			state, entry.Leased, entry.LastSeenAt.Local().Format(time.DateTime))
		if err != nil {
			return err
		}
	}
	return t.flush()
}
