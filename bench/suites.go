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
	{name: "go", title: "A Go program: 64 senders, one message a call, and a listener", run: (*bench).goSDK, brokers: true},
	{name: "typescript", title: "The same in TypeScript", run: (*bench).typeScriptSDK, brokers: true},
	{name: "python", title: "The same in Python", run: (*bench).pythonSDK, brokers: true},
	{name: "cost", title: "PostgreSQL's processor time for batches, until their history is trimmed", run: (*bench).cost, long: true},
	{name: "queues", title: "64 queues with a consumer each, beside one queue", run: (*bench).queues},
	{name: "live", title: "A live topic's listeners", run: (*bench).live},
	{name: "crowd", title: "A live topic's listeners on two gateways, over HTTP/2", run: (*bench).crowd},
	{name: "idle", title: "Idle queues, each with a stream open", run: (*bench).idle},
	{name: "keys", title: "Sends with an idempotency key, and sends over 64 queues", run: (*bench).keys},
	{name: "groups", title: "Message groups", run: (*bench).groups},
	{name: "group-batches", title: "Message groups, 100 messages a send", run: (*bench).groupBatches},
	{name: "connections", title: "Consumers that use connections", run: (*bench).connected},
	{name: "heartbeats", title: "Idle connections at the default timeout", run: (*bench).heartbeats},
	{name: "redelivery", title: "A worker goes, with 100 messages on one-hour leases", run: (*bench).redelivery},
	{name: "rate", title: "Eight consumers on two gateways, for 10 s", run: (*bench).maxRate},
	{name: "request", title: "Request and reply", run: (*bench).request},
	{name: "transform", title: "A transform that returns its input", run: (*bench).transform},
	{name: "push", title: "Push to a service that responds at once", run: (*bench).push},
	{name: "throttled", title: "200 pushes to a service that takes 10 a second", run: (*bench).throttled},
	{name: "intake", title: "Signed calls to an intake", run: (*bench).intake},
	{name: "auth", title: "API keys", run: (*bench).auth},
	{name: "waiters", title: "A flow past consumers that wait on selectors", run: (*bench).waiters},
	{name: "subscriptions", title: "One sender, to a topic where one subscription's selector matches", run: (*bench).subscriptions},
	{name: "snapshot", title: "Batches, with a snapshot held briefly", run: (*bench).briefSnapshot},
	{name: "selectors", title: "Selectors on a deep queue", run: (*bench).selectors},
	{name: "backlog", title: "Draining a backlog", run: (*bench).backlog},
	{name: "isolation", title: "Unrelated queues beside one source's heavy work", run: (*bench).isolation, long: true},
	{name: "report", title: "Batches, with a long report open", run: (*bench).longReport, long: true},
	{name: "report-groups", title: "Batches in 1,000 groups, with a long report open", run: (*bench).longReportWithGroups, long: true},
	{name: "standby", title: "Batches, with a long report open on a synchronous standby", run: (*bench).standbyReports, long: true},
	{name: "writer", title: "Batches, with an unrelated write transaction open", run: (*bench).openWriter, long: true},
	{name: "soak", title: "Memory and the database's size under a steady load, with a short history", run: (*bench).soakTest, long: true},
}
