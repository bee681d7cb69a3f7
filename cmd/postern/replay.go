package main

import (
	"context"
	"fmt"
	"time"

	"github.com/alecthomas/kong"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/sdk/go/api"
)

type replayCommand struct {
	Since moment `placeholder:"TIME" help:"The earliest send: 2h for two hours ago, or an RFC 3339 time. The default is the start of the history."`
	Until moment `placeholder:"TIME" help:"The latest send. The default is now."`
	repairFlags
}

func (c *replayCommand) Run(ctx context.Context, parsed *kong.Context) error {
	return c.repair(ctx, parsed, "replay", "Replayed", api.ReplayRequest{
		Since: omitZero(c.Since.at), Until: omitZero(c.Until.at), Selector: omitZero(c.Selector), DryRun: &c.DryRun,
	})
}

// moment is a flag that takes a time, or how long ago it was.
type moment struct{ at time.Time }

func (m *moment) UnmarshalText(text []byte) error {
	if ago, err := time.ParseDuration(string(text)); err == nil {
		m.at = time.Now().Add(-ago.Abs())
	} else if m.at, err = core.ParseTime(string(text)); err != nil {
		return fmt.Errorf("%q is not a time; write how long ago, like 90m or 48h, or a time with its zone, like 2026-01-31T09:00:00Z", text)
	}
	return nil
}
