package httpapi

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

const schemaPrefix = "#/components/schemas/"

// skipGoPointer marks an optional field whose zero value means the same as its absence.
const skipGoPointer = "x-go-type-skip-optional-pointer"

// registry gives huma's schemas what code generators need: a name for every
// struct and enumeration, and no nulls, which the gateway never writes.
type registry struct{ huma.Registry }

func newRegistry() registry {
	return registry{huma.NewMapRegistry(schemaPrefix, huma.DefaultSchemaNamer)}
}

func (r registry) MarshalJSON() ([]byte, error) { return json.Marshal(r.Map()) }

func (r registry) of(value any) *huma.Schema { return r.Schema(reflect.TypeOf(value), true, "") }

func (r registry) Schema(t reflect.Type, _ bool, _ string) *huma.Schema {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	value := reflect.Zero(t).Interface()
	switch value := value.(type) {
	case huma.SchemaProvider:
		return value.Schema(r)
	case huma.ErrorModel:
		return r.of(problem{})
	case core.Message, core.MessageJSON:
		return r.of(outgoingMessage{})
	case json.RawMessage:
		// Go's any would round large integers, and turn 2.0 into 2.
		return &huma.Schema{Extensions: map[string]any{"x-go-type": "json.RawMessage", skipGoPointer: true}}
	}
	name := schemaName(t)
	if r.Map()[name] == nil {
		s := r.special(name, value)
		if s == nil {
			s = r.reflected(t)
			if t.Kind() != reflect.Struct || t == reflect.TypeFor[time.Time]() {
				return s
			}
		}
		r.Map()[name] = s
	}
	return &huma.Schema{Ref: schemaPrefix + name}
}

func schemaName(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[core.Code]():
		return "ProblemCode"
	case reflect.TypeFor[core.State]():
		return "DeliveryState"
	case reflect.TypeFor[listOrder]():
		return "SortOrder"
	case reflect.TypeFor[eventStream]():
		return "EventData"
	}
	name := huma.DefaultSchemaNamer(t, "")
	if item, ok := strings.CutPrefix(name, "Page"); ok {
		return item + "Page"
	}
	if item, ok := strings.CutPrefix(name, "List"); ok {
		return item + "List"
	}
	return name
}

func (r registry) reflected(t reflect.Type) *huma.Schema {
	s := huma.SchemaFromType(r, t)
	s.Nullable = false
	if s.Type == huma.TypeObject && t.Kind() == reflect.Struct {
		s.AdditionalProperties = nil // responses may gain fields, and publish closes requests
	}
	return s
}

