package core

import (
	"cmp"
	"time"
)

// Settings is a change to a path's settings, in which nil leaves a setting
// alone, or the whole of them, in which nil marks those that do not apply.
type Settings struct {
	DestinationSettings
	SourceSettings
	IdleSettings
	SubscriptionSettings
}

// DestinationSettings belong to queues and topics.
type DestinationSettings struct {
	DefaultTTLMillis  *int64       `json:"default_ttl_ms,omitempty" minimum:"0" maximum:"3153600000000" doc:"The time to live of messages that name none. 0, the default, is for ever."`
	HistoryMillis     *int64       `json:"history_ms,omitempty" minimum:"0" maximum:"3153600000000" example:"86400000" doc:"How long finished messages stay for reports, replay and stream resume. The default is a day."`
	DedupWindowMillis *int64       `json:"dedup_window_ms,omitempty" minimum:"0" maximum:"3153600000000" example:"600000" doc:"How long a dedup_id or Idempotency-Key is remembered. The default is ten minutes."`
	MaxMessages       *int64       `json:"max_messages,omitempty" minimum:"0" doc:"A quota on unfinished messages, dead ones aside. 0 is off."`
	MaxBytes          *int64       `json:"max_bytes,omitempty" minimum:"0" doc:"A quota on the bytes of unfinished messages, dead ones aside. 0 is off."`
	FlowControl       *FlowControl `json:"flow_control,omitempty" doc:"Slows senders while the backlog is high. An empty object is off."`
}

// SourceSettings belong to queues and subscriptions.
type SourceSettings struct {
	LeaseMillis       *int64       `json:"lease_ms,omitempty" minimum:"100" maximum:"43200000" example:"30000" doc:"The time a consumer has to settle: 100 ms to 12 h. The default is 30 s."`
	MaxDeliveries     *int64       `json:"max_deliveries,omitempty" minimum:"0" maximum:"2147483647" example:"10" doc:"After this many failed deliveries a message is dead. The default is 10; 0 is never."`
	Backoff           *Backoff     `json:"backoff,omitempty" doc:"The doubling, jittered wait after a nack that names no delay."`
	DeadLetterTo      *string      `json:"dead_letter_to,omitempty" doc:"A destination that dead messages are forwarded to. Empty keeps them here."`
	DeadLetterExpired *bool        `json:"dead_letter_expired,omitempty" doc:"Treat expired messages as dead instead of dropping them."`
	MaxInFlight       *int64       `json:"max_in_flight,omitempty" minimum:"0" maximum:"2147483647" doc:"Leases at once, over all consumers. 1 gives strict order; 0 is off."`
	MaxRate           *float64     `json:"max_rate,omitempty" minimum:"0" maximum:"1000000" doc:"Deliveries a second, over all consumers, with a burst of one second's worth. It may have a fraction; 0 is off."`
	Exclusive         *bool        `json:"exclusive,omitempty" doc:"One connection at a time gets messages, and the others wait as standbys."`
	GroupOnDead       *string      `json:"group_on_dead,omitempty" enum:"continue,block" doc:"block holds a group until its dead message is redriven or removed."`
	Paused            *bool        `json:"paused,omitempty" doc:"Keep accepting messages and hand out none."`
	Plugins           *[]PluginRef `json:"plugins,omitempty" maxItems:"16" doc:"Plugins applied for every consumer, in order."`
}

// IdleSettings belong to sources and to temporary topics.
type IdleSettings struct {
	IdleTimeoutMillis *int64 `json:"idle_timeout_ms,omitempty" minimum:"0" maximum:"3153600000000" doc:"Delete it once nobody has consumed or waited for this long. 0 is off."`
}

// SubscriptionSettings belong to subscriptions alone.
type SubscriptionSettings struct {
	Selector   *string `json:"selector,omitempty" example:"region = 'eu'" doc:"Filters at send time. Changing it keeps the backlog."`
	AutoDelete *bool   `json:"auto_delete,omitempty" doc:"Delete it when its last attachment ends."`
	Alias      *string `json:"alias,omitempty" doc:"A second name, unique over all topics, by which GET /v1/subscriptions finds it. Empty is none."`
}

// Backoff bounds the wait before a retry. A bound left out keeps its value.
type Backoff struct {
	MinMillis *int64 `json:"min_ms,omitempty" minimum:"0" maximum:"3153600000000" example:"1000" doc:"The first wait. The default is 1 s."`
	MaxMillis *int64 `json:"max_ms,omitempty" minimum:"0" maximum:"3153600000000" example:"60000" doc:"The longest wait. The default is 60 s."`
}

// FlowControl slows senders between a high and a low mark.
type FlowControl struct {
	Messages *Marks  `json:"messages,omitempty" doc:"Marks on the number of unfinished messages."`
	Bytes    *Marks  `json:"bytes,omitempty" doc:"Marks on their bytes."`
	MinRate  float64 `json:"min_rate,omitempty" minimum:"0" doc:"Messages a second that senders are slowed towards."`
	MaxRate  float64 `json:"max_rate,omitempty" minimum:"0" doc:"Messages a second that senders start from."`
}

