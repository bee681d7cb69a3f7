// Package cron works out the ticks of a schedule.
package cron

import (
	"strings"
	"time"
	_ "time/tzdata" // so that every gateway knows every zone, whatever its machine has

	library "github.com/netresearch/go-cron"

	"github.com/postern/postern/internal/core"
)

// As in Vixie's cron, a day counts if either of its two fields has it. Eight years can lie between two leap days.
var parser = library.MustNewParser(library.Minute | library.Hour | library.Dom | library.Month | library.Dow | library.DowOrDom).WithMaxSearchYears(9)

var shorthands = map[string]string{
	"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0",
	"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *",
}

// Cron is a parsed expression, in its time zone.
type Cron struct {
	every time.Duration // for @every; the rest is for five fields

	fields library.Schedule // read in UTC, which stands for the clock on the wall
	zone   *time.Location
	fixed  bool // it names times of day, each of which comes once a day whatever the clocks do
}

// Parse reads five fields, a shorthand such as @daily, or @every and a duration.
func Parse(expression, timeZone string) (*Cron, error) {
	zone, err := time.LoadLocation(timeZone)
	if err != nil || timeZone == "Local" || timeZone == "" {
		return nil, core.Errorf(core.Invalid, "time_zone %.100q is not known; write its IANA name, such as Europe/Berlin or UTC", timeZone)
	}
	fields := strings.Fields(expression)
	if len(fields) == 1 && shorthands[fields[0]] != "" {
		fields = strings.Fields(shorthands[fields[0]])
	}
	if len(fields) > 0 && fields[0] == "@every" {
		every, err := time.ParseDuration(strings.Join(fields[1:], ""))
		if err != nil || every < time.Second || every.Milliseconds() > core.MaxMillis {
			return nil, core.Errorf(core.Invalid, "cron is %.100q; after @every, write 1s or more in h, m and s, such as 30s, 1h30m or 48h", expression)
		}
		return &Cron{every: every.Truncate(time.Microsecond)}, nil
	}
	if len(fields) != 5 || strings.Contains(expression, "=") {
		return nil, core.Errorf(core.Invalid, `cron is %.100q; write five fields (minute, hour, day, month and weekday), such as "30 6 * * MON-FRI", or @every 30s`, expression)
	}
	c := &Cron{zone: zone, fixed: fields[0][0] != '*' && fields[1][0] != '*'}
	if c.fields, err = parser.Parse(strings.Join(fields, " ")); err != nil {
		cause := err.Error()
		if strings.Contains(cause, " option") { // the library tells its own caller how to turn extensions on
			cause = "L, W, # and H are not read; use numbers, names, *, commas, ranges and steps"
		}
		return nil, core.Errorf(core.Invalid, "cron is %.100q: %.200s", expression, cause)
	}
	if c.fields.Next(time.Now().UTC()).IsZero() {
		return nil, core.Errorf(core.Invalid, "cron is %.100q, and no year has such a day", expression)
	}
	return c, nil
}

// Next returns the first tick after a time. @every counts from start, which is an earlier tick or the schedule's beginning.
func (c *Cron) Next(start, after time.Time) time.Time {
	if c.every > 0 {
		return start.Add(after.Sub(start).Truncate(c.every) + c.every)
	}
	// Each round searches one stretch of time in which the zone's offset stays the same.
	for within := after; ; {
		offset := c.offset(within)
		began, ends := within.In(c.zone).ZoneBounds()
		if !ends.IsZero() && !ends.After(within) { // as ZoneBounds says on the last day of a leap year
			ends = within.Add(24 * time.Hour)
		}
		wall := c.fields.Next(after.UTC().Add(offset))
		tick := wall.Add(-offset)
		switch {
		case !ends.IsZero() && !tick.Before(ends):
			if c.fixed && wall.Before(ends.Add(c.offset(ends))) {
				return ends.UTC() // the clocks go forward past it
			}
			after, within = ends.Add(-time.Second), ends
		case c.fixed && tick.Before(began.Add(c.offset(began.Add(-time.Second))-offset)):
			after = tick // the clocks have gone back, and showed this time before
		default:
			return tick
		}
	}
}

func (c *Cron) offset(t time.Time) time.Duration {
	_, seconds := t.In(c.zone).Zone()
	return time.Duration(seconds) * time.Second
}
