package httpapi

import (
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

var propertiesHeader = parameter{name: "Postern-Properties", value: "", doc: "The message's properties, as a JSON object."}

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
	name, charset := c.mediaType()
	bodyType := rawBodyType(name, charset, body.bytes)
	if err := wire.SetRawBody(m, bodyType, body.bytes); err != nil {
		if bodyType == core.BodyObject {
			err = core.Errorf(core.Malformed, "%v; to carry it unread, send Content-Type: application/octet-stream", err)
		}
		return tx, err
	}
	contentType := c.r.Header.Get("Content-Type")
	// The form type says that curl was used, and nothing about the body.
	if !c.query.Has("content_type") && name != formType {
		m.ContentType = contentType
	}
	if err := m.Check(); err != nil {
		return tx, err
	}
	tx.Sends = []core.Send{{Destination: c.path, Messages: []*core.Message{m}}}
	tx.Idempotency, err = c.idempotency(body.bytes, contentType, c.query.Encode(), c.r.Header.Get(propertiesHeader.name))
	return tx, err
}

func rawBodyType(mediaType, charset string, body []byte) core.BodyType {
	isText := mediaType == formType || strings.HasPrefix(mediaType, "text/")
	switch {
	case len(body) == 0:
		return core.BodyNone
	case isJSON(mediaType):
		return core.BodyObject
	case isText && (charset == "" || charset == "utf-8" || charset == "utf8" || charset == "us-ascii"):
		return core.BodyText
	}
	return core.BodyBytes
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
		ContentType:   query.Get("content_type"),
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
	switch headers := c.r.Header[propertiesHeader.name]; {
	case len(headers) > 1:
		return nil, core.Errorf(core.Invalid, "the request has %d %s headers; put all the properties in one", len(headers), propertiesHeader.name)
	case len(headers) == 1 && headers[0] != "":
		m.Properties, err = wire.ParseProperties([]byte(headers[0]))
	}
	return m, core.At(propertiesHeader.name, err)
}
