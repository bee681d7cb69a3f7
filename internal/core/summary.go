package core

import (
	"math"
	"time"
)

// SourceSummary is how a queue or a subscription fares.
type SourceSummary struct {
	Path         Path      `json:"path" example:"queues/orders" doc:"The queue or subscription."`
	Counts       Counts    `json:"counts" doc:"Exact up to 10,000, and at most 10 s old above that."`
	Consumers    int64     `json:"consumers" example:"2" doc:"The entries in its list of consumers."`
	WaitingSince time.Time `json:"waiting_since,omitzero" doc:"Since when its oldest message has been due. Dead ones are left out."`
	Paused       bool      `json:"paused" doc:"Whether it hands out nothing."`
	Selector     string    `json:"selector,omitempty" doc:"A subscription's selector."`
	Pushed
	PushFailingSince time.Time `json:"push_failing_since,omitzero" doc:"Set if no call of its push has succeeded since then."`
}

// Overview is the sum of many sources, and those among them that need attention.
type Overview struct {
	Queues        int64   `json:"queues" example:"12" doc:"How many there are."`
	Topics        int64   `json:"topics" example:"2" doc:"How many there are."`
	Subscriptions int64   `json:"subscriptions" example:"5" doc:"How many there are."`
	Counts        Counts  `json:"counts" doc:"The sums over all queues and subscriptions."`
	Dead          Concern `json:"dead" doc:"The sources with dead messages, those with the most first."`
	Waiting       Concern `json:"waiting" doc:"The sources in which a message has been due for over a minute, the longest first."`
	Unconsumed    Concern `json:"unconsumed" doc:"The sources with ready messages and no consumer, those with the most first."`
	FailingPushes Concern `json:"failing_pushes" doc:"The sources whose push is failing, the longest first."`
}

// Concern is the sources that have one kind of trouble.
type Concern struct {
	Count int             `json:"count" example:"1" doc:"How many sources have it."`
	Worst []SourceSummary `json:"worst" doc:"The first five."`
}

// Rank orders sources, the greatest first. It is 0 for one that has nothing to be ranked by.
type Rank func(s *SourceSummary, now time.Time) int64

// Concerns ranks the sources that have each kind of trouble. Its keys are the fields of an Overview.
var Concerns = map[string]Rank{
	"dead":           func(s *SourceSummary, _ time.Time) int64 { return s.Counts.Dead },
	"failing_pushes": func(s *SourceSummary, _ time.Time) int64 { return earliestFirst(s.PushFailingSince) },
	"waiting": func(s *SourceSummary, now time.Time) int64 {
		if now.Sub(s.WaitingSince) <= time.Minute {
			return 0
		}
		return earliestFirst(s.WaitingSince)
	},
	"unconsumed": func(s *SourceSummary, _ time.Time) int64 {
		if s.Consumers > 0 {
			return 0
		}
		return s.Counts.Ready
	},
}

// earliestFirst is not an age, which would grow between one page of a list and the next.
func earliestFirst(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return math.MaxInt64/2 - t.UnixMicro()
}
