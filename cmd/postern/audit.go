package main

import (
	"context"
	"net/url"
	"strings"
	"time"
)

type auditCommand struct {
	Path   string `arg:"" optional:"" help:"Only what was done to this, or to anything under it."`
	Caller string `help:"Only what this caller did."`
	Count  uint   `short:"n" default:"50" help:"Stop after this many entries. 0 lists all."`
	client
}

func (c *auditCommand) Run(ctx context.Context) error {
	t := c.table("AT", "CALLER", "ACTION", "PATH", "DETAIL")
	t.limit = int(c.Count)
	type entry struct {
		At     time.Time
		Caller string
		act
	}
	return eachItem(ctx, &c.client, t, "audit", url.Values{"under": {strings.Trim(c.Path, "/")}, "caller": {c.Caller}}, func(e entry) []any {
		return []any{localTime(e.At), e.Caller, e.Action, e.Path, strings.Join(e.lines(), "; ")}
	})
}
