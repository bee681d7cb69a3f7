package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
)

// longJob is when a progress bar appears.
const longJob = 500 * time.Millisecond

// progress draws a bar on standard error, if that is a terminal and the job turns out to be long.
type progress struct {
	start   time.Time
	total   int64 // -1 gives a spinner
	inBytes bool
	hidden  bool
	bar     *progressbar.ProgressBar
}

func newProgress(total int64) *progress {
	return &progress{start: time.Now(), total: total, hidden: !isTerminal(os.Stderr)}
}

// inputProgress counts the bytes of standard input.
func inputProgress() *progress {
	p := newProgress(-1)
	if info, err := os.Stdin.Stat(); err == nil && info.Mode().IsRegular() {
		p.total = info.Size()
	}
	p.inBytes, p.hidden = true, p.hidden || isTerminal(os.Stdin)
	return p
}

func (p *progress) show(done int64, description string) {
	if p.hidden || time.Since(p.start) < longJob {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(p.total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(p.inBytes),
			progressbar.OptionSetSpinnerChangeInterval(0))
	}
	if p.total > 0 {
		done = min(done, p.total-1) // a full bar stops drawing
	}
	p.bar.Describe(description)
	_ = p.bar.Set64(done)
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
