package telemetry

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"golang.org/x/sync/singleflight"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// scrapeTimeout leaves time to respond within the 10 s that Prometheus waits by default.
const scrapeTimeout = 6 * time.Second

// scraper reads the sources' figures when it is scraped, and at no other time. It builds their
// series itself: a registry would hash, copy and sort each one, and there can be a million.
type scraper struct {
	*Telemetry
	others  prometheus.Gatherer
	reading singleflight.Group
}

// Gather reads the database first, since that says which plugins have been deleted.
func (s *scraper) Gather() ([]*dto.MetricFamily, error) {
	ofSources, _, _ := s.reading.Do("", func() (any, error) {
		survey, err := s.read()
		if err != nil && s.store.Monitor.Vitals().Up {
			s.log.Warn("could not read the sources' figures", "error", err)
		}
		return sourceFamilies(survey, err == nil), nil
	})
	others, err := s.others.Gather()
	return append(others, ofSources.([]*dto.MetricFamily)...), err
}

// read also drops the series of plugins that have been deleted, through any gateway.
func (s *scraper) read() (pgstore.Survey, error) {
	var known []string // before the list is read, so that a new plugin is not taken for a deleted one
	for name := range s.plugins.Range {
		known = append(known, name.(string))
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	survey, err := s.store.Monitor.Survey(ctx)
	for _, name := range known {
		if err == nil && !slices.Contains(survey.Plugins, name) {
			s.pluginRuns.DeleteLabelValues(name)
			s.pluginFail.DeleteLabelValues(name)
			s.plugins.Delete(name)
		}
	}
	return survey, err
}

func sourceFamilies(survey pgstore.Survey, success bool) (families []*dto.MetricFamily) {
	family := func(kind dto.MetricType, name, help string) *dto.MetricFamily {
		families = append(families, &dto.MetricFamily{Name: &name, Help: &help, Type: &kind})
		return families[len(families)-1]
	}
	const gauge, counter = dto.MetricType_GAUGE, dto.MetricType_COUNTER
	var (
		messages   = family(gauge, "postern_source_messages", "Unfinished messages.")
		ready      = family(gauge, "postern_source_oldest_ready_seconds", "How long the oldest ready message has waited.")
		unfinished = family(gauge, "postern_source_oldest_unfinished_seconds", "How long the oldest message that is due and not dead has been unfinished.")
		arrived    = family(counter, "postern_source_arrived_total", "Messages that have come to the source.")
		acked      = family(counter, "postern_source_acked_total", "Messages that have been acked.")
		failed     = family(counter, "postern_source_failed_total", "Deliveries that ended in a nack or a lapsed lease.")
		expired    = family(counter, "postern_source_expired_total", "Messages whose time to live ended while they waited.")
		paused     = family(gauge, "postern_source_paused", "Whether the source hands out nothing.")
		unmatched  = family(counter, "postern_topic_unmatched_total", "Messages that no subscription took.")
		schedule   = family(gauge, "postern_schedule_state", "1 for the state that the schedule is in, and 0 for the others.")
		nextTick   = family(gauge, "postern_schedule_next_timestamp_seconds", "The Unix time of the schedule's next tick.")
		consumers  = family(gauge, "postern_source_consumers", "Those who wait, stream, push, hold a lease or are attached.")
		pushState  = family(gauge, "postern_source_push_state", "1 for the state that the source's push is in, and 0 for the others.")
	)
	addSeries(family(gauge, "postern_source_scrape_success", "Whether this scrape could read the sources' figures."), oneIf(success), nil)

	sourceName, states := "source", map[string]*dto.LabelPair{}
	inState := func(source *dto.LabelPair, state string) []*dto.LabelPair {
		if states[state] == nil {
			states[state] = &dto.LabelPair{Name: new("state"), Value: new(state)}
		}
		return []*dto.LabelPair{source, states[state]}
	}
	slices.SortFunc(survey.Sources, func(a, b pgstore.Figures) int { return cmp.Compare(a.Path, b.Path) })
	for _, f := range survey.Sources {
		source := &dto.LabelPair{Name: &sourceName, Value: new(string(f.Path))}
		alone := []*dto.LabelPair{source}
		addSeries(messages, float64(f.Counts.Dead), inState(source, string(core.Dead)))
		addSeries(messages, float64(f.Counts.Leased), inState(source, string(core.Leased)))
		addSeries(messages, float64(f.Counts.Ready), inState(source, string(core.Ready)))
		addSeries(messages, float64(f.Counts.Scheduled), inState(source, string(core.Scheduled)))
		addSeries(ready, f.OldestReady.Seconds(), alone)
		addSeries(unfinished, f.OldestUnfinished.Seconds(), alone)
		addSeries(arrived, float64(f.Arrived), alone)
		addSeries(acked, float64(f.Acked), alone)
		addSeries(failed, float64(f.Failed), alone)
		addSeries(expired, float64(f.Expired), alone)
		addSeries(paused, oneIf(f.Paused), alone)
		addSeries(consumers, float64(f.Consumers), alone)
		if f.Push != "" {
			for _, state := range []core.PushState{core.PushActive, core.PushPaused, core.PushUnreachable} {
				addSeries(pushState, oneIf(f.Push == state), inState(source, string(state)))
			}
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(survey.Unmatched)) {
		addSeries(unmatched, float64(survey.Unmatched[topic]), []*dto.LabelPair{{Name: new("topic"), Value: new(string(topic))}})
	}
	for _, s := range survey.Schedules {
		path := &dto.LabelPair{Name: new("schedule"), Value: new(s.Path())}
		addSeries(schedule, oneIf(!s.Paused && s.LastError == ""), inState(path, "active"))
		addSeries(schedule, oneIf(!s.Paused && s.LastError != ""), inState(path, "failing"))
		addSeries(schedule, oneIf(s.Paused), inState(path, "paused"))
		if !s.Paused {
			addSeries(nextTick, float64(s.NextAt.Unix()), []*dto.LabelPair{path})
		}
	}
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return len(f.Metric) == 0 })
}

// Most values are 0, and share these.
var zeroGauge, zeroCounter = &dto.Gauge{Value: new(0.0)}, &dto.Counter{Value: new(0.0)}

func addSeries(family *dto.MetricFamily, value float64, labels []*dto.LabelPair) {
	series := &dto.Metric{Label: labels}
	switch isGauge := family.GetType() == dto.MetricType_GAUGE; {
	case isGauge && value == 0:
		series.Gauge = zeroGauge
	case isGauge:
		series.Gauge = &dto.Gauge{Value: new(value)}
	case value == 0:
		series.Counter = zeroCounter
	default:
		series.Counter = &dto.Counter{Value: new(value)}
	}
	family.Metric = append(family.Metric, series)
}