// special returns the schema of a type that its fields and tags do not
// describe in full, or nil.
func (r registry) special(name string, value any) *huma.Schema {
	t := reflect.TypeOf(value)
	switch value.(type) {
	case core.Code:
		return enum("Code", "The kind of a problem.", slices.Sorted(maps.Keys(problemKinds))...)
	case settleCode:
		return enum("Settle", "gone: this very receipt has already finished the message. lease_lost: anything else.", core.Gone, core.LeaseLost)
	case core.State:
		return enum("Delivery", "Where a message stands at one source.",
			core.Ready, core.Scheduled, core.Leased, core.Dead, core.Acked, core.Expired, core.Filtered, core.Forwarded, core.Purged)
	case unfinishedState:
		return enum("State", "Where an unfinished message stands.", core.Ready, core.Scheduled, core.Leased, core.Dead)
	case movedState:
		return enum("Move", "Which messages to move. waiting is those that are ready and those that are scheduled, in one order.", core.Ready, core.Scheduled, pgstore.Waiting, core.Dead)
	case listOrder:
		return enum("By", "backlog puts first those with the most messages that are ready, scheduled or leased.", "name", byBacklog)
	case sourceOrder:
		return enum("Sources", "backlog puts first those with the most messages that are ready, scheduled or leased, and dead those with the most dead ones.", slices.Sorted(maps.Keys(sourceRanks))...)
	case concernName:
		return enum("With", "The field of the overview that counts them.", slices.Sorted(maps.Keys(core.Concerns))...)
	case exportLines:
		return &huma.Schema{Type: huma.TypeString, Format: "binary", Description: "JSON Lines. Each is a typed Message with its state, and with exact_body, in base64, if body is not its exact bytes."}
	case core.Detail:
		return &huma.Schema{Type: huma.TypeObject, AdditionalProperties: true, Description: "For a setting, {from, to}, or the word changed if it is secret."}
	case core.AckMode:
		return enum(name, "client: leased until acked. at_most_once: finished as it is handed out. dups_ok, on streams only: acked by the reconnect.",
			core.AckClient, core.AckAtMostOnce, core.AckDupsOK)
	case core.BodyType:
		return enum(name, "The kind of a body, as in JMS.", core.BodyNone, core.BodyText, core.BodyBytes, core.BodyMap, core.BodyStream, core.BodyObject)
	case core.PushState:
		return enum(name, "unreachable: backing off, since no connection could be made. paused: the service responded with 410.", core.PushActive, core.PushUnreachable, core.PushPaused)
	case core.Scheme:
		return enum(name, "How an intake's calls are signed: as by GitHub, by Stripe, by Standard Webhooks, or not at all.", core.GitHub, core.Stripe, core.Standard, core.Unsigned)
	case core.PushFormat:
		return enum(name, "message: the JSON that receive returns. raw: the body's exact bytes, with the other fields in Postern-* headers. cloudevents: the same, in binary mode.",
			core.AsMessage, core.AsRaw, core.AsCloudEvent)
	case rawContent:
		return &huma.Schema{Type: huma.TypeString, Format: "binary", Description: "Exact bytes, under their own content type."}
	case core.ConsumerKind:
		return enum(name, "How a consumer gets its messages.", core.ByReceive, core.ByStream, core.ByPush)
	case deliveryMode:
		return enum(name, "A non_persistent send is confirmed before the disk flush, so a database crash may lose it.", "persistent", nonPersistent)
	case properties:
		s := r.reflected(t)
		s.Description, s.MaxProperties = "Named values that selectors can test.", new(core.MaxProperties)
		s.Examples = []any{map[string]any{"region": "eu", "qty": 2, "rush": true}}
		s.Extensions = map[string]any{skipGoPointer: true}
		return s
	case propertyValue:
		return &huma.Schema{
			Description: "A number with a fraction or an exponent is a double, and one without is a 64-bit integer.",
			AnyOf:       []*huma.Schema{r.of(""), r.of(false), r.of(int64(0)), r.of(float64(0)), r.of(typedNumber{})},
		}
	case typedNumber:
		s := r.reflected(t)
		s.Description, s.MinProperties, s.MaxProperties = "A number under the name of its JMS type. The gateway reads any of them with or without quotes.", new(1), new(1)
		return s
	case queue, topic, subscription:
		s := r.reflected(t)
		s.Required = slices.DeleteFunc(slices.Sorted(maps.Keys(s.Properties)), func(field string) bool {
			return field == "warning" || field == "push_state" || field == "schedule_count" || (name == "Topic" && field == "idle_timeout_ms")
		})
		return s
	case core.Marks:
		s := r.reflected(t)
		// The default also keeps it from being optional in TypeScript.
		s.Properties["low"].Default, s.Properties["low"].Extensions = 0, map[string]any{skipGoPointer: true}
		return s
	case selectorCheck:
		s := r.reflected(t)
		s.Properties["selector"].Default, s.Properties["selector"].Extensions = "", map[string]any{skipGoPointer: true}
		return s
	case message:
		s := r.reflected(t)
		for _, field := range s.Properties {
			if field.Type != "" && field.Format != "date-time" {
				field.Extensions = map[string]any{skipGoPointer: true}
			}
		}
		return s
	case messageTrail:
		s, own := r.special(name, message{}), r.reflected(t)
		maps.Copy(s.Properties, own.Properties)
		s.Required = append(s.Required, own.Required...)
		return s
	case eventStream:
		return &huma.Schema{
			Description: "The JSON on an event's data line: a Message if it has no event line, a Problem if that says problem, and a Notice for ready, gap and closing.",
			AnyOf:       []*huma.Schema{r.of(message{}), r.of(problem{}), r.of(notice{})},
		}
	case streamEvent:
		return &huma.Schema{
			Description: "One whole event, for clients that parse the stream themselves. A message has no event line, so EventSource.onmessage gets it. " +
				"ready comes first; gap says that a resumed stream may have missed messages; closing asks for a reconnect.",
			OneOf: []*huma.Schema{r.of(messageEvent{}), r.of(readyEvent{}), r.of(problemEvent{}), r.of(gapEvent{}), r.of(closingEvent{})},
		}
	case messageEvent, readyEvent, problemEvent, gapEvent, closingEvent:
		s := r.reflected(t)
		s.Properties["event"] = enum("Event", "The event's name.", strings.ToLower(strings.TrimSuffix(name, "Event")))
		s.Required = append(s.Required, "event")
		return s
	}
	return nil
}

// enum names each value's constant, since bare ones, such as Client, collide
// with other names in generated code.
func enum[T ~string](prefix, description string, values ...T) *huma.Schema {
	s := &huma.Schema{Type: huma.TypeString, Description: description}
	var names []string
	for _, value := range values {
		name := prefix
		for word := range strings.SplitSeq(string(value), "_") {
			name += capitalize(word)
		}
		s.Enum, names = append(s.Enum, string(value)), append(names, name)
	}
	s.Extensions = map[string]any{"x-enum-varnames": names}
	return s
}

// resolve follows s's reference, if it is one.
func (r registry) resolve(s *huma.Schema) *huma.Schema {
	if s.Ref != "" {
		return r.SchemaFromRef(s.Ref)
	}
	return s
}
