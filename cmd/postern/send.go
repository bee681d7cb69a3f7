package main

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/core"
)

type sendCommand struct {
	Path  pathArgument `arg:"" help:"The queue or topic."`
	Body  *string      `arg:"" optional:"" help:"The default is standard input."`
	Lines bool         `help:"Send each line of standard input that is not blank as a message."`
	content

	Priority      *int           `help:"0 to 9; higher goes first. The default is 4."`
	TTL           *time.Duration `help:"Drop it if it is not consumed within this, such as 90s."`
	Delay         time.Duration  `help:"Hand it out no sooner than this."`
	ContentType   string         `help:"Carried along."`
	CorrelationID string         `help:"Ties a reply to its request."`
	ReplyTo       string         `placeholder:"PATH" help:"The destination for replies."`
	GroupID       string         `help:"One message of a group is out at a time, in order."`
	DedupID       string         `help:"A repeat with this id stores nothing."`
	client
}

func (c *sendCommand) Run(ctx context.Context) error {
	if _, err := core.ParseDestination(string(c.Path)); err != nil {
		return err
	}
	m, err := c.message()
	if err != nil {
		return err
	}
	m.Priority, m.TTL, m.Delay, m.ContentType = c.Priority, c.TTL, c.Delay, c.ContentType
	m.CorrelationID, m.ReplyTo, m.GroupID, m.DedupID = c.CorrelationID, c.ReplyTo, c.GroupID, c.DedupID
	switch {
	case c.Lines && c.Body != nil:
		return errors.New("--lines reads standard input; leave out the body, and add < FILE")
	case c.Lines && c.DedupID != "":
		return errors.New("with one --dedup-id, every line after the first would be dropped; leave it out")
	case c.Lines:
		return c.sendLines(ctx, m)
	}
	if m.Body, err = c.wholeBody(ctx, c.Body); err != nil {
		return err
	}
	sent, err := c.conn.Send(ctx, string(c.Path), m)
	if err != nil {
		return err
	}
	return c.report(sent[0], "%s", sent[0].ID)
}
