// Package chain runs a message through the plugins that its source and its
// consumer name, and says what is to become of it.
package chain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/plugins"
)

// maxProblems bounds the plugin failures that one response reports.
const maxProblems = 100

// Chain is the plugins that a message goes through: its source's, then its
// consumer's. The nil Chain delivers every message as it is.
type Chain []step

type step struct {
	host              *plugins.Host
	call              core.PluginCall
	filter, transform bool
	ofConsumer        bool // the consumer named it, and not the source

	meter *telemetry.Plugin // nil in a test run
}

// Signature changes when a plugin of the chain is replaced.
func (c Chain) Signature() string {
	var s strings.Builder
	for _, step := range c {
		s.WriteString(step.call.SHA256)
		s.WriteString(step.call.Config)
	}
	return s.String()
}

// Transforms reports whether the chain may change a message.
func (c Chain) Transforms() bool {
	return slices.ContainsFunc(c, func(s step) bool { return s.transform })
}

// Outcome is what a chain decides for a message.
type Outcome int

// The outcomes of a chain.
const (
	Delivered Outcome = iota
	Skipped           // it stays for other consumers
	Filtered          // it is finished
	Failed            // it counts as a failed delivery
)

// Result is what came of running one message through a chain.
type Result struct {
	Outcome Outcome
	Message *core.Message // as transformed if it is Delivered, and otherwise as it came
	Reason  string        // why it Failed
	Problem *core.Error   // what the consumer is told, if anything
}

// Run passes m through the chain, and leaves m unchanged. A plugin's own failure
// is part of the Result; the error is for anything else.
func (c Chain) Run(ctx context.Context, m *core.Message) (Result, error) {
	r := Result{Message: m}
	for _, s := range c {
		if s.filter {
			r.Outcome = Filtered
			if s.ofConsumer {
				r.Outcome = Skipped
			}
			start := time.Now()
			keep, err := s.host.Filter(ctx, s.call, m)
			switch s.meter.Ran(start, err); {
			case err != nil:
				return r.fail(s, s.ofConsumer, err)
			case !keep:
				return r, nil
			}
		}
		if s.transform {
			var err error
			start := time.Now()
			m, err = s.host.Transform(ctx, s.call, m)
			if s.meter.Ran(start, err); err != nil {
				return r.fail(s, false, err)
			}
		}
	}
	return Result{Message: m}, nil
}

func (r Result) fail(s step, skip bool, err error) (Result, error) {
	failure, ok := errors.AsType[*core.Error](err)
	if !ok || failure.Code != core.PluginFailed {
		return r, err
	}
	if r.Outcome, r.Reason = Failed, failure.Detail; skip {
		r.Outcome = Skipped
	}
	if s.ofConsumer {
		r.Problem = &core.Error{Code: core.PluginFailed, Detail: r.Reason}
		if id := r.Message.ID; id != 0 {
			r.Problem.Detail = fmt.Sprintf("message %s: %s", id, r.Reason)
		}
	}
	return r, nil
}

// AddProblem appends problem, unless it is nil or a response has no room for more.
func AddProblem(problems []*core.Error, problem *core.Error) []*core.Error {
	if problem == nil || len(problems) >= maxProblems {
		return problems
	}
	return append(problems, problem)
}
