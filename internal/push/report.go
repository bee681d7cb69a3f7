package push

import (
	"cmp"
	"context"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// maxOverloadPause bounds how long a 503's Retry-After holds up other messages than its own, of which it may be speaking.
const maxOverloadPause = 10 * time.Second

// tell comes before the message is handed back, so that it is not tried again at once.
func (d *delivery) tell(r result) {
	news := pgstore.PushReport{Revision: d.grant.Revision, Error: r.reason}
	switch {
	case r.outcome == abandoned:
	case r.outcome == gone:
		news.State = core.PushPaused
	case r.outcome == unreachable:
		news.State = core.PushUnreachable
	case d.grant.State == core.PushUnreachable:
		news.State = core.PushActive
	}
	switch {
	case r.outcome == acked:
		news.Succeeded = 1
	case r.outcome == throttled:
		news.Throttled, news.Pause = true, r.retryAfter
	case r.overloaded && (d.message.DeliveryCount == 1 || r.retryAfter > 0): // one that fails again may itself be the cause
		news.Overloaded, news.Pause = 1, min(r.retryAfter, maxOverloadPause)
	}
	d.runner.note(news)
	if r.outcome == throttled || r.outcome == gone {
		// Another gateway may be waiting for this very message, and must find the push paused.
		ctx, cancel := context.WithTimeout(context.Background(), startWithin)
		defer cancel()
		if err := d.runner.storeReport(ctx, d.grant.Path); err != nil {
			d.runner.config.Log.Debug("could not pause a push", "source", d.grant.Path, "error", err)
		}
	}
}

// note adds news of the service to the report for the next renewal, which bad news or a new state brings forward.
func (r *runner) note(news pgstore.PushReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if news.Revision != r.report.Revision {
		r.report = pgstore.PushReport{Revision: news.Revision}
	}
	report := &r.report
	if report.State != core.PushPaused && (news.State != "" || report.State == "") {
		report.State, report.Error = news.State, cmp.Or(news.Error, report.Error)
	}
	report.Succeeded, report.Overloaded = report.Succeeded+news.Succeeded, report.Overloaded+news.Overloaded
	report.Throttled, report.Pause = report.Throttled || news.Throttled, max(report.Pause, news.Pause)
	r.doubted = r.doubted || news.State != "" || news.Throttled || report.Overloaded > report.Succeeded
}

// storeReport returns once all the news so far is in the database. Calls that end together share one write.
func (r *runner) storeReport(ctx context.Context, path core.Path) error {
	r.reporting.Lock()
	defer r.reporting.Unlock()
	r.mu.Lock()
	report := r.report
	r.report = pgstore.PushReport{}
	r.mu.Unlock()
	if report == (pgstore.PushReport{}) {
		return nil
	}
	changed, err := r.config.Store.Pushes.Report(ctx, r.source, report)
	if err == nil && changed {
		r.config.Log.Warn("push is now "+string(report.State), "source", path, "error", report.Error)
	}
	return err
}
