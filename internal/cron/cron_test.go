package cron

import (
	"strings"
	"testing"
	"time"
)

func TestTicks(t *testing.T) {
	for _, c := range []struct{ name, cron, zone, after, want string }{
		{"a skipped time comes as the clocks change", "30 2 * * *", "Europe/Berlin", "2027-03-27T12:00:00+01:00", "03-28 03:00+02, 03-29 02:30+02"},
		{"two skipped times come as one", "0,30 2 * * *", "Europe/Berlin", "2027-03-27T12:00:00+01:00", "03-28 03:00+02, 03-29 02:00+02"},
		{"a repeated time comes once", "30 2 * * *", "Europe/Berlin", "2027-10-30T12:00:00+02:00", "10-31 02:30+02, 11-01 02:30+01"},
		{"an hourly one goes on through the repeat", "30 * * * *", "Europe/Berlin", "2027-10-31T01:45:00+02:00", "10-31 02:30+02, 10-31 02:30+01, 10-31 03:30+01"},
		{"and through the gap", "30 * * * *", "Europe/Berlin", "2027-03-28T01:00:00+01:00", "03-28 01:30+01, 03-28 03:30+02"},
		{"the time of day stays", "0 9 * * *", "America/New_York", "2027-03-13T00:00:00-05:00", "03-13 09:00-05, 03-14 09:00-04"},
		{"a day without a midnight", "@daily", "America/Santiago", "2024-09-07T12:00:00-04:00", "09-08 01:00-03, 09-09 00:00-03"},
		{"a change of half an hour", "15 2 * * *", "Australia/Lord_Howe", "2027-10-02T12:00:00+10:30", "10-03 02:30+11, 10-04 02:15+11"},
		{"across several changes", "0 0 29 2 *", "Europe/Berlin", "2096-03-01T00:00:00Z", "02-29 00:00+01"},
		{"either day field counts", "0 0 13 * FRI", "UTC", "2027-01-07T00:00:00Z", "01-08 00:00+00, 01-13 00:00+00, 01-15 00:00+00"},
		{"7 is Sunday", " 0\t0 * *  7\r\n", "UTC", "2027-01-01T00:00:00Z", "01-03 00:00+00"},
		{"@every ignores the clocks", "@every 24h", "Europe/Berlin", "2027-03-27T12:00:00+01:00", "03-28 13:00+02, 03-29 13:00+02"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cron, err := Parse(c.cron, c.zone)
			if err != nil {
				t.Fatal(err)
			}
			zone, _ := time.LoadLocation(c.zone)
			tick, _ := time.Parse(time.RFC3339, c.after)
			var got []string
			for range strings.SplitSeq(c.want, ",") {
				tick = cron.Next(tick, tick)
				got = append(got, tick.In(zone).Format("01-02 15:04-07"))
			}
			if strings.Join(got, ", ") != c.want {
				t.Errorf("got %q, want %s", got, c.want)
			}
		})
	}
}

func TestEveryKeepsItsPhaseOverMissedTicks(t *testing.T) {
	cron, _ := Parse("@every 7s", "UTC")
	if got := cron.Next(time.Unix(100, 0), time.Unix(130, 0)); got.Unix() != 135 {
		t.Errorf("got %d", got.Unix())
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	for given, want := range map[[2]string]string{
		{"* * * * * *", "UTC"}: "five fields", {"", "UTC"}: "five fields", {"@reboot", "UTC"}: "five fields", {"TZ=UTC * * * *", "UTC"}: "five fields",
		{"@every 999ms", "UTC"}: "1s or more", {"@every 1d", "UTC"}: "in h, m and s", {"61 * * * *", "UTC"}: "61", {"0 0 30 2 *", "UTC"}: "no year",
		{"0 0 L * *", "UTC"}: "not read", {"@daily", "CEST"}: "IANA", {"@daily", "Local"}: "IANA",
	} {
		if _, err := Parse(given[0], given[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", given, err, want)
		}
	}
}
