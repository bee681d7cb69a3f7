package httpapi

import (
	"net/http"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

type scheduleInput struct {
	Name string `path:"name" example:"morning" doc:"The schedule's name."`
}

// scheduleSettings also takes, and ignores, the rest of what a GET shows.
type scheduleSettings struct {
	core.ScheduleSettings
	Name        string `json:"name,omitempty" readOnly:"true" doc:"Ignored."`
	Destination string `json:"destination,omitempty" readOnly:"true" doc:"Ignored."`
	NextAt      string `json:"next_at,omitempty" readOnly:"true" doc:"Ignored."`
	LastAt      string `json:"last_at,omitempty" readOnly:"true" doc:"Ignored."`
	LastError   string `json:"last_error,omitempty" readOnly:"true" doc:"Ignored."`
	SetBy       string `json:"set_by,omitempty" readOnly:"true" doc:"Ignored."`
}

type putScheduleInput struct {
	Name string `path:"name" example:"morning" doc:"The schedule's name."`
	Body scheduleSettings
}

func (a *api) scheduleRoutes() {
	const path = "/schedules/{name}"
	register(a, route{
		id: "put{Kind}Schedule", method: http.MethodPut, under: destinations, path: path, tag: tagSchedules, access: toFeed,
		summary:     "Have a message sent to a {kind} at set times",
		description: "Changes only the settings that the request names. The next tick stays, unless cron or time_zone changes.",
	}, a.putSchedule)
	register(a, route{
		id: "get{Kind}Schedule", method: http.MethodGet, under: destinations, path: path, tag: tagSchedules, access: toBrowse,
		summary: "Show one of a {kind}'s schedules",
	}, a.getSchedule)
	register(a, route{
		id: "delete{Kind}Schedule", method: http.MethodDelete, under: destinations, path: path, tag: tagSchedules, access: toFeed,
		summary: "Delete one of a {kind}'s schedules",
	}, a.deleteSchedule)
	register(a, route{
		id: "list{Kind}Schedules", method: http.MethodGet, under: destinations, path: "/schedules", tag: tagSchedules, access: toBrowse,
		summary: "List a {kind}'s schedules by name",
	}, a.listSchedules)
}

func (a *api) putSchedule(c *call, in *putScheduleInput) (*upserted[*core.Schedule], error) {
	if in.Body.Message.Given() {
		m, err := wire.ParseScheduled(in.Body.Message)
		if err == nil {
			err = a.allowTarget(c, "reply_to", m.ReplyTo)
		}
		if err != nil {
			return nil, err
		}
	}
	schedule, created, err := a.Store.Schedules.Put(c.ctx(), c.path, in.Name, in.Body.ScheduleSettings, c.precondition, c.caller.Name)
	return upsert(schedule, created), err
}

func (a *api) getSchedule(c *call, in *scheduleInput) (*body[*core.Schedule], error) {
	schedule, err := a.Store.Schedules.Get(c.ctx(), c.path, in.Name)
	return &body[*core.Schedule]{schedule}, err
}

func (a *api) deleteSchedule(c *call, in *scheduleInput) (*none, error) {
	return nil, a.Store.Schedules.Delete(c.ctx(), c.path, in.Name, c.caller.Name)
}

func (a *api) listSchedules(c *call, in *pageInput) (*body[page[*core.Schedule]], error) {
	after, limit, err := in.checked()
	if err != nil {
		return nil, err
	}
	items, next, err := a.Store.Schedules.List(c.ctx(), c.path, after, limit)
	return &body[page[*core.Schedule]]{page[*core.Schedule]{items, next}}, err
}
