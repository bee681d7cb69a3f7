package selectortree

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// AnyCharacter stands for the wildcard _ in a Segment.
const AnyCharacter rune = -1

// Pattern is the pattern of a LIKE.
type Pattern struct {
	Text   string
	Escape string // one character, or empty
	// Segments are the stretches around the % wildcards. Only the first and the
	// last can be empty, and a pattern without % has just one.
	Segments []Segment
}

// Segment is a stretch of a pattern that matches a fixed number of characters.
type Segment struct {
	Characters []rune

	literal string // the characters, when none is a wildcard
	// With wildcards, the positions of each character, as sparse bit sets.
	positions map[rune][]word
}

type word struct {
	index int
	bits  uint64
}

// NewPattern reads text with the given escape character, which may be empty.
func NewPattern(text, escape string) Pattern {
	p := Pattern{Text: text, Escape: escape}
	var segment []rune
	characters := []rune(text)
	for i := 0; i < len(characters); i++ {
		switch c := characters[i]; {
		case string(c) == escape && i+1 < len(characters) && slices.Contains([]rune{'_', '%', c}, characters[i+1]):
			i++
			segment = append(segment, characters[i])
		case c == '_':
			segment = append(segment, AnyCharacter)
		case c != '%':
			segment = append(segment, c)
		case len(segment) > 0 || len(p.Segments) == 0:
			p.Segments = append(p.Segments, newSegment(segment))
			segment = nil
		}
	}
	p.Segments = append(p.Segments, newSegment(segment))
	return p
}

func newSegment(characters []rune) Segment {
	if !slices.Contains(characters, AnyCharacter) {
		return Segment{Characters: characters, literal: string(characters)}
	}
	positions := map[rune][]word{}
	for i, c := range characters {
		words := positions[c]
		if len(words) == 0 || words[len(words)-1].index != i/64 {
			words = append(words, word{index: i / 64})
		}
		words[len(words)-1].bits |= 1 << (i % 64)
		positions[c] = words
	}
	return Segment{Characters: characters, positions: positions}
}

// Literal returns the only string that matches, if the pattern has no wildcard.
func (p *Pattern) Literal() (string, bool) {
	return p.Segments[0].literal, len(p.Segments) == 1 && p.Segments[0].positions == nil
}

// Matches reports whether the whole of s matches. The earliest place for a
// segment is always as good as a later one, so nothing is ever tried again.
func (p *Pattern) Matches(s string) bool {
	s, ok := p.Segments[0].cutPrefix(s)
	last := len(p.Segments) - 1
	if last == 0 {
		return ok && s == ""
	}
	for i := 1; ok && i < last; i++ {
		s, ok = p.Segments[i].cutThrough(s)
	}
	return ok && p.Segments[last].ends(s)
}

func (g *Segment) cutPrefix(s string) (rest string, ok bool) {
	if g.positions == nil {
		return strings.CutPrefix(s, g.literal)
	}
	for _, want := range g.Characters {
		c, size := utf8.DecodeRuneInString(s)
		if size == 0 || (want != c && want != AnyCharacter) {
			return "", false
		}
		s = s[size:]
	}
	return s, true
}

func (g *Segment) ends(s string) bool {
	start := len(s)
	for range g.Characters {
		_, size := utf8.DecodeLastRuneInString(s[:start])
		start -= size
	}
	_, ok := g.cutPrefix(s[start:])
	return ok
}

// cutThrough returns what follows the first occurrence of the segment. With
// wildcards it is the shift-and search, which reads each character of s once:
// bit i of the state says that the segment's first i+1 characters end here.
func (g *Segment) cutThrough(s string) (rest string, ok bool) {
	if g.positions == nil {
		_, rest, ok = strings.Cut(s, g.literal)
		return rest, ok
	}
	last := len(g.Characters) - 1
	words := last/64 + 1
	buffer := make([]uint64, 8)
	if 2*words > len(buffer) {
		buffer = make([]uint64, 2*words)
	}
	state, shifted := buffer[:words], buffer[words:]
	wildcards := g.positions[AnyCharacter]
	for s != "" {
		c, size := utf8.DecodeRuneInString(s)
		s = s[size:]
		carry := uint64(1)
		for i, bits := range state {
			state[i], shifted[i], carry = 0, bits<<1|carry, bits>>63
		}
		for _, w := range wildcards {
			state[w.index] = shifted[w.index] & w.bits
		}
		for _, w := range g.positions[c] {
			state[w.index] |= shifted[w.index] & w.bits
		}
		if state[words-1]>>(last%64)&1 == 1 {
			return s, true
		}
	}
	return "", false
}
