package main

import (
	"cmp"
	"context"

	"github.com/postern/postern/internal/core"
)

type consumersCommand struct {
	Path sourceArgument `arg:"" help:"The queue or subscription."`
	client
}

func (c *consumersCommand) Run(ctx context.Context) error {
	t := c.table("CONSUMER", "CALLER", "KIND", "CONNECTION", "STATE", "LEASED", "LAST SEEN")
	return eachItem(ctx, &c.client, t, string(c.Path)+"/consumers", nil, func(entry core.Consumer) []any {
		state := "-"
		if entry.Standby {
			state = "standby"
		} else if entry.Attached {
			state = "attached"
		}
		return []any{cmp.Or(entry.Label, "-"), cmp.Or(entry.Caller, "-"), entry.Kind, cmp.Or(entry.Connection, "-"), state, entry.Leased, localTime(entry.LastSeenAt)}
	})
}
