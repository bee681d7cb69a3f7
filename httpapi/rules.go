package httpapi

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
)

// rule is what a route asks of its caller before it reads the request's body.
type rule struct {
	public    bool        // it asks nothing, not even who is calling
	scope     string      // one that names no path
	onPath    []auth.Verb // all of these on the path in the URL
	somewhere []auth.Verb // one of these, on any path
	orOnTopic auth.Verb   // in place of onPath, this on the topic of the subscription in the URL
	ticket    bool        // a ticket may stand in for a key
}

var (
	public      = &rule{public: true}
	toSend      = &rule{onPath: []auth.Verb{auth.Send}}
	toReceive   = &rule{onPath: []auth.Verb{auth.Consume}}
	toStream    = &rule{onPath: []auth.Verb{auth.Consume}, ticket: true}
	toBrowse    = &rule{onPath: []auth.Verb{auth.Browse}}
	toManage    = &rule{onPath: []auth.Verb{auth.Manage}}
	toSubscribe = &rule{onPath: []auth.Verb{auth.Manage}, orOnTopic: auth.Consume}
	toPush      = &rule{onPath: []auth.Verb{auth.Consume, auth.Manage}}
	toFeed      = &rule{onPath: []auth.Verb{auth.Send, auth.Manage}}
	toAdmin     = &rule{scope: auth.Admin}
	toScrape    = &rule{scope: auth.Metrics}
	toCreate    = &rule{somewhere: []auth.Verb{auth.Send, auth.Consume, auth.Manage}}
	toDeclare   = &rule{somewhere: []auth.Verb{auth.Manage}}
	toTry       = &rule{somewhere: []auth.Verb{auth.Send, auth.Consume, auth.Manage, auth.Browse}}

	// With these, the handler checks each path that the request names or the response holds.
	byContent = &rule{}
	toSettle  = &rule{ticket: true}
)

func (a *api) obey(c *call, rule *rule) error {
	scopes := c.caller.Scopes
	if rule.scope != "" && !scopes.Has(rule.scope) {
		return c.caller.Lacks(rule.scope)
	}
	if rule.somewhere != nil && !slices.ContainsFunc(rule.somewhere, func(verb auth.Verb) bool { return scopes.AllowUnder(verb, "") }) {
		return core.Errorf(core.Forbidden, "%s has no scope that starts with one of %q; use a key or token that has one", c.caller.Name, rule.somewhere)
	}
	if rule.orOnTopic != "" && !c.path.Temporary() && scopes.Allow(rule.orOnTopic, c.path.Destination()) {
		return nil
	}
	for _, verb := range rule.onPath {
		if err := a.allow(c, verb, c.path); err != nil {
			return err
		}
	}
	return nil
}

// allow refuses a caller who may not do verb on path.
func (a *api) allow(c *call, verb auth.Verb, path core.Path) error {
	switch ticket := c.caller.Ticket; {
	case ticket != nil:
		if path == ticket.Path && (verb == auth.Consume || verb == auth.Browse && ticket.Browses) {
			return nil
		}
		return core.Errorf(core.Forbidden, "the ticket does not allow %s on %s; get one that does with POST /v1/tickets", verb, path)
	case path.Temporary():
		return a.allowTemporary(c, verb, path)
	case c.caller.Scopes.Allow(verb, path):
		return nil
	case verb == auth.Consume:
		if own, err := a.ownsSubscription(c, path); own || err != nil {
			return err
		}
	}
	return c.caller.Lacks(string(verb) + ":" + string(path))
}

// ownsSubscription reports whether path has auto_delete, and was made by the caller, who may consume its topic.
func (a *api) ownsSubscription(c *call, path core.Path) (bool, error) {
	if path.Kind() != core.Subscription || !c.caller.Scopes.Allow(auth.Consume, path.Destination()) {
		return false, nil
	}
	if source := a.Broker.CachedSource(path); source != nil && source.Owner == c.caller.Name {
		return true, nil
	}
	source, err := a.Store.Catalog.Source(c.ctx(), path)
	return err == nil && source.Owner == c.caller.Name, err
}

func (a *api) allowTemporary(c *call, verb auth.Verb, path core.Path) error {
	if verb == auth.Send || c.caller.Scopes.Has(auth.Admin) {
		return nil
	}
	find := a.Store.Catalog.Source // unlike the broker's, it does not count as use
	if verb == auth.Consume {
		find = a.Broker.Source
	}
	source, err := find(c.ctx(), path.Destination())
	if err == nil && source.Owner != c.caller.Name {
		return core.Errorf(core.Forbidden, "%s is temporary, so only its creator may %s it; others can only send to it", path.Destination(), verb)
	}
	return err
}

