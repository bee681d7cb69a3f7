package main

import (
	"context"
	"fmt"
	"time"

	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

type browseCommand struct {
	Path     sourceArgument      `arg:"" help:"The queue or subscription."`
	State    api.UnfinishedState `default:"ready" help:"ready, scheduled, leased or dead."`
	Selector string              `help:"Only the messages that match."`
	Count    uint                `short:"n" help:"Stop after this many messages."`
	client
}

func (c *browseCommand) Run(ctx context.Context) error {
	t := c.table("ID", "SENT", "PRIORITY", "DELIVERIES", "BODY", "LAST ERROR")
	var n uint
	for m, err := range c.conn.Browse(ctx, string(c.Path), postern.BrowseOptions{State: c.State, Selector: c.Selector}) {
		if err != nil {
			return err
		}
		err = t.row(m, m.ID, m.Timestamp.Local().Format(time.DateTime), m.Priority, m.DeliveryCount, excerpt(m.Text()), excerpt(m.LastError))
		if err != nil {
			return err
		}
		if n++; n == c.Count {
			break
		}
	}
	return t.flush()
}

func excerpt(text string) string {
	if short := fmt.Sprintf("%.48s", text); short != text {
		return short + "…"
	}
	return text
}
