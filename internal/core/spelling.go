package core

import (
	"cmp"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// TimeForm says what ParseTime takes, for errors.
const TimeForm = "an RFC 3339 time with its zone, such as 2030-01-31T09:00:00Z"

// The twin of the pattern in fn.parse_time.
var timeSpelling = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[Tt ](\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)? ?(?:[Zz]|UTC|([+-]\d\d)(?::?(\d\d))?)$`)

// RespellTime returns a time as RFC 3339 has it, if it is written as Python, Java, Ruby, PostgreSQL
// or strftime write one with its zone. It returns any other text as it is.
func RespellTime(text string) string {
	parts := timeSpelling.FindStringSubmatch(text)
	if parts == nil {
		return text
	}
	zone := "Z"
	if parts[4] != "" {
		zone = parts[4] + ":" + cmp.Or(parts[5], "00")
	}
	return parts[1] + "T" + parts[2] + cmp.Or(parts[3], ":00") + zone
}

// ParseTime reads what RespellTime knows. A time with no zone would be a guess, and is refused.
func ParseTime(text string) (time.Time, error) { return time.Parse(time.RFC3339, RespellTime(text)) }

// The twin of the pattern in fn.parse_integer. Its bounds keep the arithmetic small.
var numberSpelling = regexp.MustCompile(`^-?(?:0|[1-9]\d{0,18})(?:\.\d{1,40})?(?:[eE][+-]?\d{1,3})?$`)

// RespellInteger returns the digits of a JSON number that is whole, such as 7.0 or 1e3, as languages
// with only floating point write them. It returns any other text as it is.
func RespellInteger(text string) string {
	if !strings.ContainsAny(text, ".eE") || !numberSpelling.MatchString(text) {
		return text
	}
	if n, ok := new(big.Rat).SetString(text); ok && n.IsInt() {
		return n.Num().String()
	}
	return text
}

// ParseInteger reads what RespellInteger knows, if it fits so many bits.
func ParseInteger(text string, bits int) (int64, error) {
	return strconv.ParseInt(RespellInteger(text), 10, bits)
}