// may is allow for a choice between responses. A temporary path that has gone is nobody's.
func (a *api) may(c *call, verb auth.Verb, path core.Path) (bool, error) {
	err := a.allow(c, verb, path)
	if code := core.CodeOf(err); code == core.Forbidden || code == core.NotFound {
		return false, nil
	}
	return err == nil, err
}

// allowSends also checks each reply_to, or a sender could have a responder send where it cannot.
func (a *api) allowSends(c *call, sends []core.Send) error {
	for _, send := range sends {
		if err := a.allow(c, auth.Send, send.Destination); err != nil {
			return err
		}
		for _, m := range send.Messages {
			if err := a.allowTarget(c, "reply_to", m.ReplyTo); err != nil {
				return err
			}
		}
	}
	return nil
}

// allowTarget checks a field that has messages sent somewhere, if it is set.
func (a *api) allowTarget(c *call, field string, to core.Path) error {
	if to == "" {
		return nil
	}
	return core.At(field, a.allow(c, auth.Send, to))
}

// allowReceipts refuses the whole call if one receipt is of a source that is not the caller's to consume.
func (a *api) allowReceipts(c *call, receipts []core.Receipt) error {
	if c.caller.Scopes.Has(auth.Admin) {
		return nil
	}
	checked := map[int64]bool{0: true} // text that is no receipt fails by itself
	for i, receipt := range receipts {
		if checked[receipt.SourceID] {
			continue
		}
		checked[receipt.SourceID] = true
		source, err := a.Broker.SourceByID(c.ctx(), receipt.SourceID)
		if err == nil {
			err = a.allow(c, auth.Consume, source.Path)
		}
		switch core.CodeOf(err) {
		case "", core.NotFound:
		case core.Forbidden: // without the path, which a made-up receipt must not reveal
			return core.Errorf(core.Forbidden, "receipt %d is of a source that this key, token or ticket may not consume; settle it with the one that received it", i)
		default:
			return err
		}
	}
	return nil
}

// allowSelector keeps a selector, which sees messages as they are stored, from
// testing what the source's transforms hide.
func (a *api) allowSelector(c *call, selector string) error {
	if strings.TrimSpace(selector) == "" || c.path.Kind() == core.Topic {
		return nil
	}
	refusal := a.allow(c, auth.Browse, c.path)
	if core.CodeOf(refusal) != core.Forbidden {
		return refusal
	}
	source, err := a.Store.Catalog.Source(c.ctx(), c.path)
	if err != nil {
		return err
	}
	transforms, err := a.Plugins.Transforms(c.ctx(), source)
	if err == nil && transforms {
		return core.At("a selector would see what this source's transforms hide", refusal)
	}
	return err
}

// allowList keeps a list of subscriptions from telling strangers whether its topic exists.
func (a *api) allowList(c *call) error {
	if c.path == "" || !c.path.Temporary() && c.caller.Scopes.AllowUnder(auth.Browse, string(c.path)+"/subscriptions/") {
		return nil
	}
	return a.allow(c, auth.Browse, c.path)
}

// visibleTrail is a message's trail without the sources that the caller may not
// browse. A message that is not the caller's to see does not exist.
func (a *api) visibleTrail(c *call, m *core.Message, trail core.Trail) (_ core.Trail, err error) {
	hidden := func(source core.Path) bool {
		ok, failure := a.may(c, auth.Browse, source)
		err = cmp.Or(err, failure)
		return !ok
	}
	trail.Deliveries = slices.DeleteFunc(trail.Deliveries, func(d core.Delivery) bool { return hidden(d.Source) })
	trail.Failures = slices.DeleteFunc(trail.Failures, func(f core.Failure) bool { return hidden(f.Source) })
	trail.Unmatched = slices.DeleteFunc(trail.Unmatched, func(u core.Unmatched) bool { return hidden(u.Source) })
	if len(trail.Deliveries) == 0 && hidden(m.Destination) {
		return core.Trail{}, cmp.Or(err, m.ID.NotFound())
	}
	return trail, err
}

// allowDelete asks for manage on a message's destination, since it goes from every source.
func (a *api) allowDelete(c *call, id core.MessageID) error {
	if c.caller.Scopes.Has(auth.Admin) {
		return nil
	}
	m, trail, err := a.Store.Messages.Trail(c.ctx(), id)
	if err != nil {
		return err
	}
	if ok, err := a.may(c, auth.Manage, m.Destination); ok || err != nil {
		return err
	}
	_, err = a.visibleTrail(c, m, trail)
	return cmp.Or(err, c.caller.Lacks("manage:"+string(m.Destination)))
}
