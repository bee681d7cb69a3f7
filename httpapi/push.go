package httpapi

import (
	"net/http"

	"github.com/postern/postern/internal/core"
)

// pushSettings also takes, and ignores, the rest of what a GET shows.
type pushSettings struct {
	core.PushSettings
	Source         string `json:"source,omitempty" readOnly:"true" doc:"Ignored."`
	State          string `json:"state,omitempty" readOnly:"true" doc:"Ignored."`
	RetryAt        string `json:"retry_at,omitempty" readOnly:"true" doc:"Ignored."`
	LastError      string `json:"last_error,omitempty" readOnly:"true" doc:"Ignored."`
	SetBy          string `json:"set_by,omitempty" readOnly:"true" doc:"Ignored."`
	SlowedTo       int64  `json:"slowed_to,omitempty" readOnly:"true" doc:"Ignored."`
	OldSecretUntil string `json:"old_secret_until,omitempty" readOnly:"true" doc:"Ignored."`
	FailingSince   string `json:"failing_since,omitempty" readOnly:"true" doc:"Ignored."`
	LastErrorAt    string `json:"last_error_at,omitempty" readOnly:"true" doc:"Ignored."`
}

func (a *api) pushRoutes() {
	register(a, route{
		id: "put{Kind}Push", method: http.MethodPut, under: sources, path: "/push", tag: tagPush, access: toPush,
		summary: "Have a {kind}'s messages pushed to a service",
		description: "Changes only the settings that the request names, and resumes a push that is paused or backing off. " +
			"Unless it is given a secret, the first response alone holds one.",
	}, a.putPush)
	register(a, route{
		id: "get{Kind}Push", method: http.MethodGet, under: sources, path: "/push", tag: tagPush, access: toPush,
		summary: "Show a {kind}'s push and how it fares",
	}, a.getPush)
	register(a, route{
		id: "delete{Kind}Push", method: http.MethodDelete, under: sources, path: "/push", tag: tagPush, access: toPush,
		summary:     "Stop pushing a {kind}'s messages",
		description: "Calls under way run to their end.",
	}, a.deletePush)
}

func (a *api) putPush(c *call, in *body[pushSettings]) (*upserted[core.Push], error) {
	push, created, err := a.Store.Pushes.PutPush(c.ctx(), c.path, in.Body.PushSettings, c.precondition, c.caller.Name)
	c.w.Header().Set("Cache-Control", "no-store")
	return upsert(push, created), err
}

func (a *api) getPush(c *call, _ *none) (*body[core.Push], error) {
	push, err := a.Store.Pushes.GetPush(c.ctx(), c.path)
	return &body[core.Push]{push}, err
}

func (a *api) deletePush(c *call, _ *none) (*none, error) {
	return nil, a.Store.Pushes.DeletePush(c.ctx(), c.path, c.caller.Name)
}
