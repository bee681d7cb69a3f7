package telemetry

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"

	"github.com/postern/postern/internal/core"
)

// Timer is one series of a histogram, which appears with its first observation.
type Timer struct{ series func() prometheus.Observer }

// Since observes the time since start.
func (t Timer) Since(start time.Time) { t.series().Observe(time.Since(start).Seconds()) }

// Requests returns the timer of an operation's requests.
func (t *Telemetry) Requests(operation string) Timer {
	return Timer{sync.OnceValue(func() prometheus.Observer { return t.requests.WithLabelValues(operation) })}
}

// PushCalls returns the timer of the push calls that end in one way.
func (t *Telemetry) PushCalls(outcome string) Timer {
	return Timer{sync.OnceValue(func() prometheus.Observer { return t.pushCalls.WithLabelValues(outcome) })}
}

// Problem counts a request or stream that failed.
func (t *Telemetry) Problem(operation string, code core.Code) {
	t.problems.WithLabelValues(operation, string(code)).Inc()
}

// IntakeRefused counts a call that was not stored. path is empty if its URL is no intake's.
func (t *Telemetry) IntakeRefused(path, reason string) {
	t.refusals.WithLabelValues(path, reason).Inc()
}

// Stream counts a stream as open until closed is called.
func (t *Telemetry) Stream(operation string) (closed func()) {
	open := t.streams.WithLabelValues(operation)
	open.Inc()
	return open.Dec
}

// Plugin is the series of one stored plugin. A nil *Plugin records nothing.
type Plugin struct {
	runs     prometheus.Observer
	failures prometheus.Counter
}

// Plugin takes the name of a plugin that exists. Its series go with the plugin.
func (t *Telemetry) Plugin(name string) *Plugin {
	p, ok := t.plugins.Load(name)
	if !ok {
		p = &Plugin{t.pluginRuns.WithLabelValues(name), t.pluginFail.WithLabelValues(name)}
		t.plugins.Store(name, p)
	}
	return p.(*Plugin)
}

// Ran records a run that began at start.
func (p *Plugin) Ran(start time.Time, err error) {
	if p == nil {
		return
	}
	p.runs.Observe(time.Since(start).Seconds())
	if core.CodeOf(err) == core.PluginFailed {
		p.failures.Inc()
	}
}

// Sending is a transaction on its way to the database.
type Sending struct {
	telemetry *Telemetry
	spans     []Span
}

// Sending begins a span for each send, and gives its messages that span as their traceparent.
func (t *Telemetry) Sending(sends []core.Send) Sending {
	s := Sending{telemetry: t}
	if t.tracer == nil {
		return s
	}
	for _, send := range sends {
		if len(send.Messages) == 0 {
			continue
		}
		span := t.start(send.Messages[0].Traceparent, sendSpan, send.Destination,
			attribute.Int("messaging.batch.message_count", len(send.Messages)))
		for _, m := range send.Messages {
			m.Traceparent = span.Traceparent
		}
		s.spans = append(s.spans, span)
	}
	return s
}

// End takes the transaction's result.
func (s Sending) End(sents []core.Sent, err error) {
	stored := 0
	for i := range sents {
		if !sents[i].Duplicate && !sents[i].Dropped {
			stored++
		}
	}
	s.telemetry.sent.Add(float64(stored))
	for _, span := range s.spans {
		code := string(core.CodeOf(err))
		span.End(code, code)
	}
}

// Delivered records a message that was claimed at a time on the database's clock.
func (t *Telemetry) Delivered(m *core.Message, at time.Time) {
	t.delivered.Inc()
	if m.DeliveryCount == 1 {
		due := m.Timestamp
		if m.DeliverAt.After(due) {
			due = m.DeliverAt
		}
		t.waits.Observe(max(at.Sub(due), 0).Seconds())
	}
	t.follow(m, deliverSpan, m.Source).End("", "")
}

// Heard records a message that went to a live stream.
func (t *Telemetry) Heard(m *core.Message) {
	t.heard.Inc()
	t.follow(m, deliverSpan, m.Destination).End("", "")
}

// Pushing begins the span of a push call.
func (t *Telemetry) Pushing(m *core.Message) Span {
	return t.follow(m, pushSpan, m.Source)
}

// CursorRepaired counts a fault that the recheck has found.
func (t *Telemetry) CursorRepaired() { t.repairs.Inc() }
