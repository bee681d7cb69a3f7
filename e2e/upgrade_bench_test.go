package e2e

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

var upgradeMessages = flag.Int("upgrade-messages", 1_000_000, "how many unfinished messages BenchmarkUpgrade stores, and how many finished ones")

// BenchmarkUpgrade reports the seconds that `postern migrate` takes on a database that the release filled:
//
//	go test -C e2e -run '^$' -bench Upgrade -benchtime 1x -timeout 1h
func BenchmarkUpgrade(b *testing.B) {
	binary := gatewaytest.Binary(b)
	var upgrading time.Duration
	for b.Loop() {
		// The server that tests share does not flush to disk.
		cluster := pgtest.NewCluster(b, nil)
		database := cluster.EmptyDatabase(b)
		fillThroughRelease(b, database, *upgradeMessages)
		wantHalfFinished(b, database, *upgradeMessages)

		began := time.Now()
		runProgram(b, binary, "migrate", "--database-url", database)
		upgrading += time.Since(began)

		wantHalfFinished(b, database, *upgradeMessages)
		cluster.Remove(b)
	}
	b.ReportMetric(0, "ns/op") // that is mostly the filling
	b.ReportMetric(upgrading.Seconds()/float64(b.N), "s/upgrade")
}

// fillThroughRelease stores n acked messages and n unfinished ones, of 256 bytes and three
// properties. A tenth of the unfinished ones are in groups, and a tenth are scheduled.
func fillThroughRelease(b *testing.B, database string, n int) {
	const batch = 1000
	release := gatewaytest.StartRelease(b, database)
	defer release.Kill()
	g := apitest.NewClient(b, release.URL)
	g.Put(b, "queues/finished", `{`+lasting+`}`)
	g.Put(b, "queues/unfinished", nil)
	fields := fmt.Sprintf(`"body": %q, "properties": {"n": %%[1]d, "region": "eu", "rush": true}`, strings.Repeat("x", 256))
	for stored := 0; stored < n; stored += batch {
		count := min(batch, n-stored)
		g.Send(b, "queues/finished", messageList(count, `{`+fields+`}`))
		for left := count; left > 0; {
			messages := g.Receive(b, "queues/finished", map[string]int{"max": left, "wait_ms": 60000})
			g.Ack(b, apitest.Receipts(messages)...)
			left -= len(messages)
		}
		more := map[int]string{1: `, "group_id": "%[1]d"`, 2: `, "delay_ms": 86400000`}[stored/batch%10]
		g.Send(b, "queues/unfinished", messageList(count, `{`+fields+more+`}`))
	}
}

func wantHalfFinished(b *testing.B, database string, n int) {
	var finished, unfinished int
	err := pgtest.Connect(b, database).QueryRow(b.Context(),
		`SELECT count(*) FILTER (WHERE state = 'acked'), count(*) FILTER (WHERE state IN ('ready', 'scheduled')) FROM postern.deliveries`).Scan(&finished, &unfinished)
	if err != nil || finished != n || unfinished != n {
		b.Fatalf("%d deliveries are finished and %d are not, want %d of each: %v", finished, unfinished, n, err)
	}
}
