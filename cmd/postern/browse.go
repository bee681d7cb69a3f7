package main

import (
	"cmp"
	"context"
	"fmt"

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
	headings := []string{"ID", "SENT", "PRIORITY", "DELIVERIES", "BODY", "LAST ERROR", "DIED ON"}
	if c.State == api.StateScheduled {
		headings = append(headings, "DUE")
	}
	t := c.table(headings...)
	var n uint
	for m, err := range c.conn.Browse(ctx, string(c.Path), postern.BrowseOptions{State: c.State, Selector: c.Selector}) {
		if err != nil {
			return err
		}
		lastError, diedOn := m.LastError, ""
		if m.DeadLetter != nil {
			lastError, diedOn = cmp.Or(lastError, m.DeadLetter.Reason), m.DeadLetter.Source
		}
		cells := []any{m.ID, localTime(m.Timestamp), m.Priority, m.DeliveryCount, excerpt(m.Text()), excerpt(lastError), diedOn}
		if m.DueAt != nil {
			cells = append(cells, localTime(*m.DueAt))
		}
		if err := t.row(m, cells...); err != nil {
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
