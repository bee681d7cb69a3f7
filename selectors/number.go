package selectors

import (
	"math"
	"strconv"
	"strings"
)

const (
	binaryDigits  = "01"
	decimalDigits = "0123456789"
	hexDigits     = "0123456789abcdefABCDEF"
)

func startsNumber(text string) bool {
	text = strings.TrimPrefix(text, ".")
	return text != "" && '0' <= text[0] && text[0] <= '9'
}

// number reads a literal in Java's spelling.
func (l *lexer) number(rest string) token {
	n := numberScanner{rest: rest}
	base, digits, exponentMarks := 10, decimalDigits, "eE"
	switch {
	case n.prefix("xX", hexDigits+"."):
		base, digits, exponentMarks = 16, hexDigits, "pP"
	case n.prefix("bB", binaryDigits):
		base, digits = 2, binaryDigits
	}
	mantissa := n.digits(digits)
	approximate := false
	if base != 2 {
		if approximate = n.accept("."); approximate {
			mantissa += n.digits(digits)
		}
		approximate = n.exponent(exponentMarks) || approximate
	}
	unsuffixed := strings.ReplaceAll(rest[:len(rest)-len(n.rest)], "_", "")
	if base != 2 && n.accept("fFdD") {
		approximate = true
	} else if !approximate {
		n.accept("lL")
	}
	text := rest[:len(rest)-len(n.rest)]

	// A keyword may touch a number, as in n=1OR n=2. Nothing else may.
	if word := leadingWord(n.rest); strings.HasPrefix(n.rest, ".") || (word != "" && wordToken(word).kind != tokenSymbol) {
		return l.invalid("%s is not a number; a name cannot start with a digit, and a string takes single quotes",
			excerpt(text+n.rest[:max(len(word), 1)]))
	}
	if approximate {
		return l.approximate(text, unsuffixed, mantissa)
	}
	return l.exact(text, mantissa, base)
}

func (l *lexer) approximate(text, unsuffixed, mantissa string) token {
	f, err := strconv.ParseFloat(unsuffixed, 64)
	switch {
	case math.IsInf(f, 0):
		return l.invalid("%s is too large for a double", excerpt(text))
	case err != nil:
		return l.invalid("%s is not a number; a hexadecimal fraction needs digits and an exponent, as in 0x1.8p1", excerpt(text))
	case f == 0 && strings.Trim(mantissa, "0") != "":
		return l.invalid("%s is too small for a double", excerpt(text))
	}
	return token{kind: tokenLiteral, text: text, value: f}
}

func (l *lexer) exact(text, digits string, base int) token {
	if base == 10 && digits[0] == '0' {
		if strings.ContainsAny(digits, "89") {
			return l.invalid("%s is octal because of its leading zero, and cannot hold 8 or 9; drop the zero", excerpt(text))
		}
		base = 8
	}
	u, err := strconv.ParseUint(digits, base, 64)
	if err != nil || (base == 10 && u > 1<<63) {
		return l.invalid(tooLarge, excerpt(text))
	}
	//nolint:gosec // As in Java, the other bases spell all 64 bits: 0xFFFFFFFFFFFFFFFF is -1.
	return token{kind: tokenLiteral, text: text, value: int64(u), needsMinus: base == 10 && u == 1<<63}
}

const tooLarge = "%s does not fit a 64-bit integer; add .0 to make it a double"

type numberScanner struct{ rest string }

func (n *numberScanner) accept(oneOf string) bool {
	if n.rest == "" || strings.IndexByte(oneOf, n.rest[0]) < 0 {
		return false
	}
	n.rest = n.rest[1:]
	return true
}

// prefix takes 0x or 0b, if one of the given characters follows.
func (n *numberScanner) prefix(letters, followers string) bool {
	ahead := *n
	if !ahead.accept("0") || !ahead.accept(letters) || !ahead.accept(followers) {
		return false
	}
	n.rest = n.rest[2:]
	return true
}

// digits takes a run of digits and returns it without the underscores between them.
func (n *numberScanner) digits(set string) string {
	if strings.HasPrefix(n.rest, "_") {
		return ""
	}
	run := strings.TrimRight(n.rest[:len(n.rest)-len(strings.TrimLeft(n.rest, set+"_"))], "_")
	n.rest = n.rest[len(run):]
	return strings.ReplaceAll(run, "_", "")
}

func (n *numberScanner) exponent(marks string) bool {
	ahead := *n
	if !ahead.accept(marks) {
		return false
	}
	ahead.accept("+-")
	if ahead.digits(decimalDigits) == "" {
		return false
	}
	*n = ahead
	return true
}
