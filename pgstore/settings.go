package pgstore

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/selectors"
)

// settingColumns are the settings in a destination d and a source s.
const settingColumns = `d.default_ttl_ms, d.history_ms, d.dedup_window_ms, d.max_messages, d.max_bytes, d.flow_control,
	s.lease_ms, s.max_deliveries, s.backoff, s.dead_letter_to, s.dead_letter_expired, s.max_in_flight,
	s.group_on_dead, s.paused, s.plugins, s.idle_timeout_ms, s.selector, s.max_rate, s.exclusive, s.auto_delete, s.alias`

func settingTargets(s *core.Settings) []any {
	return []any{
		&s.DefaultTTLMillis, &s.HistoryMillis, &s.DedupWindowMillis, &s.MaxMessages, &s.MaxBytes, &s.FlowControl,
		&s.LeaseMillis, &s.MaxDeliveries, &s.Backoff, &s.DeadLetterTo, &s.DeadLetterExpired, &s.MaxInFlight,
		&s.GroupOnDead, &s.Paused, &s.Plugins, &s.IdleTimeoutMillis, &s.Selector, &s.MaxRate, &s.Exclusive, &s.AutoDelete, &s.Alias,
	}
}

// applicable clears the settings that a path of its kind does not have.
func applicable(path core.Path, s core.Settings) core.Settings {
	switch path.Kind() {
	case core.Queue:
		s.SubscriptionSettings = core.SubscriptionSettings{}
	case core.Topic:
		s.SubscriptionSettings, s.SourceSettings = core.SubscriptionSettings{}, core.SourceSettings{}
		if !path.Temporary() {
			s.IdleTimeoutMillis = nil
		}
	case core.Subscription:
		s.DestinationSettings = core.DestinationSettings{}
	}
	return s
}

// patch is a checked change to a path's settings.
type patch struct {
	Change
	selector *selectors.Selector // nil for none, or for no change
	id       int64               // the path's, once apply has found it
	warning  string              // from apply
}

func newPatch(change Change) (p patch, err error) {
	p = patch{Change: change}
	if err := p.Check(p.Path); err != nil {
		return p, err
	}
	if text := p.Selector; text != nil && strings.Trim(*text, " \t\f\r\n") != "" {
		if strings.ContainsRune(*text, 0) {
			return p, core.Errorf(core.Invalid, "selector holds a NUL character, which no property can")
		}
		p.selector, err = selectors.Parse(*text)
	}
	return p, err
}

