package main

import "context"

// suite is one table of the results.
type suite struct {
	name, title string
	run         func(*bench, context.Context) error
	// brokers keeps them running; charted draws its rates; long leaves it out unless it is named.
	brokers, charted, long bool
}

var suites = []suite{
	{name: "single", title: "64 senders, one 256-byte message a call", run: (*bench).single, brokers: true, charted: true},
	{name: "batch", title: "4 senders, 100 messages a call", run: (*bench).batch, brokers: true, charted: true},
	{name: "github", title: "64 senders, one GitHub webhook payload a call", run: (*bench).github, brokers: true, charted: true},
	{name: "fanout", title: "Deliveries from a topic with 10 durable subscriptions", run: (*bench).fanout, brokers: true, charted: true},
	{name: "latency", title: "Send to delivery, idle", run: (*bench).idleLatency, brokers: true},
	{name: "loaded", title: "Send to delivery, at half of each system's own capacity", run: (*bench).loadedLatency, brokers: true},
}
