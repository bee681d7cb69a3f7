// This program sends and consumes as a user of the Go SDK, or of RabbitMQ's client,
// would. It builds unchanged with the released SDK. See ../../README.md for its commands.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	senders    = 64
	maxBacklog = 10_000
	patience   = 30 * time.Second
)

// client is one system's way to send a message and wait for its confirmation, and to consume until ctx ends.
type client struct {
	send   func(body string) error
	listen func(ctx context.Context, deliver func(body string)) error
}

type flow struct {
	client
	sent, arrived atomic.Int64
	mu            sync.Mutex
	seen          map[int]bool
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("give a system, its URL and a queue")
	}
	connect := map[string]func(url, queue string) client{"postern": connectPostern, "rabbitmq": connectRabbitMQ}
	f := &flow{client: connect[os.Args[1]](os.Args[2], os.Args[3]), seen: map[int]bool{}}
	ctx, stop := context.WithCancel(context.Background())
	var listening sync.WaitGroup
	listening.Go(func() { check(f.listen(ctx, f.deliver)) })
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var command string
		var seconds float64
		_, err := fmt.Sscan(lines.Text(), &command, &seconds)
		check(err)
		if duration := time.Duration(seconds * float64(time.Second)); command == "lone" {
			f.lone(duration)
		} else {
			f.run(duration)
		}
	}
	stop()
	listening.Wait()
}

func (f *flow) sendNext() { check(f.send(fmt.Sprintf("%012d%244s", f.sent.Add(1), ""))) }

func (f *flow) deliver(body string) {
	n, err := strconv.Atoi(body[:12])
	check(err)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.seen[n] {
		check(fmt.Errorf("message %d arrived twice", n))
	}
	f.seen[n] = true
	f.arrived.Add(1)
}

func (f *flow) run(duration time.Duration) {
	start, before := time.Now(), f.sent.Load()
	var sending sync.WaitGroup
	for range senders {
		sending.Go(func() {
			for time.Since(start) < duration {
				if f.sent.Load()-f.arrived.Load() > maxBacklog {
					time.Sleep(5 * time.Millisecond)
				} else {
					f.sendNext()
				}
			}
		})
	}
	sending.Wait()
	f.awaitArrivals()
	fmt.Printf("{\"count\": %d, \"seconds\": %f}\n", f.sent.Load()-before, time.Since(start).Seconds())
}

// lone gives the median time of sends that have the system to themselves.
func (f *flow) lone(duration time.Duration) {
	var took []time.Duration
	for start := time.Now(); time.Since(start) < duration; time.Sleep(10 * time.Millisecond) {
		began := time.Now()
		f.sendNext()
		took = append(took, time.Since(began))
	}
	f.awaitArrivals()
	slices.Sort(took)
	fmt.Printf("{\"count\": 1, \"seconds\": %f}\n", took[len(took)/2].Seconds())
}

func (f *flow) awaitArrivals() {
	for start := time.Now(); f.arrived.Load() < f.sent.Load(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			check(errors.New("some messages did not arrive"))
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