// Marks are the backlog at which flow control starts and stops.
type Marks struct {
	High int64 `json:"high" minimum:"1" doc:"Senders are slowed from here."`
	Low  int64 `json:"low" required:"false" minimum:"0" doc:"They are free again from here. It is at most high."`
}

// ShownOnly is what a GET shows beside the settings. A PUT ignores it, and so takes that response as it is.
type ShownOnly struct {
	Path    string           `json:"path,omitempty" readOnly:"true" doc:"Ignored."`
	Counts  map[string]int64 `json:"counts,omitempty" readOnly:"true" doc:"Ignored."`
	Warning string           `json:"warning,omitempty" readOnly:"true" doc:"Ignored."`

	PushState     string `json:"push_state,omitempty" readOnly:"true" doc:"Ignored."`
	ScheduleCount int64  `json:"schedule_count,omitempty" readOnly:"true" doc:"Ignored."`
}

// Warned is part of the response to a PUT.
type Warned struct {
	Warning string `json:"warning,omitempty" doc:"What the PUT did that may not have been meant. The Postern-Warning header has it too."`
}

// Pushed is part of what a source shows.
type Pushed struct {
	PushState PushState `json:"push_state,omitempty" doc:"Set if it has a push."`
}

// WithSchedules is part of what a destination shows.
type WithSchedules struct {
	ScheduleCount int64 `json:"schedule_count,omitempty" doc:"How many schedules it has, if any."`
}

// Description is a path with its settings.
type Description struct {
	Path Path
	Settings
	Counts *Counts // nil for a topic
	Pushed
	WithSchedules
	Warned
}

// TemporaryIdleTimeout is a temporary destination's default idle_timeout_ms.
const TemporaryIdleTimeout = time.Minute

const leastRate = 0.00001

// Check refuses settings that do not belong to p, or that contradict each other. The ranges
// in their tags have been checked with the request.
func (s *Settings) Check(p Path) error {
	switch kind := p.Kind(); {
	case kind == Subscription && s.DestinationSettings != (DestinationSettings{}):
		return Errorf(Invalid, "a subscription has no destination settings; set them on %s", p.Destination())
	case kind == Topic && s.SourceSettings != (SourceSettings{}):
		return Errorf(Invalid, "a topic has no source settings; set them on its subscriptions")
	case kind == Topic && !p.Temporary() && s.IdleTimeoutMillis != nil && *s.IdleTimeoutMillis != 0:
		return Errorf(Invalid, "idle_timeout_ms is for queues, subscriptions and temporary topics")
	case kind != Subscription && s.Selector != nil:
		return Errorf(Invalid, "selector is a setting of subscriptions; a queue's consumers pass their own")
	case kind != Subscription && s.SubscriptionSettings != (SubscriptionSettings{}):
		return Errorf(Invalid, "auto_delete and alias are settings of subscriptions; a temporary queue can end with its connection")
	case s.MaxRate != nil && *s.MaxRate > 0 && *s.MaxRate < leastRate:
		return Errorf(Invalid, "max_rate is %g; it must be 0 for off, or at least %.5f, which is about one a day", *s.MaxRate, leastRate)
	}
	if s.Alias != nil {
		if err := CheckField("alias", *s.Alias); err != nil {
			return err
		}
	}
	return cmp.Or(s.FlowControl.check(), s.check(p))
}

func (s *SourceSettings) check(p Path) error {
	if s.DeadLetterTo != nil && *s.DeadLetterTo != "" {
		to, err := ParseDestination(*s.DeadLetterTo)
		if err != nil {
			return At("dead_letter_to", err)
		}
		if to == p {
			return Errorf(Invalid, "dead_letter_to names the queue itself; leave it empty to keep dead messages here")
		}
	}
	if s.Plugins != nil {
		if err := CheckPluginRefs(*s.Plugins); err != nil {
			return err
		}
	}
	return s.Backoff.check()
}

func (b *Backoff) check() error {
	if b != nil && b.MinMillis != nil && b.MaxMillis != nil && *b.MinMillis > *b.MaxMillis {
		return Errorf(Invalid, "backoff.min_ms (%d) is above backoff.max_ms (%d)", *b.MinMillis, *b.MaxMillis)
	}
	return nil
}

func (f *FlowControl) check() error {
	if f == nil || *f == (FlowControl{}) {
		return nil
	}
	if f.Messages == nil && f.Bytes == nil {
		return Errorf(Invalid, "flow_control needs messages or bytes, each as {high, low}; {} turns it off")
	}
	for _, marks := range []*Marks{f.Messages, f.Bytes} {
		if marks != nil && marks.Low > marks.High {
			return Errorf(Invalid, "flow_control has high %d and low %d; low must not be above high", marks.High, marks.Low)
		}
	}
	if f.MinRate <= 0 || f.MaxRate < f.MinRate {
		return Errorf(Invalid, "flow_control needs a min_rate above 0 and a max_rate at or above it, in messages a second")
	}
	return nil
}
