package pgstore

import (
	"context"
	"encoding/base64"
	"fmt"
	"math"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/selectors"
)

// pageBytes keeps a page within a response, where base64 makes 4 bytes of 3.
const pageBytes = core.MaxResponseBytes / 4 * 3

// Browse returns a page of a source's messages in one state, without consuming
// them, and a cursor if more follow. Before it loads them, it calls reserve with
// their number and the bytes of their bodies and properties.
func (s *Messages) Browse(ctx context.Context, path core.Path, state core.State, selector *selectors.Selector, after string, limit int, reserve func(messages, bytes int) error) (items []*core.Message, next string, err error) {
	w := &walk{selector: selector, newest: math.MaxInt64}
	if w.scans, err = scansOf(state); err != nil {
		return nil, "", err
	}
	if w.at, err = parseStep(after, state); err != nil {
		return nil, "", err
	}
	if err = core.CheckRange("limit", int64(limit), 1, core.MaxBatch); err != nil {
		return nil, "", err
	}
	if w.source, err = s.source(ctx, path); err != nil {
		return nil, "", err
	}
	page, more, err := s.fillPage(ctx, w, limit)
	if err != nil || page == nil {
		return nil, "", err
	}
	if more {
		next = page[len(page)-1].cursor(state)
	}
	bytes := 0
	for _, d := range page {
		bytes += d.size
	}
	if err := reserve(len(page), bytes); err != nil {
		return nil, "", err
	}
	messages, err := s.Load(ctx, w.source, walkedIDs(page), bytes)
	if err != nil {
		return nil, "", err
	}
	for i, m := range messages {
		if m != nil {
			page[i].describe(m, path, state)
			items = append(items, m)
		}
	}
	return items, next, nil
}

// fillPage walks until it has found a delivery that the page has no room for.
func (s *Messages) fillPage(ctx context.Context, w *walk, limit int) (page []walked, more bool, err error) {
	for bytes, batch := 0, limit+1; !w.done(); batch = min(2*batch, walkBatch) {
		found, err := s.advance(ctx, w, batch)
		if err != nil {
			return nil, false, err
		}
		for _, d := range found {
			if bytes += d.size; len(page) == limit || (page != nil && bytes > pageBytes) {
				return page, true, nil
			}
			page = append(page, d)
		}
	}
	return page, false, nil
}

func walkedIDs(rows []walked) []int64 {
	ids := make([]int64, len(rows))
	for i, d := range rows {
		ids[i] = d.id
	}
	return ids
}

func (p step) cursor(state core.State) string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%s %d %d %d", state, p.scan, p.key, p.id))
}

func parseStep(cursor string, state core.State) (p step, err error) {
	if cursor == "" {
		return p, nil
	}
	text, _ := base64.RawURLEncoding.DecodeString(cursor) // the round trip below finds any fault
	_, _ = fmt.Sscanf(string(text), string(state)+" %d %d %d", &p.scan, &p.key, &p.id)
	inRange := p.scan >= 0 && p.scan < len(stateScans[state]) && p.key >= 0 && (state != core.Leased || p.key < 1<<53)
	if !inRange || p.cursor(state) != cursor {
		return p, core.Errorf(core.Invalid, `after is not a cursor of the %s messages; pass the "next" of the previous page, with the same state`, state)
	}
	return p, nil
}
