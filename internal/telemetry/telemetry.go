// Package telemetry is a gateway's Prometheus metrics and OpenTelemetry traces.
// No other package imports either library. What runs for each message or request
// uses series that were looked up beforehand, and no tracer unless one was asked for.
package telemetry

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/postern/postern/pgstore"
)

// Telemetry is one gateway's.
type Telemetry struct {
	store   *pgstore.Store
	log     *slog.Logger
	handler http.Handler

	requests   *prometheus.HistogramVec
	problems   *prometheus.CounterVec
	refusals   *prometheus.CounterVec
	streams    *prometheus.GaugeVec
	sent       prometheus.Counter
	delivered  prometheus.Counter
	heard      prometheus.Counter
	repairs    prometheus.Counter
	waits      prometheus.Histogram
	pushCalls  *prometheus.HistogramVec
	pluginRuns *prometheus.HistogramVec
	pluginFail *prometheus.CounterVec
	plugins    sync.Map // name to *Plugin

	provider *sdktrace.TracerProvider
	tracer   trace.Tracer // nil while tracing is off
}

// New reads the standard OTEL_* variables to decide on tracing.
func New(store *pgstore.Store, log *slog.Logger) *Telemetry {
	registry := prometheus.NewRegistry()
	with := promauto.With(registry)
	counter := func(name, help string) prometheus.CounterOpts { return prometheus.CounterOpts{Name: name, Help: help} }
	histogram := func(name, help string, buckets ...float64) prometheus.HistogramOpts {
		return prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}
	}
	calls := []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1, 5, 30}
	t := &Telemetry{
		store: store, log: log,
		requests: with.NewHistogramVec(histogram("postern_request_duration_seconds",
			"Time to answer a request that is not a stream, any wait_ms included.", calls...), []string{"operation"}),
		problems: with.NewCounterVec(counter("postern_problems_total",
			"Requests and streams that ended in a problem."), []string{"operation", "code"}),
		refusals: with.NewCounterVec(counter("postern_intake_refusals_total",
			"Calls to an intake that were not stored."), []string{"intake", "reason"}),
		streams: with.NewGaugeVec(prometheus.GaugeOpts{Name: "postern_streams", Help: "Open streams."}, []string{"operation"}),
		sent: with.NewCounter(counter("postern_messages_sent_total",
			"Messages that this gateway has confirmed to senders, duplicates and dropped ones aside.")),
		delivered: with.NewCounter(counter("postern_messages_delivered_total",
			"Messages that this gateway has handed to consumers and to push.")),
		heard: with.NewCounter(counter("postern_live_messages_total",
			"Messages that this gateway has written to live streams of topics.")),
		repairs: with.NewCounter(counter("postern_cursor_repairs_total",
			"Times that the recheck found a ready message which a consumer had been kept from. Any is a fault in Postern.")),
		waits: with.NewHistogram(histogram("postern_delivery_wait_seconds",
			"Time from a message's send, or the end of its delay, to its first delivery.",
			.001, .0025, .005, .01, .025, .1, .25, 1, 5, 30, 120, 600, 3600)),
		pushCalls: with.NewHistogramVec(histogram("postern_push_call_duration_seconds",
			"Time of a call to a push service.", calls...), []string{"outcome"}),
		pluginRuns: with.NewHistogramVec(histogram("postern_plugin_duration_seconds",
			"Time of one run of a plugin's filter or transform.", .00001, .00005, .00025, .001, .005, .025, .1, 1), []string{"plugin"}),
		pluginFail: with.NewCounterVec(counter("postern_plugin_failures_total",
			"Runs of a plugin that ended in an error, a trap or a limit."), []string{"plugin"}),
	}
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), vitals{store})
	t.handler = promhttp.HandlerFor(&scraper{Telemetry: t, others: registry}, promhttp.HandlerOpts{
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn), ErrorHandling: promhttp.ContinueOnError,
	})
	if err := t.startTracing(); err != nil {
		log.Warn("tracing is off", "error", err)
	}
	return t
}

// ServeHTTP answers a scrape.
func (t *Telemetry) ServeHTTP(w http.ResponseWriter, r *http.Request) { t.handler.ServeHTTP(w, r) }

// Close exports the spans that are left.
func (t *Telemetry) Close() {
	if t.provider == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		t.log.Warn("could not export the last spans", "error", err)
	}
}
