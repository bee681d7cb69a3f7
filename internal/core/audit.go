package core

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"time"
)

// Act is something that is done to a path, as the audit trail and an apply tell of it.
type Act struct {
	Action string `json:"action" example:"update" doc:"create, update, delete, revoke, purge, redrive, replay or move."`
	Path   string `json:"path" example:"queues/orders" doc:"What it is done to, such as queues/orders, queues/orders/push or keys/billing."`
	Detail Detail `json:"detail" example:"{\"lease_ms\":{\"from\":30000,\"to\":60000}}" doc:"The settings that change, or which messages were chosen and how many. It has no secret."`
}

// AuditEntry is who did what.
type AuditEntry struct {
	At     time.Time `json:"at" doc:"When it was done, or begun."`
	Caller string    `json:"caller" example:"deploy" doc:"Who did it. It is empty on a gateway with no keys, and for an idle timeout."`
	Act
}

// Detail is the particulars of an Act.
type Detail map[string]any

// Upsert is the action of a PUT.
func Upsert(created bool) string {
	if created {
		return "create"
	}
	return "update"
}

// Changed stands in a Detail for the values of a setting that must not be shown.
const Changed = "changed"

// Differences has {"from", "to"} for each JSON field in which two structs differ, or for a hidden one, Changed.
func Differences(before, after any, hidden ...string) Detail {
	from, to, detail := fieldsOf(before), fieldsOf(after), Detail{}
	for _, fields := range []map[string]json.RawMessage{from, to} {
		for name := range fields {
			switch {
			case reflect.DeepEqual(valueOf(from[name]), valueOf(to[name])):
			case slices.Contains(hidden, name):
				detail[name] = Changed
			default:
				detail[name] = map[string]any{"from": from[name], "to": to[name]}
			}
		}
	}
	return detail
}

// fieldsOf takes this package's own types, which always have a JSON form.
func fieldsOf(value any) (fields map[string]json.RawMessage) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	_ = json.Unmarshal(text.Bytes(), &fields)
	return fields
}

// valueOf forgets the order of fields and the spelling of strings, but not of numbers. It returns nil for no text.
func valueOf(text json.RawMessage) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}
