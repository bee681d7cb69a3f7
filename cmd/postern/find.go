package main

import (
	"context"
	"net/url"

	postern "github.com/postern/postern/sdk/go"
)

type findCommand struct {
	CorrelationID string `arg:"" help:"The whole correlation id."`
	client
}

func (c *findCommand) Run(ctx context.Context) error {
	t := c.table("ID", "SENT", "DESTINATION", "TYPE", "BODY")
	return eachItem(ctx, &c.client, t, "messages", url.Values{"correlation_id": {c.CorrelationID}}, func(m postern.Received) []any {
		return []any{m.ID, localTime(m.Timestamp), m.Destination, m.Type, excerpt(m.Text())}
	})
}
