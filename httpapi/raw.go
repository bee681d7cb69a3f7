package httpapi

import (
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

var propertiesHeader = parameter{name: wire.PropertiesHeader, value: "", doc: "The message's properties, as a JSON object."}

var rawParameters = []parameter{
	{name: "priority", value: int64(0), high: 9, doc: "Higher goes first. The default is 4."},
	{name: "delivery_mode", value: deliveryMode(""), doc: "The default is persistent."},
	{name: "ttl_ms", value: int64(0), high: core.MaxMillis, doc: "The time to live, counted from the send. 0 is for ever."},
	{name: "delay_ms", value: int64(0), high: core.MaxMillis, doc: "Hand it out no sooner than this after the send."},
	{name: "deliver_at", value: time.Time{}, doc: "Hand it out no sooner than this."},
	{name: "correlation_id", value: "", doc: "Ties a reply to its request."},
	{name: "reply_to", value: "", doc: "The destination for replies."},
	{name: "type", value: "", doc: "The application's name for this kind of message."},
	{name: "group_id", value: "", doc: "One message of a group is out at a time, in send order."},
	{name: "dedup_id", value: "", doc: "A repeat inside the destination's window stores nothing."},
	{name: "content_type", value: "", doc: "Carried in place of the Content-Type header, which still decides the body's type."},
}

// readRaw makes a send of one message from the request's body, query and headers.
func readRaw(c *call) (tx core.Transaction, err error) {
	m, err := rawFields(c)
	if err != nil {
		return tx, err
	}
	body, err := c.readBody(core.MaxBodyBytes)
	if err != nil {
		return tx, err
	}
	defer body.free()
	contentType := c.r.Header.Get("Content-Type")
	if err := wire.SetContent(m, contentType, body.bytes); err != nil {
		return tx, err
	}
	if c.query.Has("content_type") {
		m.ContentType = c.query.Get("content_type")
	}
	if err := m.Check(); err != nil {
		return tx, err
	}
	tx.Sends = []core.Send{{Destination: c.path, Messages: []*core.Message{m}}}
	tx.Idempotency, err = c.idempotency(body.bytes, contentType, c.query.Encode(), c.r.Header.Get(propertiesHeader.name))
	return tx, err
}

func rawFields(c *call) (m *core.Message, err error) {
	query := c.query
	m = &core.Message{
		Priority:      int(c.integer("priority", core.DefaultPriority)),
		DelayMillis:   c.integer("delay_ms", 0),
		CorrelationID: query.Get("correlation_id"),
		ReplyTo:       core.Path(query.Get("reply_to")),
		Type:          query.Get("type"),
		GroupID:       query.Get("group_id"),
		DedupID:       query.Get("dedup_id"),
	}
	if query.Has("ttl_ms") {
		m.TTLMillis = new(c.integer("ttl_ms", 0))
	}
	if query.Has("delivery_mode") {
		if err := wire.SetDeliveryMode(m, query.Get("delivery_mode")); err != nil {
			return nil, err
		}
	}
	if query.Has("deliver_at") {
		if err := wire.SetDeliverAt(m, query.Get("deliver_at")); err != nil {
			return nil, core.Errorf(core.Invalid, "%v; in a query, a + is written %%2B", err)
		}
	}
	m.Properties, err = wire.ParsePropertiesHeader(c.r.Header[propertiesHeader.name])
	return m, err
}
