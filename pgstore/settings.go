package pgstore

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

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

func queueSettings(b *pgx.Batch, path core.Path, s *core.Settings) {
	*s = core.Settings{}
	db.ScanRow(b.Queue(`
		SELECT `+settingColumns+` FROM postern_store.sources s,
			LATERAL (SELECT * FROM postern_store.destinations WHERE id = s.destination_id OFFSET 0) d
		WHERE s.path = $1`, path), settingTargets(s)...)
}

// patch is a checked change to a path's settings.
type patch struct {
	Change
	selector *selectors.Selector // nil for none, or for no change
	id       int64               // the path's, once apply has found it
	warning  string              // from apply
	before   core.Settings       // from apply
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
	db.ScanRow(tx.Queue(`SELECT id, destination_id FROM postern_store.sources WHERE path = $1 FOR NO KEY UPDATE`, p.Path), &id, &destination)
	queueSettings(tx.Batch, p.Path, &p.before)
	var pluginNames, stored []string
	if p.Plugins != nil {
		pluginNames = namesOf(*p.Plugins)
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
	if p.id = id; !deadLetterExists && *p.DeadLetterTo != *p.before.DeadLetterTo {
		return core.Errorf(core.Invalid, "dead_letter_to names %s, which does not exist; create it first", *p.DeadLetterTo)
	}
	for _, name := range pluginNames {
		if !slices.Contains(stored, name) {
			return core.At("plugins", core.NoPlugin(core.Invalid, name))
		}
	}
	var merged *core.Backoff
	if p.Backoff != nil {
		merged, p.warning = p.Backoff.Over(*p.before.Backoff)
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
	if *p.before.GroupOnDead == "block" && p.GroupOnDead != nil && *p.GroupOnDead != "block" {
		tx.Queue(`SELECT fn.unblock_groups($1)`, id)
	}
	if p.Path.Kind() == core.Subscription && (*created || (p.Selector != nil && *p.Selector != *p.before.Selector)) {
		return p.route(tx, id, destination)
	}
	return nil
}

// record follows apply. What comes and goes with its consumers stays out of the audit trail.
func (p *patch) record(tx *auditedTx, created bool) error {
	if p.Path.Temporary() || !created && p.Settings == (core.Settings{}) {
		return nil
	}
	var after core.Settings
	queueSettings(tx.Batch, p.Path, &after)
	if err := tx.Send(); err != nil || *after.AutoDelete && (created || *p.before.AutoDelete) {
		return err
	}
	detail := core.Differences(p.before.Of(p.Path), after.Of(p.Path))
	if detail["plugins"] != nil { // a config may hold a secret
		detail["plugins"] = map[string]any{"from": namesOf(*p.before.Plugins), "to": namesOf(*after.Plugins)}
	}
	tx.recordPut(created, string(p.Path), detail)
	return nil
}

func namesOf(refs []core.PluginRef) []string {
	names := []string{}
	for _, ref := range refs {
		names = append(names, ref.Name)
	}
	return names
}

func (p *patch) changesLimits() bool {
	return p.MaxMessages != nil || p.MaxBytes != nil || p.FlowControl != nil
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
	tx.Queue(`UPDATE postern_store.sources SET selector = coalesce($2, ''), program = $3, selector_set_at = clock_timestamp() WHERE id = $1`, id, p.Selector, program)
	tx.Queue(`INSERT INTO postern_store.routes SELECT DISTINCT $1::bigint, unnest($2::bigint[]), $3::bigint, $4::boolean`,
		destination, keys, id, program != nil)
	return nil
}
