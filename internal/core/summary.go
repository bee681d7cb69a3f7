package core

import "time"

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
