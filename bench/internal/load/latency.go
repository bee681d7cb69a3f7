package load

import (
	"slices"
	"time"
)

// timerGrain is how late Go wakes a sleeper on an idle machine. That much
// lateness is the load generator's own; any more counts as latency.
const timerGrain = time.Millisecond

// Latencies are samples in any order.
type Latencies []time.Duration

// Millis returns a quantile in milliseconds.
func (l Latencies) Millis(quantile float64) float64 {
	slices.Sort(l)
	return float64(l[int(quantile*float64(len(l)-1)+0.5)]) / float64(time.Millisecond)
}

// Pace offers single messages at a fixed rate, whether or not the system keeps
// up, and times each from when it was due to its arrival.
func (s *Session) Pace(rate float64, duration time.Duration) (Latencies, error) {
	if err := s.startConsumers(); err != nil {
		return nil, err
	}
	first, count := s.issue(max(1, int64(rate*duration.Seconds())))
	offered, arrived := make([]time.Time, count), make([]time.Time, count)
	s.ledger.setWatch(func(sequence int64, at time.Time) {
		if sequence >= first {
			arrived[sequence-first] = at
		}
	})
	defer s.ledger.setWatch(nil)

	sequences := make(chan int64, count)
	go func() {
		defer close(sequences)
		start := time.Now()
		for i := range count {
			due := start.Add(time.Duration(float64(i) / rate * float64(time.Second)))
			time.Sleep(time.Until(due))
			offered[i] = due.Add(min(time.Since(due), timerGrain))
			sequences <- first + i
		}
	}()
	_, err := s.send(func() (int64, int64) {
		if sequence, ok := <-sequences; ok {
			return sequence, 1
		}
		return 0, 0
	})
	if err != nil {
		return nil, err
	}
	if _, err := s.Drain(); err != nil {
		return nil, err
	}
	latencies := make(Latencies, count)
	for i := range latencies {
		latencies[i] = arrived[i].Sub(offered[i])
	}
	return latencies, nil
}
