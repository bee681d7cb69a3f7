// Bench measures Postern beside its peers, and against itself. Start it with
// bench/run, which installs and builds what it runs.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	suites, systems              []string
	rounds, connections          int
	duration, warmUp             time.Duration
	snapshot, long, soak         time.Duration
	loads                        string
	patience                     time.Duration
	scale                        float64
	profile, pprof               bool
	tools, out, postgresBin      string
	postern, release, serveFlags string
}

func main() {
	log.SetFlags(log.Ltime)
	debug.SetGCPercent(400) // the load generator should leave the processors to the servers
	o, err := parseOptions()
	if err == nil {
		// A closed standard output would otherwise end the program, and leave its servers' data behind.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = run(ctx, o)
		stop()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func parseOptions() (o options, err error) {
	var suiteNames, short, systemNames []string
	for _, s := range suites {
		if suiteNames = append(suiteNames, s.name); !s.long {
			short = append(short, s.name)
		}
	}
	for _, s := range systems {
		systemNames = append(systemNames, s.name)
	}
	chosenSuites := flag.String("suites", strings.Join(short, ","), "`names` of the suites to run, or all")
	chosenSystems := flag.String("systems", strings.Join(systemNames, ","), "`names` of the systems to compare")
	seconds := flag.Float64("seconds", 3, "length of a round; a warm-up of a third as long comes first")
	flag.IntVar(&o.rounds, "rounds", 5, "rounds of each measurement")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies backlogs and the numbers of listeners, queues and subscriptions")
	flag.DurationVar(&o.snapshot, "snapshot", 40*time.Second, "how long the snapshot suite sends beside its open transaction")
	flag.DurationVar(&o.long, "hold", 5*time.Minute, "how long the report, report-groups and writer suites send beside theirs")
	flag.DurationVar(&o.soak, "soak", 30*time.Minute, "length of the soak suite")
	flag.DurationVar(&o.patience, "patience", time.Minute, "how long the isolation suite gives each load")
	flag.StringVar(&o.loads, "loads", "", "run only the isolation suite's rows that contain this `text`")
	flag.IntVar(&o.connections, "connections", 32, "size of the pool of the plain table's senders, and of River's")
	flag.BoolVar(&o.profile, "profile", false, "add each message's WAL and buffers, and the costliest statements; this slows PostgreSQL")
	flag.BoolVar(&o.pprof, "pprof", false, "save CPU profiles of the gateway")
	flag.StringVar(&o.out, "out", filepath.Join("bench", "out", time.Now().Format("20060102-150405")), "`directory` for the results")
	flag.StringVar(&o.tools, "tools", "", "`directory` of the programs that bench/run installs")
	flag.StringVar(&o.postern, "postern", "", "`path` of a postern program to measure instead of this checkout's, or the word release")
	flag.StringVar(&o.release, "release", "", "`path` of the released postern program (default: what scripts/release prints)")
	flag.StringVar(&o.serveFlags, "serve-flags", "", "more `flags` for postern serve")
	flag.StringVar(&o.postgresBin, "postgres-bin", "", "`directory` of PostgreSQL's programs (default: the newest installed)")
	flag.Parse()

	o.duration = time.Duration(*seconds * float64(time.Second))
	o.warmUp = o.duration / 3
	switch {
	case flag.NArg() > 0:
		return o, fmt.Errorf("unexpected %q: name suites with -suites", flag.Arg(0))
	case o.tools == "":
		return o, errors.New("start the benchmark with bench/run")
	case o.rounds < 1 || o.connections < 1 || o.scale <= 0 || min(o.duration, o.snapshot, o.long, o.soak, o.patience) <= 0:
		return o, errors.New("counts, durations and -scale must be above 0")
	case o.postern == "release" && o.release == "":
		return o, errNoRelease
	case o.postern == "release":
		o.postern = o.release
	}
	if o.suites, err = choose("suite", *chosenSuites, suiteNames); err != nil {
		return o, err
	}
	o.systems, err = choose("system", *chosenSystems, systemNames)
	return o, err
}

func choose(kind, list string, known []string) ([]string, error) {
	if list == "all" {
		return known, nil
	}
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no %s %q: choose from %s", kind, name, strings.Join(known, ", "))
		}
	}
	return names, nil
}
