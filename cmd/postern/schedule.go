package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/postern/postern/internal/core"
)

type scheduleCommand struct {
	Put schedulePutCommand `cmd:"" help:"Create a schedule, or change what is named of one."`
	Ls  scheduleLsCommand  `cmd:"" help:"List a queue's or topic's schedules."`
	Rm  scheduleRmCommand  `cmd:"" help:"Delete a schedule."`
}

type scheduleArguments struct {
	Path pathArgument `arg:"" help:"The queue or topic."`
	Name nameArgument `arg:"" help:"The schedule's name."`
	client
}

func (c *scheduleArguments) path() string { return string(c.Path) + "/schedules/" + string(c.Name) }

type schedulePutCommand struct {
	scheduleArguments
	Cron     *string `help:"Five fields, such as '30 6 * * MON-FRI', or '@every 30s'."`
	TimeZone *string `help:"An IANA name, such as Europe/Berlin. The default is UTC."`
	Message  string  `placeholder:"JSON" help:"What each tick sends, such as '{\"body\": \"report\"}'."`
	Paused   *bool   `help:"Send nothing; --paused=false resumes."`
}

func (c *schedulePutCommand) Run(ctx context.Context) error {
	settings := core.ScheduleSettings{Cron: c.Cron, TimeZone: c.TimeZone, Paused: c.Paused}
	if c.Message != "" {
		if settings.Message.RawMessage = []byte(c.Message); !json.Valid([]byte(c.Message)) {
			return fmt.Errorf(`--message %.100q is not JSON; write it like '{"body": "report"}'`, c.Message)
		}
	}
	var s core.Schedule
	if err := c.conn.Call(ctx, http.MethodPut, c.path(), nil, settings, &s); err != nil {
		return err
	}
	if s.Paused {
		return c.report(s, "%s is paused.", c.path())
	}
	return c.report(s, "%s sends next at %s.", c.path(), s.NextAt.Local().Format(time.DateTime+" MST"))
}

type scheduleLsCommand struct {
	Path pathArgument `arg:"" help:"The queue or topic."`
	client
}

func (c *scheduleLsCommand) Run(ctx context.Context) error {
	t := c.table("NAME", "CRON", "TIME ZONE", "NEXT", "LAST", "LAST ERROR")
	return eachItem(ctx, &c.client, t, string(c.Path)+"/schedules", nil, func(s core.Schedule) []any {
		next := localTime(s.NextAt)
		if s.Paused {
			next = "paused"
		}
		return []any{s.Name, s.Cron, s.TimeZone, next, localTime(s.LastAt), excerpt(s.LastError)}
	})
}

type scheduleRmCommand struct{ scheduleArguments }

func (c *scheduleRmCommand) Run(ctx context.Context) error { return c.delete(ctx, c.path(), nil) }
