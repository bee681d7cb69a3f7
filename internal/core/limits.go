package core

import (
	"strings"
	"time"
	"unicode/utf8"
)

// The limits that docs/errors.md states.
const (
	MaxBodyBytes       = 8 << 20
	MaxRequestBytes    = 32 << 20
	MaxResponseBytes   = 32 << 20
	MaxFieldBytes      = 1024 // correlation_id, type, group_id and the like
	MaxReasonBytes     = 4096
	MaxBatch           = 1000      // messages, receipts or ids in one call
	MaxFanOut          = 1_000_000 // deliveries that one call may make
	MaxProperties      = 128
	MaxPropertiesBytes = 64 << 10
	MaxNameLength      = 200
	MaxModuleBytes     = 32 << 20
	MaxPlugins         = 16 // named by one source or one consumer
	MaxConfigBytes     = 64 << 10
	MaxConfigDepth     = 100
	MaxWait            = time.Minute
	ImportWindow       = 7 * 24 * time.Hour // how long an import is remembered

	// MaxMillis bounds every span of time that has no limit of its own. A
	// hundred years fits both time.Duration and PostgreSQL's timestamps.
	MaxMillis = 100 * 365 * 24 * 60 * 60 * 1000
)

// CheckField refuses text that cannot be stored unchanged as a short field.
func CheckField(name, value string) error {
	if len(value) > MaxFieldBytes {
		return Errorf(Invalid, "%s is %d bytes long; the limit is %d", name, len(value), MaxFieldBytes)
	}
	return checkText(name, value)
}

func checkText(name, value string) error {
	if strings.IndexByte(value, 0) >= 0 {
		return Errorf(Invalid, "%s holds a NUL character, which only a body can carry", name)
	}
	if !utf8.ValidString(value) {
		return Errorf(Invalid, "%s is not valid UTF-8", name)
	}
	return nil
}

// LooksLikeUTF16 explains why text could not be read as UTF-8 or as JSON.
func LooksLikeUTF16[Text ~string | ~[]byte](text Text) bool {
	start := string(text[:min(len(text), 4)])
	return strings.HasPrefix(start, "\xff\xfe") || strings.HasPrefix(start, "\xfe\xff") || strings.Contains(start, "\x00")
}

// CheckRange refuses a number outside low to high.
func CheckRange(name string, value, low, high int64) error {
	if value < low || value > high {
		return Errorf(Invalid, "%s is %d; it must be from %d to %d", name, value, low, high)
	}
	return nil
}

// RestAfter is the pause after a round of background work whose time grows with the data. The work then
// takes a hundredth of the time, and a round that an outage has drawn out does not put off the next for hours.
func RestAfter(took time.Duration) time.Duration { return min(100*took, 5*time.Minute) }
