package telemetry

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// scrapeTimeout leaves time to respond within the 10 s that Prometheus waits by default.
const scrapeTimeout = 6 * time.Second

// figure is a metric whose value is read at each scrape, so its series last no
// longer than what they describe.
type figure struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) figure {
	return figure{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func total(name, help string, labels ...string) figure {
	return figure{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

var (
	databaseUp  = gauge("postern_database_up", "Whether the database responds to this gateway.")
	listenerUp  = gauge("postern_listener_up", "Whether this gateway gets wake-ups by LISTEN. Without them it polls.")
	connections = gauge("postern_pool_connections", "Pooled connections to the database.", "state")
	poolMax     = gauge("postern_pool_max_connections", "The size of the pool.")
	poolWaits   = total("postern_pool_waits_total", "Times that no pooled connection was free.")
	poolWaited  = total("postern_pool_wait_seconds_total", "Time spent waiting for a pooled connection.")

	sourcesUp = gauge("postern_source_scrape_success", "Whether this scrape could read the sources' figures.")
	messages  = gauge("postern_source_messages", "Unfinished messages.", "source", "state")
	oldest    = gauge("postern_source_oldest_ready_seconds", "How long the oldest ready message has waited.", "source")
	arrived   = total("postern_source_arrived_total", "Messages that have come to the source.", "source")
	acked     = total("postern_source_acked_total", "Messages that have been acked.", "source")
	failed    = total("postern_source_failed_total", "Deliveries that ended in a nack or a lapsed lease.", "source")
	pushState = gauge("postern_source_push_state", "1 for the state that the source's push is in, and 0 for the others.", "source", "state")
)

// scraper reads the database when it is scraped, and at no other time.
type scraper struct {
	*Telemetry
	reading singleflight.Group
}

// Describe sends nothing, which Prometheus takes to mean that the series vary.
func (*scraper) Describe(chan<- *prometheus.Desc) {}

func (s *scraper) Collect(metrics chan<- prometheus.Metric) {
	set := func(f figure, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(f.desc, f.kind, value, labels...)
	}
	v := s.store.Monitor.Vitals()
	set(databaseUp, oneIf(v.Up))
	set(listenerUp, oneIf(v.Listening))
	set(connections, float64(v.InUse), "in_use")
	set(connections, float64(v.Idle), "idle")
	set(poolMax, float64(v.Max))
	set(poolWaits, float64(v.Waits))
	set(poolWaited, v.Waited.Seconds())

	sources, err, _ := s.reading.Do("", func() (any, error) { return s.read() })
	if set(sourcesUp, oneIf(err == nil)); err != nil && v.Up {
		s.log.Warn("could not read the sources' figures", "error", err)
	}
	for _, f := range sources.([]pgstore.Figures) {
		source := string(f.Path)
		set(messages, float64(f.Counts.Ready), source, string(core.Ready))
		set(messages, float64(f.Counts.Scheduled), source, string(core.Scheduled))
		set(messages, float64(f.Counts.Leased), source, string(core.Leased))
		set(messages, float64(f.Counts.Dead), source, string(core.Dead))
		set(oldest, f.OldestReady.Seconds(), source)
		set(arrived, float64(f.Arrived), source)
		set(acked, float64(f.Acked), source)
		set(failed, float64(f.Failed), source)
		if f.Push != "" {
			for _, state := range []core.PushState{core.PushActive, core.PushUnreachable, core.PushPaused} {
				set(pushState, oneIf(f.Push == state), source, string(state))
			}
		}
	}
}

// read also drops the series of plugins that have been deleted, through any gateway.
func (s *scraper) read() ([]pgstore.Figures, error) {
	var known []string // before the list is read, so that a new plugin is not taken for a deleted one
	for name := range s.plugins.Range {
		known = append(known, name.(string))
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	sources, stored, err := s.store.Monitor.Figures(ctx)
	for _, name := range known {
		if err == nil && !slices.Contains(stored, name) {
			s.pluginRuns.DeleteLabelValues(name)
			s.pluginFail.DeleteLabelValues(name)
			s.plugins.Delete(name)
		}
	}
	return sources, err
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
