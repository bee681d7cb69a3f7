package core

import (
	"crypto/rand"
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Path names a queue, a topic or a subscription: "queues/orders",
// "topics/prices" or "topics/prices/subscriptions/audit".
type Path string

// Kind is what a Path names.
type Kind string

// The kinds of Path.
const (
	Queue        Kind = "queue"
	Topic        Kind = "topic"
	Subscription Kind = "subscription"
)

const (
	temporaryPrefix = "tmp."
	temporaryBytes  = 16
)

// ParsePath checks the shape of a path and each name in it.
func ParsePath(text string) (Path, error) {
	root, rest, _ := strings.Cut(text, "/")
	name, subscription, nested := strings.Cut(rest, "/subscriptions/")
	if root != "topics" && (root != "queues" || nested) {
		return "", Errorf(Invalid, "%.250q is not a path; write queues/NAME, topics/NAME or topics/NAME/subscriptions/NAME", text)
	}
	err := CheckName(name)
	if err == nil && nested {
		err = CheckName(subscription)
	}
	if err != nil {
		return "", err
	}
	return Path(text), nil
}

// ParseDestination is ParsePath for places that messages are sent to.
func ParseDestination(text string) (Path, error) {
	p, err := ParsePath(text)
	if err == nil && p.Kind() == Subscription {
		return "", Errorf(Invalid, "%s is a subscription, which cannot be sent to; name its topic, %s", p, p.Destination())
	}
	return p, err
}

// CheckName refuses what cannot name a queue, topic, subscription or plugin.
func CheckName(name string) error {
	if n := utf8.RuneCountInString(name); n < 1 || n > MaxNameLength {
		return Errorf(Invalid, "a name must be 1 to %d characters long, and this one has %d", MaxNameLength, n)
	}
	for i, r := range name {
		// Many scripts cannot be written without combining marks.
		inner := r == '.' || r == '_' || r == '-' || unicode.In(r, unicode.Mn, unicode.Mc)
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && (i == 0 || !inner) {
			return Errorf(Invalid, "the name %q cannot have %q there; a name is letters, digits, '.', '_' and '-', and starts with a letter or digit", name, r)
		}
	}
	return nil
}

// TemporaryPath returns a new, unguessable path for a Queue or a Topic.
func TemporaryPath(kind Kind) Path {
	var id [temporaryBytes]byte
	_, _ = rand.Read(id[:]) // never fails
	return Path(string(kind) + "s/" + temporaryPrefix + hex.EncodeToString(id[:]))
}

// Kind says what p names.
func (p Path) Kind() Kind {
	switch {
	case strings.HasPrefix(string(p), "queues/"):
		return Queue
	case strings.Count(string(p), "/") == 1:
		return Topic
	}
	return Subscription
}

// Destination returns a subscription's topic, and any other path unchanged.
func (p Path) Destination() Path {
	if p.Kind() != Subscription {
		return p
	}
	name, _, _ := strings.Cut(string(p[len("topics/"):]), "/")
	return p[:len("topics/")+len(name)]
}

// Temporary reports whether p's destination has a generated name. The name
// alone decides, so the result still holds once the destination has gone.
func (p Path) Temporary() bool {
	_, name, _ := strings.Cut(string(p.Destination()), "/")
	id, ok := strings.CutPrefix(name, temporaryPrefix)
	return ok && len(id) == 2*temporaryBytes && strings.Trim(id, "0123456789abcdef") == ""
}

// NotFound is the error for a path that names nothing.
func (p Path) NotFound() error {
	if p.Temporary() {
		return Errorf(NotFound, "the temporary %s %s has gone; create another with POST /v1/%ss", p.Kind(), p, p.Destination().Kind())
	}
	return Errorf(NotFound, "there is no %s %s; check the name, or create it with PUT /v1/%s", p.Kind(), p, p)
}
