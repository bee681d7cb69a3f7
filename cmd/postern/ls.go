package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

type lsCommand struct {
	Search string `help:"Only the queues and topics whose names have this in them."`
	Sort   string `default:"name" enum:"name,backlog" help:"name; or backlog, for the fullest queues, and subscriptions of each topic, first."`
	client
}

// listedPath is the part of a queue, a topic or a subscription that ls shows.
type listedPath struct {
	Path          string
	Counts        *api.Counts
	Paused        bool
	PushState     string `json:"push_state"`
	ScheduleCount int    `json:"schedule_count"`
}

func (c *lsCommand) Run(ctx context.Context) error {
	t := c.table("PATH", "READY", "SCHEDULED", "LEASED", "DEAD", "NOTES")
	if err := c.list(ctx, t, "queues", c.Search); err != nil {
		return err
	}
	if err := c.list(ctx, t, "topics", c.Search); err != nil {
		return err
	}
	return t.flush()
}

func (c *lsCommand) list(ctx context.Context, t *table, path, search string) error {
	// A gateway of an earlier release knows neither parameter.
	query := url.Values{}
	if search != "" {
		query.Set("search", search)
	}
	if c.Sort != "name" && path != "topics" {
		query.Set("sort", c.Sort)
	}
	for item, err := range c.items(ctx, path, query) {
		var entry listedPath
		if err != nil {
			return err
		}
		if err := json.Unmarshal(item, &entry); err != nil {
			return err
		}
		if n := entry.Counts; n != nil {
			err = t.row(item, entry.Path, n.Ready, n.Scheduled, n.Leased, n.Dead, entry.notes())
		} else if err = t.row(item, entry.Path, "-", "-", "-", "-", entry.notes()); err == nil {
			err = c.list(ctx, t, entry.Path+"/subscriptions", "")
		}
		// A topic can be deleted between the two calls.
		if err != nil && postern.CodeOf(err) != api.CodeNotFound {
			return err
		}
	}
	return nil
}

func (p listedPath) notes() string {
	var notes []string
	if p.Paused {
		notes = append(notes, "paused")
	}
	if p.PushState != "" {
		notes = append(notes, "push "+p.PushState)
	}
	if p.ScheduleCount == 1 {
		notes = append(notes, "1 schedule")
	} else if p.ScheduleCount > 1 {
		notes = append(notes, fmt.Sprint(p.ScheduleCount, " schedules"))
	}
	return strings.Join(notes, ", ")
}
