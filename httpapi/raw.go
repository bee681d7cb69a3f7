package httpapi

import (
	"net/http"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/webhook"
	"github.com/postern/postern/internal/wire"
)

const bytesType = "application/octet-stream"

type rawInput struct {
	Priority      int          `query:"priority" minimum:"0" maximum:"9" doc:"Higher goes first. The default is 4."`
	DeliveryMode  deliveryMode `query:"delivery_mode" doc:"The default is persistent."`
	TTLMillis     int64        `query:"ttl_ms" minimum:"0" maximum:"3153600000000" doc:"The time to live, counted from the send. 0 is for ever."`
	DelayMillis   int64        `query:"delay_ms" minimum:"0" maximum:"3153600000000" doc:"Hand it out no sooner than this after the send."`
	DeliverAt     time.Time    `query:"deliver_at" doc:"Hand it out no sooner than this."`
	CorrelationID string       `query:"correlation_id" doc:"Ties a reply to its request."`
	ReplyTo       core.Path    `query:"reply_to" doc:"The destination for replies."`
	Type          string       `query:"type" doc:"The application's name for this kind of message."`
	GroupID       string       `query:"group_id" doc:"One message of a group is out at a time, in send order."`
	DedupID       string       `query:"dedup_id" doc:"A repeat inside the destination's window stores nothing."`
	ContentType   string       `query:"content_type" doc:"Carried in place of the Content-Type header, which still decides the body's type."`
	BodyType      string       `query:"body_type" enum:"text,bytes" doc:"Decides the body's type in place of the Content-Type header."`

	Properties     string `header:"Postern-Properties" example:"{\"region\":\"eu\"}" doc:"The message's properties, as a JSON object."`
	IdempotencyKey string `header:"Idempotency-Key" doc:"Makes a retry of this very request return the first response instead of sending again."`
	Traceparent    string `header:"traceparent" doc:"A W3C trace context, which the messages carry to their consumers."`
}

// rawHeaders is the input of a request that has no query.
func rawHeaders(h http.Header) *rawInput {
	return &rawInput{Properties: h.Get(wire.PropertiesHeader), IdempotencyKey: h.Get(idempotencyHeader), Traceparent: h.Get("Traceparent")}
}

// readRaw makes a send of one message from the request's body, query and headers.
func readRaw(c *call, in *rawInput) (tx core.Transaction, err error) {
	m, err := rawFields(c, in)
	if err != nil {
		return tx, err
	}
	body, err := c.readBody(core.MaxBodyBytes)
	if err != nil {
		return tx, err
	}
	defer body.free()
	contentType := c.r.Header.Get("Content-Type")
	if in.BodyType == "" {
		err = wire.SetContent(m, contentType, body.bytes)
	} else {
		err = wire.SetContentAs(m, core.BodyType(in.BodyType), contentType, body.bytes)
	}
	if err != nil {
		return tx, err
	}
	if c.query.Has("content_type") {
		m.ContentType = in.ContentType
	}
	if err := m.Check(); err != nil {
		return tx, err
	}
	tx.Sends = []core.Send{{Destination: c.path, Messages: []*core.Message{m}}}
	others := []string{contentType, c.query.Encode(), in.Properties}
	for _, name := range webhook.CloudEventHeaders(c.r.Header) {
		others = append(others, name, c.r.Header.Get(name))
	}
	tx.Idempotency, err = c.idempotency(in.IdempotencyKey, body.bytes, others...)
	return tx, err
}

func rawFields(c *call, in *rawInput) (m *core.Message, err error) {
	m = &core.Message{
		Priority: core.DefaultPriority, NonPersistent: in.DeliveryMode == nonPersistent, DelayMillis: in.DelayMillis, DeliverAt: in.DeliverAt,
		CorrelationID: in.CorrelationID, ReplyTo: in.ReplyTo, Type: in.Type, GroupID: in.GroupID, DedupID: in.DedupID,
	}
	if c.query.Has("delivery_mode") && in.DeliveryMode == "" { // huma takes that for absent
		return nil, core.Errorf(core.Invalid, `delivery_mode is ""; it must be "persistent" or "non_persistent"`)
	}
	// For these two, 0 is not the same as nothing.
	if c.query.Has("priority") {
		m.Priority = in.Priority
	}
	if c.query.Has("ttl_ms") {
		m.TTLMillis = new(in.TTLMillis)
	}
	if m.Properties, err = wire.ParsePropertiesHeader(c.r.Header[wire.PropertiesHeader]); err != nil {
		return nil, err
	}
	return m, webhook.ReadCloudEvent(m, c.r.Header)
}
