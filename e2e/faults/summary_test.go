package faults

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	summaries = flag.String("summaries", "", "a directory where each run that passes leaves its summary, for TestTotals to add up")

	wantClusterFaults = flag.Int("cluster-faults", 0, "how many of the totals' faults must be on the cluster")
	wantPowerLosses   = flag.Int("power-losses", 0, "how many of them must be power losses")
)

// summary is what a run did, or several together.
type summary struct {
	Test       string
	Seed       uint64
	Seconds    float64
	Messages   int64
	Violations int
	Faults     map[string]faultTotal
	Tally      map[string]int
	// Delays are seconds from a new primary's first commit until something else, by what that is.
	Delays map[string][]float64
}

type faultTotal struct {
	Times   int
	Seconds float64
}

func newSummary() *summary {
	return &summary{Faults: map[string]faultTotal{}, Tally: map[string]int{}, Delays: map[string][]float64{}}
}

func (s *summary) addFault(name string, took time.Duration) {
	s.Faults[name] = faultTotal{s.Faults[name].Times + 1, s.Faults[name].Seconds + took.Seconds()}
}

func (s *summary) faults() (total int) {
	for _, f := range s.Faults {
		total += f.Times
	}
	return total
}

func (s *summary) add(other *summary) {
	s.Seconds += other.Seconds
	s.Messages += other.Messages
	s.Violations += other.Violations
	for name, f := range other.Faults {
		s.Faults[name] = faultTotal{s.Faults[name].Times + f.Times, s.Faults[name].Seconds + f.Seconds}
	}
	for name, n := range other.Tally {
		s.Tally[name] += n
	}
	for name, delays := range other.Delays {
		s.Delays[name] = append(s.Delays[name], delays...)
	}
}

func (s *summary) headline() string {
	return fmt.Sprintf("%.0f s, %d confirmed persistent messages, %d faults, %d violations.\n", s.Seconds, s.Messages, s.faults(), s.Violations)
}

func (s *summary) tables() string {
	var text strings.Builder
	text.WriteString("\n    times  s each  fault\n")
	for _, name := range slices.Sorted(maps.Keys(s.Faults)) {
		f := s.Faults[name]
		fmt.Fprintf(&text, "%9d %7.1f  %s\n", f.Times, f.Seconds/float64(f.Times), name)
	}
	if len(s.Delays) > 0 {
		text.WriteString("\n    times   least  median    most  seconds from a new primary's first commit until\n")
	}
	for _, name := range slices.Sorted(maps.Keys(s.Delays)) {
		d := slices.Sorted(slices.Values(s.Delays[name]))
		fmt.Fprintf(&text, "%9d %7.2f %7.2f %7.2f  %s\n", len(d), d[0], d[len(d)/2], d[len(d)-1], name)
	}
	text.WriteString("\n")
	for _, name := range slices.Sorted(maps.Keys(s.Tally)) {
		fmt.Fprintf(&text, "%9d  %s\n", s.Tally[name], name)
	}
	return text.String()
}

func (s *summary) report(t *testing.T) {
	s.Test = t.Name()
	t.Logf("\nSeed %d: %s%s", s.Seed, s.headline(), s.tables())
	if *summaries == "" || t.Failed() {
		return
	}
	text, err := json.Marshal(s)
	if err == nil {
		err = os.WriteFile(filepath.Join(*summaries, fmt.Sprintf("%s-%d.json", filepath.Base(s.Test), s.Seed)), text, 0o644)
	}
	if err != nil {
		t.Error(err)
	}
}

// TestTotals adds up the parts that scripts/faults has run, and holds them to the flags.
func TestTotals(t *testing.T) {
	if *summaries == "" {
		t.Skip("scripts/faults runs this")
	}
	paths, _ := filepath.Glob(filepath.Join(*summaries, "*.json"))
	all, byTest := newSummary(), map[string]*summary{"TestCluster": newSummary(), "TestPowerLoss": newSummary()}
	for _, path := range paths {
		var part summary
		text, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(text, &part)
		}
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		if byTest[part.Test] == nil {
			byTest[part.Test] = newSummary()
		}
		byTest[part.Test].add(&part)
		all.add(&part)
	}
	text := fmt.Sprintf("\n%d parts: %s", len(paths), all.headline())
	for _, test := range slices.Sorted(maps.Keys(byTest)) {
		text += "  " + test + ": " + byTest[test].headline()
	}
	t.Log(text + all.tables())
	if all.Messages < *wantMessages || all.faults() < *wantFaults {
		t.Errorf("the parts that have passed fall short of %d messages and %d faults", *wantMessages, *wantFaults)
	}
	if *wantFaults > 0 && all.Tally[judgedForAck] == 0 {
		t.Errorf("they had no %s", judgedForAck)
	}
	if byTest["TestCluster"].faults() < *wantClusterFaults || byTest["TestPowerLoss"].faults() < *wantPowerLosses {
		t.Errorf("they fall short of %d faults on the cluster and %d power losses", *wantClusterFaults, *wantPowerLosses)
	}
}
