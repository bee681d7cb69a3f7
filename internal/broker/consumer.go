package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/pgstore"
	"github.com/postern/postern/selectors"
)

// Consumer is who wants messages, from where, and on what terms.
type Consumer struct {
	Source   core.Path
	Selector *selectors.Selector
	Plugins  []core.PluginRef
	AckMode  core.AckMode  // empty is core.AckClient
	Lease    time.Duration // 0 is the source's
	Label    string
	Caller   string

	// OneByOne says that it settles each message on its own, however many it takes.
	OneByOne bool

	// Memory is where room for the messages is reserved before they are loaded.
	// The caller releases it once it has written them.
	Memory *memory.Reservation

	unflushed bool // its leases need not survive a crash of the database
	patient   bool // it waits for memory however long that takes
}

func (c *Consumer) check() error {
	if c.AckMode = cmp.Or(c.AckMode, core.AckClient); !slices.Contains([]core.AckMode{core.AckClient, core.AckAtMostOnce, core.AckDupsOK}, c.AckMode) {
		return core.Errorf(core.Invalid, "ack_mode is %.40q; it must be client, at_most_once or dups_ok", c.AckMode)
	}
	if c.Selector != nil && c.Selector.String() == "" {
		c.Selector = nil
	}
	// Such a message is leased, run through its plugins, and acked before it goes out.
	c.unflushed = c.unflushed || c.AckMode == core.AckAtMostOnce
	return core.CheckField("consumer", c.Label)
}

// Check returns the error that c would be refused with, and consumes nothing.
func (b *Broker) Check(ctx context.Context, c Consumer) error {
	if err := c.check(); err != nil {
		return err
	}
	s, err := b.source(ctx, c.Source)
	if err != nil {
		return err
	}
	return b.config.Plugins.Prepare(ctx, s.settings.Load(), c.Plugins, c.Caller)
}

// ask puts a waiter for c in the group of those who want the same messages.
func (s *sourceState) ask(ctx context.Context, c Consumer, share pgstore.Share) (*waiter, error) {
	key := anyMessage
	var filters []core.PluginRef
	if c.Selector != nil {
		key = c.Selector.String()
	}
	for _, ref := range c.Plugins {
		p, err := s.broker.config.Plugins.Get(ctx, ref.Name)
		if err != nil {
			return nil, err
		}
		if p.Filter {
			filters, key = c.Plugins, fmt.Sprintf("%q %q %q", key, c.Caller, c.Plugins)
			break
		}
	}
	share.Lease, share.Label = c.Lease, c.Label
	if c.AckMode == core.AckAtMostOnce {
		// The lease has to last until the gateway acks, and is what a crash before then costs.
		source, least := s.settings.Load(), 5*time.Second
		if len(source.Plugins)+len(c.Plugins) > 0 {
			least = time.Minute
		}
		share.Lease = max(c.Lease, source.Lease, least)
	}
	w := &waiter{Share: share, unflushed: c.unflushed}

	s.mu.Lock()
	defer s.mu.Unlock()
	if w.group = s.groups[key]; w.group == nil {
		if w.group = (&group{source: s}); key != anyMessage {
			w.group.selection = &selection{selector: c.Selector, keys: pgstore.KeysOf(c.Selector), plugins: filters, caller: c.Caller}
		}
		s.groups[key] = w.group
	}
	w.group.list.join(w)
	w.group.update()
	return w, nil
}

// handout is what came of a waiter's answer once the plugins had their say.
type handout struct {
	deliveries []delivery
	problems   []*core.Error
	failures   bool
}

// collect loads the messages, runs the plugins that have yet to run, settles the
// messages that they stop, and returns the rest, ready to be written.
func (b *Broker) collect(ctx context.Context, c Consumer, a answer) (h handout, err error) {
	h.problems = slices.Clone(a.problems)
	if a.err != nil || len(a.deliveries) == 0 {
		return h, a.err
	}
	h.deliveries = a.deliveries
	err = b.load(ctx, c, a.source, &h)
	if err == nil && len(a.source.Plugins)+len(c.Plugins) > 0 {
		err = b.sift(ctx, c, a.source, &h)
	}
	if err = cmp.Or(err, ctx.Err()); err == nil && c.AckMode == core.AckAtMostOnce {
		err = b.finishFirst(&h)
	}
	if err != nil || len(h.deliveries) == 0 {
		c.Memory.Release()
	}
	if err != nil {
		b.releaseLater(h.deliveries)
		return handout{}, err
	}
	unforeseen := -memoryFor(h.deliveries)
	for i := range h.deliveries {
		d := &h.deliveries[i]
		unforeseen += d.Message.Footprint()
		b.config.Telemetry.Delivered(d.Message, d.lease.From)
	}
	c.Memory.Add(unforeseen)
	return h, nil
}

// sift leaves in h the deliveries that are still leased.
func (b *Broker) sift(ctx context.Context, c Consumer, source *pgstore.Source, h *handout) error {
	plugins, err := b.config.Plugins.Build(ctx, source, c.Plugins, c.Caller)
	if err != nil {
		return err
	}
	var kept, unread []delivery
	var finished []core.Receipt
	failures := map[string][]core.Receipt{}
	bytes := 0
	for _, d := range h.deliveries {
		if bytes >= core.MaxResponseBytes*3/4 { // transforms have made them grow
			d.Outcome = chain.Skipped
		} else if !d.judged {
			if d.Result, err = plugins.Run(ctx, d.Message); err != nil {
				return err
			}
		}
		h.problems = chain.AddProblem(h.problems, d.Problem)
		switch d.Outcome {
		case chain.Delivered:
			kept, bytes = append(kept, d), bytes+d.Message.Footprint()
		case chain.Skipped:
			unread = append(unread, d)
		case chain.Filtered:
			finished = append(finished, d.Message.Receipt)
		case chain.Failed:
			failures[d.Reason] = append(failures[d.Reason], d.Message.Receipt)
		}
	}
	clear(h.deliveries) // the messages as they were stored are no longer needed
	h.deliveries, h.failures = kept, len(failures) > 0
	b.Release(messagesOf(unread))
	_, err = b.settle(b.closing, pgstore.Filter, finished)
	for reason, receipts := range failures {
		_, failure := b.Nack(b.closing, receipts, core.Nack{Reason: reason})
		err = cmp.Or(err, failure)
	}
	return err
}

// finishFirst acks messages before they go out, and drops any that someone else
// has been given meanwhile, so that none goes out twice.
func (b *Broker) finishFirst(h *handout) error {
	codes, err := b.Ack(context.Background(), receiptsOf(messagesOf(h.deliveries)))
	if err != nil {
		return err
	}
	finished := h.deliveries[:0]
	for i, d := range h.deliveries {
		if codes[i] == "" {
			d.Message.Receipt, d.Message.LeaseExpiresAt = core.Receipt{}, time.Time{}
			finished = append(finished, d)
		}
	}
	h.deliveries = finished
	return nil
}
