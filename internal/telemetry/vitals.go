package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/postern/postern/pgstore"
)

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
)

// vitals is the gateway's own connections.
type vitals struct{ store *pgstore.Store }

// Describe sends nothing, which Prometheus takes to mean that the series vary.
func (vitals) Describe(chan<- *prometheus.Desc) {}

func (c vitals) Collect(metrics chan<- prometheus.Metric) {
	set := func(f figure, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(f.desc, f.kind, value, labels...)
	}
	v := c.store.Monitor.Vitals()
	set(databaseUp, oneIf(v.Up))
	set(listenerUp, oneIf(v.Listening))
	set(connections, float64(v.InUse), "in_use")
	set(connections, float64(v.Idle), "idle")
	set(poolMax, float64(v.Max))
	set(poolWaits, float64(v.Waits))
	set(poolWaited, v.Waited.Seconds())
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
