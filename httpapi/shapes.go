package httpapi

import (
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/core"
)

// These types only describe, for the OpenAPI document, JSON that is read and
// written without reflection. The tests hold every response to the document.

type deliveryMode string

const nonPersistent = "non_persistent"

type properties map[string]propertyValue

type propertyValue struct{}

type typedNumber struct {
	Byte   int32   `json:"byte,omitempty" minimum:"-128" maximum:"127" doc:"8 bits."`
	Short  int32   `json:"short,omitempty" minimum:"-32768" maximum:"32767" doc:"16 bits."`
	Int    int32   `json:"int,omitempty" minimum:"-2147483648" maximum:"2147483647" doc:"32 bits."`
	Long   string  `json:"long,omitempty" format:"int64" pattern:"^-?[0-9]+$" example:"9007199254740993" doc:"Quoted, so that JavaScript does not round it."`
	Float  float64 `json:"float,omitempty" minimum:"-3.4028235e38" maximum:"3.4028235e38" doc:"Single precision."`
	Double float64 `json:"double,omitempty" doc:"Double precision."`
}

type outgoingMessage struct {
	Body          json.RawMessage `json:"body,omitempty" example:"{\"item\":\"pizza\"}" doc:"A string for text, base64 for bytes, a flat object for map, a flat array for stream, any JSON for object. The items of a map or stream may name their JMS types."`
	BodyType      core.BodyType   `json:"body_type,omitempty" doc:"The default is none for no body, text for a string, else object."`
	ContentType   string          `json:"content_type,omitempty" doc:"Carried along."`
	Properties    properties      `json:"properties,omitempty" example:"{\"region\":\"eu\",\"qty\":2}" doc:"Named values that selectors can test."`
	Priority      int             `json:"priority,omitempty" minimum:"0" maximum:"9" doc:"Higher goes first. The default is 4."`
	DeliveryMode  deliveryMode    `json:"delivery_mode,omitempty" doc:"The default is persistent."`
	TTLMillis     int64           `json:"ttl_ms,omitempty" minimum:"0" maximum:"3153600000000" doc:"The time to live, counted from the send. 0 is for ever; the default is the destination's."`
	DelayMillis   int64           `json:"delay_ms,omitempty" minimum:"0" maximum:"3153600000000" doc:"Hand it out no sooner than this after the send."`
	DeliverAt     time.Time       `json:"deliver_at,omitzero" doc:"Hand it out no sooner than this."`
	CorrelationID string          `json:"correlation_id,omitempty" doc:"Ties a reply to its request."`
	ReplyTo       core.Path       `json:"reply_to,omitempty" doc:"The destination for replies, such as queues/replies."`
	Type          string          `json:"type,omitempty" example:"order" doc:"The application's name for this kind of message."`
	GroupID       string          `json:"group_id,omitempty" doc:"One message of a group is out at a time, in send order."`
	DedupID       string          `json:"dedup_id,omitempty" doc:"A repeat inside the destination's window stores nothing, and returns the first id."`
	ExpiresAt     time.Time       `json:"expires_at,omitzero" doc:"In place of ttl_ms: hand it out no later than this."`
	Origin        *core.Origin    `json:"origin,omitempty" doc:"The id and the time that it had before this send. They are carried along."`
}

