package pgstore

import (
	"cmp"
	"slices"
)

// span is a range of places, with both ends included.
type span struct{ first, last int64 }

// spans is a set of places, as ordered spans that do not touch.
type spans []span

func pointSpans(places []int64) spans {
	points := make(spans, len(places))
	for i, place := range places {
		points[i] = span{place, place}
	}
	return points
}

// union accepts more in any order, and may reuse s's memory.
func (s spans) union(more spans) spans {
	if len(more) == 0 {
		return s
	}
	all := append(s, more...) //nolint:gocritic // s is given up
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	merged := all[:1]
	for _, next := range all[1:] {
		if end := &merged[len(merged)-1]; next.first <= end.last+1 {
			end.last = max(end.last, next.last)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}

// after drops the places up to and including place, and may reuse s's memory.
func (s spans) after(place int64) spans {
	for len(s) > 0 && s[0].last <= place {
		s = s[1:]
	}
	if len(s) > 0 {
		s[0].first = max(s[0].first, place+1)
	}
	return s
}

func (s spans) contains(place int64) bool {
	i, _ := slices.BinarySearchFunc(s, place, func(s span, place int64) int { return cmp.Compare(s.last, place) })
	return i < len(s) && s[i].first <= place
}

func (s spans) columns() (firsts, lasts []int64) {
	for _, span := range s {
		firsts, lasts = append(firsts, span.first), append(lasts, span.last)
	}
	return firsts, lasts
}
