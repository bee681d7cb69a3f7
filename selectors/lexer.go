package selectors

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokenEnd        tokenKind = iota
	tokenSymbol               // an operator, punctuation or a keyword in capitals
	tokenIdentifier           // a name
	tokenLiteral              // a string, a number, TRUE or FALSE
	tokenInvalid              // stands for the rest of the text, so that an earlier fault is reported first
)

type token struct {
	kind   tokenKind
	offset int
	text   string
	value  any // a literal's value, or the error of an invalid token
	// needsMinus marks 9223372036854775808, which fits a long only when negated.
	needsMinus bool
}

var (
	keywords = []string{"NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"}
	symbols  = []string{"<>", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "(", ")", ","}
)

// habits are what people bring from other languages and from word processors.
// The first one that fits is reported.
var habits = []struct {
	spellings []string
	hint      string
}{
	{[]string{"!=", "≠"}, "write <> for \"not equal\""},
	{[]string{"=="}, "write a single = for \"equal\""},
	{[]string{"=<", "≤"}, "write <="},
	{[]string{"=>", "≥"}, "write >="},
	{[]string{"=~", "!~", "~"}, "there are no regular expressions; use LIKE with % and _"},
	{[]string{"&&", "&"}, "write AND"},
	{[]string{"||", "|"}, "write OR; strings cannot be joined"},
	{[]string{"!"}, "write NOT"},
	{[]string{`"`, "`"}, "strings take single quotes, as in 'text', and names take none"},
	{[]string{"‘", "’", "“", "”", "„", "´"}, "this is a typographic quote; strings take straight single quotes, as in 'text'"},
	{[]string{"−", "–", "—"}, "this is a typographic dash; write -"},
	{[]string{"%"}, "there is no remainder operator (a - a / b * b gives it), a LIKE pattern goes in single quotes, and a URL's %XX must be encoded only once"},
	{[]string{"/*", "//", "#"}, "selectors have no comments"},
	{[]string{"["}, "properties have no elements, and a list is written IN ('a', 'b')"},
	{[]string{"."}, "a name cannot contain a dot, and a selector cannot look into the body"},
	{[]string{`\`}, "a quote inside a string is doubled, as in 'it''s'"},
	{[]string{";"}, "a selector is one condition, with no semicolon"},
	{[]string{"\ufeff"}, "this is a byte order mark; remove it"},
}

type lexer struct {
	text   string
	offset int
}

func (l *lexer) next() token {
	rest := strings.TrimLeft(l.text[l.offset:], " \t\f\r\n")
	l.offset = len(l.text) - len(rest)
	t := l.scan(rest)
	t.offset = l.offset
	l.offset += len(t.text)
	return t
}

func (l *lexer) scan(rest string) token {
	c, _ := utf8.DecodeRuneInString(rest)
	switch {
	case rest == "":
		return token{kind: tokenEnd}
	case c == '\'':
		return l.quoted(rest)
	case startsNumber(rest):
		return l.number(rest)
	case startsIdentifier(c):
		return wordToken(leadingWord(rest))
	}
	for _, habit := range habits {
		for _, spelling := range habit.spellings {
			if strings.HasPrefix(rest, spelling) {
				return l.invalid("unexpected %s: %s", excerpt(spelling), habit.hint)
			}
		}
	}
	for _, symbol := range symbols {
		if strings.HasPrefix(rest, symbol) {
			return token{kind: tokenSymbol, text: symbol}
		}
	}
	if unicode.IsSpace(c) || !unicode.IsGraphic(c) {
		return l.invalid("unexpected invisible character %U: remove it or write an ordinary space", c)
	}
	return l.invalid("unexpected character %q", c)
}

func (l *lexer) invalid(format string, args ...any) token {
	return token{kind: tokenInvalid, value: errorAt(l.text, l.offset, format, args...)}
}

func (l *lexer) quoted(rest string) token {
	for i := 1; i < len(rest); i++ {
		if rest[i] != '\'' {
			continue
		}
		if !strings.HasPrefix(rest[i:], "''") {
			return token{kind: tokenLiteral, text: rest[:i+1], value: strings.ReplaceAll(rest[1:i], "''", "'")}
		}
		i++
	}
	return l.invalid("this string has no closing quote; a quote inside a string is doubled, as in 'it''s'")
}

func wordToken(word string) token {
	// Equal lengths keep the folding to ASCII: ſ and K fold to S and K, but are longer.
	i := slices.IndexFunc(keywords, func(k string) bool { return len(k) == len(word) && strings.EqualFold(k, word) })
	switch {
	case i < 0:
		return token{kind: tokenIdentifier, text: word}
	case keywords[i] == "TRUE", keywords[i] == "FALSE":
		return token{kind: tokenLiteral, text: word, value: keywords[i] == "TRUE"}
	}
	return token{kind: tokenSymbol, text: keywords[i]}
}

func startsIdentifier(c rune) bool {
	return unicode.IsLetter(c) || unicode.In(c, unicode.Nl, unicode.Sc, unicode.Pc)
}

// leadingWord returns the identifier characters at the start of text.
func leadingWord(text string) string {
	for i, c := range text {
		if !startsIdentifier(c) && !unicode.In(c, unicode.Nd, unicode.Mn, unicode.Mc, unicode.Cf) {
			return text[:i]
		}
	}
	return text
}
