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
	Label    string        // empty is the caller's name
	Caller   string

	Kind       core.ConsumerKind // empty is a receive
	Connection core.ConnectionID

	// For message groups: how many of one to take at once, and receipts whose groups it may go on with.
	PerGroup int
	Follow   []core.Receipt

	// Memory is where room for the messages is reserved before they are loaded.
	// The caller releases it once it has written them.
	Memory *memory.Reservation

	unflushed bool            // its leases need not survive a crash of the database
	patient   bool            // it waits for memory however long that takes
	unlisted  bool            // it is the gateway's own, and no news for the list of consumers
	lost      <-chan struct{} // closed when its connection ends; see Broker.connect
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
	err := core.CheckField("consumer", c.Label)
	c.Label, c.Kind = cmp.Or(c.Label, c.Caller), cmp.Or(c.Kind, core.ByReceive)
	return err
}

// Check returns the error that c would be refused with, and consumes nothing.
func (b *Broker) Check(ctx context.Context, c Consumer) error {
	if err := c.check(); err != nil {
		return err
	}
	disconnect, err := b.connect(ctx, &c)
	if err != nil {
		return err
	}
	defer disconnect()
	_, err = b.admit(ctx, c)
	return err
}

// admit returns the state of c's source, if c may consume there.
func (b *Broker) admit(ctx context.Context, c Consumer) (*sourceState, error) {
	s, err := b.source(ctx, c.Source)
	if err == nil && c.refusedBy(s.settings.Load()) != nil {
		s, err = b.lookUp(ctx, c.Source) // a refusal must not rest on old settings
	}
	if err != nil {
		return nil, err
	}
	source := s.settings.Load()
	if err := c.refusedBy(source); err != nil {
		return nil, err
	}
	if err := b.config.Plugins.Prepare(ctx, source, c.Plugins, c.Caller); err != nil || (c.PerGroup <= 1 && len(c.Follow) == 0) {
		return s, err
	}
	// Followers are chosen in the database, where no plugin can run.
	filters, err := b.filters(ctx, c)
	if filters != nil {
		err = core.Errorf(core.Invalid, "follow and max_per_group cannot go with a plugin that is a filter; use a selector, or set the plugin on the source")
	}
	return s, err
}

func (c *Consumer) refusedBy(source *pgstore.Source) error {
	return source.Terms.Admit(source.Path, c.Connection)
}

// share fills in the part of a share that is the same for each of c's claims.
func (c *Consumer) share(share pgstore.Share, source *pgstore.Source) pgstore.Share {
	share.Lease, share.Label, share.Caller, share.Kind, share.Connection = c.Lease, c.Label, c.Caller, c.Kind, c.Connection
	if c.AckMode == core.AckAtMostOnce {
		// The lease has to last until the gateway acks, and is what a crash before then costs.
		least := 5 * time.Second
		if len(source.Plugins)+len(c.Plugins) > 0 {
			least = time.Minute
		}
		share.Lease = max(c.Lease, source.Lease, least)
	}
	return share
}

// filters returns c's plugins if one of them is a filter.
func (b *Broker) filters(ctx context.Context, c Consumer) ([]core.PluginRef, error) {
	for _, ref := range c.Plugins {
		p, err := b.config.Plugins.Get(ctx, ref.Name)
		if err != nil {
			return nil, err
		}
		if p.Filter {
			return c.Plugins, nil
		}
	}
	return nil, nil
}

// ask puts a waiter for c in the group of those who want the same messages.
func (s *sourceState) ask(ctx context.Context, c Consumer, share pgstore.Share) (*waiter, error) {
	filters, err := s.broker.filters(ctx, c)
	if err != nil {
		return nil, err
	}
	var key groupKey
	if c.Selector != nil {
		key.selector = c.Selector.String()
	}
	if filters != nil {
		key.filters = fmt.Sprintf("%q %q", c.Caller, filters)
	}
	if c.PerGroup > 1 {
		key.perGroup = c.PerGroup
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	source := s.settings.Load()
	if err := c.refusedBy(source); err != nil {
		return nil, err
	}
	if source.Terms.Exclusive {
		key.connection = c.Connection
	}
	w := &waiter{Share: c.share(share, source), unflushed: c.unflushed}
	if w.group = s.groups[key]; w.group == nil {
		if w.group = (&group{source: s, groupKey: key}); c.Selector != nil || filters != nil {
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
		if ctx.Err() != nil {
			b.release(leaseReceipts(h.deliveries)) // before the call ends, as in waiter.leave
		} else {
			b.releaseLater(h.deliveries)
		}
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
	stopped := map[string]bool{} // groups in which nothing may pass a message that is going back
	bytes := 0
	for _, d := range h.deliveries {
		group := d.Message.GroupID
		if bytes >= core.MaxResponseBytes*3/4 || stopped[group] { // transforms may have made them grow
			d.Outcome = chain.Skipped
		} else if !d.judged {
			if d.Result, err = plugins.Run(ctx, d.Message); err != nil {
				return err
			}
		}
		h.problems = chain.AddProblem(h.problems, d.Problem)
		stopped[group] = group != "" && (d.Outcome == chain.Skipped || d.Outcome == chain.Failed)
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
