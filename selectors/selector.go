// Package selectors parses and evaluates JMS message selectors, the conditions
// of Jakarta Messaging 3.1, section 3.8.1, such as
//
//	region IN ('eu', 'uk') AND total * 1.2 > 100 AND JMSType LIKE 'order.%'
//
// A selector is at most 64 KiB long and nested at most 100 deep. Evaluation
// never fails: it follows SQL's three-valued logic and Java's arithmetic.
package selectors

import (
	"fmt"
	"strings"
	"unicode/utf8"

	tree "github.com/postern/postern/internal/selectortree"
)

const (
	maxBytes = 64 << 10
	maxDepth = 100
)

// Selector is a parsed selector. It is immutable and safe for concurrent use.
// A nil or zero Selector matches everything.
type Selector tree.Tree

// Parse reads a selector. Blank text gives one that matches everything.
// The error, if any, is an [*Error].
func Parse(text string) (*Selector, error) {
	root, err := parse(text)
	if err != nil {
		return nil, err
	}
	return (*Selector)(tree.New(root, text)), nil
}

// Matches reports whether the selector is TRUE for a message.
//
// lookup gives the value of an identifier, be it a property or a header such as
// JMSPriority: a string, bool, int64 or float64, or nil if there is none. Go's
// other numeric types, types defined on any of these, and json.Number work too.
// Any other value is not NULL, but fails every comparison.
func (s *Selector) Matches(lookup func(name string) any) bool {
	root := s.root()
	return root == nil || condition(root, lookup) == yes
}

// String returns canonical text that parses back to the same selector: keywords
// in capitals, numbers in decimal, IN lists sorted, and no needless parentheses.
// If that would pass the length limit, it returns the text that was parsed.
func (s *Selector) String() string {
	root := s.root()
	if root == nil {
		return ""
	}
	var p printer
	p.node(root, levelOr)
	if len(p.text) > maxBytes {
		return (*tree.Tree)(s).Text()
	}
	return string(p.text)
}

func (s *Selector) root() tree.Node {
	if s == nil {
		return nil
	}
	return (*tree.Tree)(s).Root()
}

// Error says why and where a selector was refused.
type Error struct {
	// Position counts characters (code points), starting at 1. It is one past
	// the last character when the selector ends too early.
	Position int

	cause string
}

// Error gives the position, the cause and, where there is one, the way out.
func (e *Error) Error() string {
	return fmt.Sprintf("invalid selector at position %d: %s", e.Position, e.cause)
}

func errorAt(text string, offset int, format string, args ...any) error {
	return &Error{Position: utf8.RuneCountInString(text[:offset]) + 1, cause: fmt.Sprintf(format, args...)}
}

// excerpt quotes the user's text for an error: short, and without control characters.
func excerpt(text string) string {
	const most = 40
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	return fmt.Sprintf("%q", text)
}