// apply follows the statement that may create the path, which sets *created.
func (p *patch) apply(tx *db.Tx, created *bool) error {
	var id, destination int64
	var backoff core.Backoff
	var selector, groupOnDead, deadLetterTo string
	db.ScanRow(tx.Queue(`
		SELECT id, destination_id, backoff, selector, group_on_dead, dead_letter_to FROM postern_store.sources WHERE path = $1 FOR NO KEY UPDATE`,
		p.Path), &id, &destination, &backoff, &selector, &groupOnDead, &deadLetterTo)
	var pluginNames, stored []string
	if p.Plugins != nil {
		pluginNames = []string{}
		for _, ref := range *p.Plugins {
			pluginNames = append(pluginNames, ref.Name)
		}
		// The lock keeps them from being deleted before this commits.
		db.ScanRow(tx.Queue(`SELECT ARRAY(SELECT name FROM postern_store.plugins WHERE name = ANY ($1) FOR KEY SHARE)`, pluginNames), &stored)
	}
	deadLetterExists := true
	if p.DeadLetterTo != nil && *p.DeadLetterTo != "" {
		db.ScanRow(tx.Queue(`SELECT EXISTS (SELECT FROM postern_store.destinations WHERE path = $1)`, p.DeadLetterTo), &deadLetterExists)
	}
	var pushed bool
	if p.Exclusive != nil && *p.Exclusive {
		db.ScanRow(tx.Queue(`SELECT true`+fromPush, p.Path), &pushed)
	}
	if err := tx.Send(); err != nil {
		return err
	}
	if id == 0 {
		return p.Path.Destination().NotFound()
	}
	if !*created {
		if err := p.checkOwner(tx); err != nil {
			return err
		}
	}
	if pushed {
		return core.Errorf(core.InUse, "%s has a push, which has no connection, so it cannot be exclusive; delete the push, or set max_in_flight to 1", p.Path)
	}
	if p.id = id; !deadLetterExists && *p.DeadLetterTo != deadLetterTo {
		return core.Errorf(core.Invalid, "dead_letter_to names %s, which does not exist; create it first", *p.DeadLetterTo)
	}
	for _, name := range pluginNames {
		if !slices.Contains(stored, name) {
			return core.At("plugins", core.NoPlugin(core.Invalid, name))
		}
	}
	var merged *core.Backoff
	if p.Backoff != nil {
		merged, p.warning = mergeBackoff(*p.Backoff, backoff)
	}

	if p.DestinationSettings != (core.DestinationSettings{}) {
		tx.Queue(`
			UPDATE postern_store.destinations SET default_ttl_ms = coalesce($2, default_ttl_ms), history_ms = coalesce($3, history_ms),
				dedup_window_ms = coalesce($4, dedup_window_ms), max_messages = coalesce($5, max_messages),
				max_bytes = coalesce($6, max_bytes), flow_control = coalesce($7, flow_control)
			WHERE id = $1`, id, p.DefaultTTLMillis, p.HistoryMillis, p.DedupWindowMillis, p.MaxMessages, p.MaxBytes, p.FlowControl)
	}
	if p.changesLimits() {
		tx.Queue(`SELECT fn.wake(ARRAY[$1::bigint])`, id) // so that every gateway counts the backlog
	}
	if p.SourceSettings != (core.SourceSettings{}) || p.IdleTimeoutMillis != nil || p.AutoDelete != nil || p.Alias != nil {
		tx.Queue(`
			UPDATE postern_store.sources SET version = gen_random_uuid(),
				lease_ms = coalesce($2, lease_ms), max_deliveries = coalesce($3, max_deliveries), backoff = coalesce($4, backoff),
				dead_letter_to = coalesce($5, dead_letter_to), dead_letter_expired = coalesce($6, dead_letter_expired),
				max_in_flight = coalesce($7, max_in_flight), group_on_dead = coalesce($8, group_on_dead), paused = coalesce($9, paused),
				plugins = coalesce($10, plugins), plugin_names = coalesce($11, plugin_names), idle_timeout_ms = coalesce($12, idle_timeout_ms),
				max_rate = coalesce($13, max_rate), exclusive = coalesce($14, exclusive), alias = coalesce($15, alias),
				auto_delete = coalesce($16, auto_delete), owner = CASE WHEN $16 AND $17 THEN $18 WHEN coalesce($16, true) THEN owner END
			WHERE id = $1`, id, p.LeaseMillis, p.MaxDeliveries, merged, p.DeadLetterTo, p.DeadLetterExpired,
			p.MaxInFlight, p.GroupOnDead, p.Paused, p.Plugins, pluginNames, p.IdleTimeoutMillis,
			p.MaxRate, p.Exclusive, p.Alias, p.AutoDelete, *created, p.Attachment.Caller)
		tx.Queue(`SELECT fn.wake(ARRAY[$1::bigint])`, id)
	}
	if p.Exclusive != nil && !*p.Exclusive {
		tx.Queue(`UPDATE postern_store.attachments SET active = false WHERE source_id = $1 AND active`, id)
	}
	if p.IdleTimeoutMillis != nil {
		// used_at may lie ahead by a share of the old timeout.
		tx.Queue(`UPDATE postern_store.sources SET used_at = now() WHERE id = $1`, id)
	}
	if groupOnDead == "block" && p.GroupOnDead != nil && *p.GroupOnDead != "block" {
		tx.Queue(`SELECT fn.unblock_groups($1)`, id)
	}
	if p.Path.Kind() == core.Subscription && (*created || (p.Selector != nil && *p.Selector != selector)) {
		return p.route(tx, id, destination)
	}
	return nil
}

func (p *patch) changesLimits() bool {
	return p.MaxMessages != nil || p.MaxBytes != nil || p.FlowControl != nil
}

// mergeBackoff fills in the bound that a change leaves out, moving it if they would cross.
func mergeBackoff(change, old core.Backoff) (merged *core.Backoff, warning string) {
	const moved = "backoff.%s has moved from %d to %d, since min_ms cannot be above max_ms; name both to choose"
	low, high := *cmp.Or(change.MinMillis, old.MinMillis), *cmp.Or(change.MaxMillis, old.MaxMillis)
	switch {
	case low <= high:
	case change.MinMillis == nil:
		low, warning = high, fmt.Sprintf(moved, "min_ms", low, high)
	default:
		high, warning = low, fmt.Sprintf(moved, "max_ms", high, low)
	}
	return &core.Backoff{MinMillis: &low, MaxMillis: &high}, warning
}

// route files a subscription under the keys that its selector needs. Of several
// clauses it takes the one that the fewest others share, so that a thousand
// subscriptions to "type = 'order' AND customer = ..." are not all tried.
func (p *patch) route(tx *db.Tx, id, destination int64) error {
	// A serializable postern.send notices a new route by this change.
	tx.Queue(`UPDATE postern_store.destinations SET topic = topic WHERE id = $1`, destination)
	tx.Queue(`DELETE FROM postern_store.routes WHERE source_id = $1`, id)
	keys := []int64{0}
	if clauses := selectorKeys(p.selector); clauses != nil {
		shared := make([]int, min(len(clauses), maxClauses))
		for i := range shared {
			db.ScanRow(tx.Queue(`
				SELECT count(*) FROM (SELECT FROM postern_store.routes WHERE destination_id = $1 AND key = ANY ($2) LIMIT 100) r`,
				destination, clauses[i]), &shared[i])
		}
		if err := tx.Send(); err != nil {
			return err
		}
		keys = clauses[slices.Index(shared, slices.Min(shared))]
	}
	var program []byte
	if p.selector != nil {
		program = compileSelector(p.selector)
	}
	tx.Queue(`UPDATE postern_store.sources SET selector = coalesce($2, ''), program = $3 WHERE id = $1`, id, p.Selector, program)
	tx.Queue(`INSERT INTO postern_store.routes SELECT DISTINCT $1::bigint, unnest($2::bigint[]), $3::bigint, $4::boolean`,
		destination, keys, id, program != nil)
	return nil
}
