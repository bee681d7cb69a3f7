package auth

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/core"
)

// Verb is what a scope allows on its paths.
type Verb string

// The verbs.
const (
	Send    Verb = "send"
	Consume Verb = "consume"
	Browse  Verb = "browse"
	Manage  Verb = "manage"
)

// The scopes that name no path.
const (
	Metrics = "metrics"
	Admin   = "admin"
)

// Scopes is what a caller may do. Text that is no scope allows nothing.
type Scopes []string

// Has reports whether s holds a scope that names no path, or admin.
func (s Scopes) Has(scope string) bool { return slices.Contains(s, scope) || slices.Contains(s, Admin) }

// Allow reports whether one of s covers verb on a durable path.
func (s Scopes) Allow(verb Verb, path core.Path) bool {
	return s.any(verb, func(name string, open bool) bool {
		return name == string(path) || open && strings.HasPrefix(string(path), name)
	})
}

// AllowUnder reports whether one of s covers verb on some path that starts with prefix.
func (s Scopes) AllowUnder(verb Verb, prefix string) bool {
	return s.any(verb, func(name string, open bool) bool {
		return strings.HasPrefix(name, prefix) || open && strings.HasPrefix(prefix, name)
	})
}

// any tries the path of each scope of verb. open says that it ended in *.
func (s Scopes) any(verb Verb, matches func(name string, open bool) bool) bool {
	for _, scope := range s {
		v, pattern, _ := strings.Cut(scope, ":")
		if scope == Admin || Verb(v) == verb && pattern != "" && matches(strings.CutSuffix(pattern, "*")) {
			return true
		}
	}
	return false
}

func checkScope(scope string) error {
	if scope == Admin || scope == Metrics {
		return nil
	}
	verb, pattern, _ := strings.Cut(scope, ":")
	if pattern == "" || !slices.Contains([]Verb{Send, Consume, Browse, Manage}, Verb(verb)) {
		return core.Errorf(core.Invalid, "%.300q is not a scope; write send:PATH, consume:PATH, browse:PATH, manage:PATH, metrics or admin", scope)
	}
	parse := core.ParsePath
	if Verb(verb) == Send {
		parse = core.ParseDestination
	}
	prefix, open := strings.CutSuffix(pattern, "*")
	if strings.Contains(prefix, "*") {
		return core.Errorf(core.Invalid, "the scope %.300q has a * that is not at its end, which is the only place for one", scope)
	}
	// A prefix is sound if the end of some path completes it.
	for _, whole := range []string{"queues/q", "topics/t", "subscriptions/s"} {
		for i := 0; open && i <= len(whole); i++ {
			if _, err := parse(prefix + whole[i:]); err == nil {
				return nil
			}
		}
	}
	_, err := parse(prefix)
	return core.At("the scope "+core.CleanText(scope), err)
}
