package httpapi

import (
	"errors"
	"net/http"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/webhook"
	"github.com/postern/postern/internal/wire"
)

type intakeInput struct {
	Name string `path:"name" example:"github" doc:"The intake's name."`
}

// intakeSettings also takes, and ignores, the rest of what a GET shows.
type intakeSettings struct {
	core.IntakeSettings
	Name           string `json:"name,omitempty" readOnly:"true" doc:"Ignored."`
	Destination    string `json:"destination,omitempty" readOnly:"true" doc:"Ignored."`
	URL            string `json:"url,omitempty" readOnly:"true" doc:"Ignored."`
	SetBy          string `json:"set_by,omitempty" readOnly:"true" doc:"Ignored."`
	OldSecretUntil string `json:"old_secret_until,omitempty" readOnly:"true" doc:"Ignored."`
}

type putIntakeInput struct {
	Name string `path:"name" example:"github" doc:"The intake's name."`
	Body intakeSettings
}

func (a *api) intakeRoutes() {
	const path = "/intakes/{name}"
	register(a, route{
		id: "put{Kind}Intake", method: http.MethodPut, under: destinations, path: path, tag: tagIntakes, access: toFeed,
		summary: "Give a {kind} a URL that a third party can post to",
		description: "Changes only the settings that the request names, and keeps the URL. A POST to that needs no key. It gets 201 once its body is " +
			"committed as a message, also if it is a redelivery, and 401 if its signature is bad or stale.",
	}, a.putIntake)
	register(a, route{
		id: "get{Kind}Intake", method: http.MethodGet, under: destinations, path: path, tag: tagIntakes, access: toFeed,
		summary: "Show one of a {kind}'s intakes",
	}, a.getIntake)
	register(a, route{
		id: "delete{Kind}Intake", method: http.MethodDelete, under: destinations, path: path, tag: tagIntakes, access: toFeed,
		summary: "Delete one of a {kind}'s intakes",
	}, a.deleteIntake)
	register(a, route{
		id: "list{Kind}Intakes", method: http.MethodGet, under: destinations, path: "/intakes", tag: tagIntakes, access: toFeed,
		summary: "List a {kind}'s intakes by name",
	}, a.listIntakes)
	// No client of the API makes this call, so it is not in the document.
	a.mux.Handle("POST "+core.IntakePrefix+"{token}", a.handler(&route{id: "callIntake", access: public}, a.callIntake))
}

func (a *api) putIntake(c *call, in *putIntakeInput) (*upserted[*core.Intake], error) {
	intake, created, err := a.Store.Intakes.Put(c.ctx(), c.path, in.Name, in.Body.IntakeSettings, c.precondition, c.caller.Name)
	c.w.Header()["Cache-Control"] = noStore
	return upsert(intake, created), err
}

func (a *api) getIntake(c *call, in *intakeInput) (*body[*core.Intake], error) {
	intake, err := a.Store.Intakes.Get(c.ctx(), c.path, in.Name)
	return &body[*core.Intake]{intake}, err
}

func (a *api) deleteIntake(c *call, in *intakeInput) (*none, error) {
	return nil, a.Store.Intakes.Delete(c.ctx(), c.path, in.Name, c.caller.Name)
}

func (a *api) listIntakes(c *call, in *pageInput) (*body[page[*core.Intake]], error) {
	after, limit, err := in.checked()
	if err != nil {
		return nil, err
	}
	items, next, err := a.Store.Intakes.List(c.ctx(), c.path, after, limit)
	return &body[page[*core.Intake]]{page[*core.Intake]{items, next}}, err
}

// callIntake is open to anyone. Until the signature has been checked, it works from memory alone.
func (a *api) callIntake(c *call) error {
	intake, err := a.Guard.Intake(c.ctx(), c.r.PathValue("token"))
	var m *core.Message
	if err == nil {
		m, err = c.readIntakeCall(intake)
	}
	if err != nil {
		a.countRefusal(intake, err)
		return err
	}
	c.warnOfUnreadFields(intake)
	m.Traceparent = validTraceparent(c.r.Header.Get("Traceparent"))
	send := core.Transaction{Sends: []core.Send{{Destination: intake.Destination, Messages: []*core.Message{m}}}}
	if m.DedupID != "" {
		// Two senders may number their events alike, so each intake has ids of its own.
		send.Idempotency = &core.Idempotency{Key: m.DedupID, Scope: intake.Path(), DedupWindow: core.IntakeDedupWindow}
	}
	sents, err := a.Broker.Commit(c.ctx(), send)
	if err == nil && sents[0].Dropped {
		err = intake.Destination.NotFound()
	}
	if err != nil {
		a.countRefusal(intake, err)
		return err
	}
	return c.respondWith(http.StatusCreated, func(b []byte) []byte { return wire.AppendSent(b, sents[0]) })
}

func (c *call) readIntakeCall(intake *core.Intake) (*core.Message, error) {
	if c.r.ContentLength > core.MaxBodyBytes {
		return nil, errTooLarge(core.MaxBodyBytes)
	}
	now := time.Now()
	signature, err := webhook.ReadSignature(intake.Verify, c.r.Header, now)
	if err != nil {
		return nil, err
	}
	body, err := c.readBody(core.MaxBodyBytes)
	if err != nil {
		return nil, err
	}
	defer body.free()
	if err := signature.Verify(body.bytes, intake.Secrets, now); err != nil {
		return nil, err
	}
	return webhook.Message(intake, c.r.Header, body.bytes)
}

// countRefusal takes nil for a URL that is no intake's.
func (a *api) countRefusal(intake *core.Intake, err error) {
	path, reason := "", string(problemOf(err).Code)
	if intake != nil {
		path = intake.Path()
	}
	if errors.Is(err, webhook.ErrStale) {
		reason = "stale"
	} else if reason == string(core.Unauthenticated) {
		reason = "signature"
	}
	a.Telemetry.IntakeRefused(path, reason)
}
