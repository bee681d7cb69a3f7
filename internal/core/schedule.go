package core

import (
	"encoding/json"
	"time"
)

// MaxScheduledBytes bounds the JSON of a schedule's message.
const MaxScheduledBytes = 256 << 10

// MessageJSON is a message as a sender writes it.
type MessageJSON struct{ json.RawMessage }

// Given reports whether there is one.
func (m MessageJSON) Given() bool { return m.RawMessage != nil && string(m.RawMessage) != "null" }

// ScheduleSettings is a change to a schedule. What is left out stays as it is.
type ScheduleSettings struct {
	Cron     *string     `json:"cron,omitempty" example:"30 6 * * MON-FRI" doc:"Five fields, or @every and 1s or more. The first PUT needs it."`
	TimeZone *string     `json:"time_zone,omitempty" example:"Europe/Berlin" doc:"The IANA name of the zone that the fields are read in. The default is UTC."`
	Message  MessageJSON `json:"message,omitzero" example:"{\"body\":\"make the report\"}" doc:"What each tick sends. The default is an empty message."`
	Paused   *bool       `json:"paused,omitempty" doc:"Send nothing. The ticks that pass meanwhile are not made up for."`
}

// DefaultSchedule is a schedule's settings before its first PUT.
func DefaultSchedule() ScheduleSettings {
	return ScheduleSettings{TimeZone: new("UTC"), Message: MessageJSON{json.RawMessage("{}")}, Paused: new(false)}
}

// Schedule sends a message to a destination at each tick.
type Schedule struct {
	Name        string      `json:"name" example:"morning" doc:"Its name on its destination."`
	Destination Path        `json:"destination" example:"queues/reports" doc:"Where it sends."`
	Cron        string      `json:"cron" example:"30 6 * * MON-FRI" doc:"When it ticks."`
	TimeZone    string      `json:"time_zone" example:"Europe/Berlin" doc:"The zone that cron is read in."`
	Message     MessageJSON `json:"message" example:"{\"body\":\"make the report\"}" doc:"What each tick sends."`
	Paused      bool        `json:"paused" doc:"Whether it sends nothing."`
	NextAt      time.Time   `json:"next_at,omitzero" example:"2030-01-31T05:30:00Z" doc:"The next tick, unless it is paused."`
	LastAt      time.Time   `json:"last_at,omitzero" doc:"The last tick that was sent."`
	LastError   string      `json:"last_error,omitempty" doc:"Set if the last tick was refused."`
	SetBy       string      `json:"set_by,omitempty" doc:"The caller who made the last PUT, and the sender of its messages."`
}

// Path is where the schedule's settings are.
func (s *Schedule) Path() string { return string(s.Destination) + "/schedules/" + s.Name }

// Settings returns the whole of them.
func (s *Schedule) Settings() ScheduleSettings {
	return ScheduleSettings{new(s.Cron), new(s.TimeZone), s.Message, new(s.Paused)}
}
