package httpapi

import (
	"net/http"

	"github.com/postern/postern/internal/core"
)

func (a *api) pushRoutes() {
	a.registerEach(sources, operation{
		id: "put{Kind}Push", method: http.MethodPut, path: "/push", tag: tagPush,
		summary: "Have a {kind}'s messages pushed to a service",
		description: "Changes only the settings that the request names, and resumes a push that is paused or backing off. " +
			"The first answer alone holds the secret.",
		request: core.PushSettings{},
		answers: answers{http.StatusOK: core.Push{}, http.StatusCreated: core.Push{}},
	}, a.putPush)
	a.registerEach(sources, operation{
		id: "get{Kind}Push", method: http.MethodGet, path: "/push", tag: tagPush,
		summary: "Show a {kind}'s push and how it fares",
		answers: answers{http.StatusOK: core.Push{}},
	}, a.getPush)
	a.registerEach(sources, operation{
		id: "delete{Kind}Push", method: http.MethodDelete, path: "/push", tag: tagPush,
		summary:     "Stop pushing a {kind}'s messages",
		description: "Calls under way run to their end.",
		answers:     answers{http.StatusNoContent: nil},
	}, func(c *call) error { return c.answerEmpty(a.Store.Pushes.DeletePush(c.ctx(), c.path)) })
}

func (a *api) putPush(c *call) error {
	settings, err := readJSON(c, decode[core.PushSettings])
	if err != nil {
		return err
	}
	push, err := a.Store.Pushes.PutPush(c.ctx(), c.path, settings, c.caller.Name)
	if err != nil {
		return err
	}
	c.w.Header().Set("Cache-Control", "no-store")
	return c.answer(putStatus(push.Secret != ""), push)
}

func (a *api) getPush(c *call) error {
	push, err := a.Store.Pushes.GetPush(c.ctx(), c.path)
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, push)
}