type message struct {
	ID             string           `json:"id" example:"ID:000000000000002a" doc:"Within one destination, ids rise in send order."`
	Destination    core.Path        `json:"destination,omitempty" example:"queues/orders" doc:"Where it was sent."`
	Source         core.Path        `json:"source,omitempty" example:"queues/orders" doc:"Where it was taken from or browsed."`
	Timestamp      time.Time        `json:"timestamp" doc:"When it was sent, by the database's clock."`
	ExpiresAt      time.Time        `json:"expires_at,omitzero" doc:"When its time to live ends."`
	DeliverAt      time.Time        `json:"deliver_at,omitzero" doc:"When a delayed message is or was due."`
	Priority       int              `json:"priority" minimum:"0" maximum:"9" example:"4" doc:"Higher goes first."`
	DeliveryMode   deliveryMode     `json:"delivery_mode" doc:"As it was sent."`
	Type           string           `json:"type,omitempty" doc:"The application's name for this kind of message."`
	CorrelationID  string           `json:"correlation_id,omitempty" doc:"Ties a reply to its request."`
	ReplyTo        core.Path        `json:"reply_to,omitempty" doc:"The destination for replies."`
	GroupID        string           `json:"group_id,omitempty" doc:"Its message group."`
	DedupID        string           `json:"dedup_id,omitempty" doc:"As it was sent."`
	Sender         string           `json:"sender,omitempty" doc:"The name of the caller that sent it."`
	Traceparent    string           `json:"traceparent,omitempty" doc:"The W3C trace context of its send."`
	Origin         *core.Origin     `json:"origin,omitempty" doc:"As it was sent."`
	DeadLetter     *core.DeadLetter `json:"dead_letter,omitempty" doc:"Set on the forwarded copy of a dead message."`
	DeliveryCount  int              `json:"delivery_count,omitempty" example:"1" doc:"1 the first time that it is handed out."`
	Redelivered    bool             `json:"redelivered,omitempty" doc:"Whether it has been handed out before."`
	Receipt        string           `json:"receipt,omitempty" doc:"Settles it. Present while the caller holds its lease."`
	DueAt          time.Time        `json:"due_at,omitzero" doc:"While it is scheduled, when its delay or the wait for its retry ends."`
	LeaseExpiresAt time.Time        `json:"lease_expires_at,omitzero" doc:"When it may go to another consumer."`
	LastError      string           `json:"last_error,omitempty" doc:"Why its last delivery failed."`
	Properties     properties       `json:"properties,omitempty" doc:"Named values that selectors can test."`
	ContentType    string           `json:"content_type,omitempty" doc:"As it was sent."`
	BodyType       core.BodyType    `json:"body_type" example:"object" doc:"How to read body."`
	Body           json.RawMessage  `json:"body,omitempty" example:"{\"item\":\"pizza\"}" doc:"A string for text, base64 for bytes, and JSON for the other types."`
}

// messageTrail also has every field of message.
type messageTrail core.Trail

type sent struct {
	ID        string    `json:"id" example:"ID:000000000000002a" doc:"The message's id."`
	Timestamp time.Time `json:"timestamp" doc:"When it was sent, by the database's clock."`
	Duplicate bool      `json:"duplicate" doc:"Its dedup_id was seen before; id and timestamp are the first message's."`
	Dropped   bool      `json:"dropped,omitempty" doc:"Its temporary destination has gone."`
	Warning   string    `json:"warning,omitempty" doc:"Set if it will expire before it is due. The Postern-Warning header has it too."`
}

type sendResult struct {
	Messages []sent `json:"messages" doc:"One for each message of the request, in order."`
}

type repliesResult struct {
	Sent     []sent    `json:"sent" doc:"One for each message of the request, in order."`
	Messages []message `json:"messages" doc:"The replies."`
	Complete bool      `json:"complete" example:"true" doc:"Whether all the replies came."`
}

type receiveResult struct {
	Messages  []message       `json:"messages" doc:"In delivery order. Empty if none came in time."`
	AckFailed []settleFailure `json:"ack_failed,omitempty" doc:"The receipts in ack that settled nothing."`
	Problems  []problem       `json:"problems,omitempty" doc:"Failures of the plugins that the request named."`
}

type settleResult struct {
	Settled int64           `json:"settled" example:"1" doc:"How many of the receipts took effect."`
	Failed  []settleFailure `json:"failed" example:"[]" doc:"The others."`
}

type pluginTestResult struct {
	Keep    bool             `json:"keep" doc:"The filter's verdict."`
	Message *message         `json:"message,omitempty" doc:"The message as a consumer would get it, if it is kept."`
	Logs    []core.PluginLog `json:"logs" doc:"What the plugin logged."`
}

// eventStream stands for text/event-stream, whose schema is that of one event's data.
type eventStream struct{}

const eventStreamType = "text/event-stream"

func (eventStream) ContentType(string) string { return eventStreamType }

type streamEvent struct{}

type messageEvent struct {
	ID   string  `json:"id,omitempty" doc:"Where to resume from, on live and dups_ok streams."`
	Data message `json:"data" doc:"The message."`
}

type readyEvent struct {
	ID   string `json:"id,omitempty" doc:"Where to resume from, on live and dups_ok streams."`
	Data notice `json:"data" doc:"Empty."`
}

type problemEvent struct {
	Data problem `json:"data" doc:"What has failed."`
}

type gapEvent struct {
	Data notice `json:"data" doc:"What to do about it."`
}

type closingEvent struct {
	Data notice `json:"data" doc:"Why the stream ends."`
}
