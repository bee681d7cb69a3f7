package auth

import (
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
)

func TestScopesCoverExactlyTheirPaths(t *testing.T) {
	for _, tc := range []struct {
		scope string
		path  core.Path
		want  bool
	}{
		{"consume:queues/a", "queues/a", true},
		{"consume:queues/a", "queues/ab", false},
		{"consume:queues/a", "queues/A", false},
		{"consume:queues/a", "topics/a", false},
		{"consume:queues/a*", "queues/a", true},
		{"consume:queues/a.*", "queues/a.b", true},
		{"consume:queues/a.*", "queues/ab", false},
		{"consume:topics/a", "topics/a/subscriptions/s", false},
		{"consume:topics/a/*", "topics/a/subscriptions/s", true},
		{"consume:topics/a/*", "topics/a", false},
		{"consume:*", "topics/a", true},
		{"admin", "queues/a", true},
		{"send:*", "queues/a", false},
		{"metrics", "queues/a", false},
		// A token's scopes were never checked.
		{"consume", "queues/a", false},
		{"consume:", "queues/a", false},
		{"consume:*/a", "queues/a", false},
		{"admin:queues/b", "queues/a", false},
		{"*", "queues/a", false},
	} {
		if got := (Scopes{tc.scope}).Allow(Consume, tc.path); got != tc.want {
			t.Errorf("%s allows consume on %s: %v", tc.scope, tc.path, got)
		}
	}
}

func TestNewKeyRefusesScopesThatCouldNeverMatch(t *testing.T) {
	for scope, want := range map[string]string{
		"admin": "", "metrics": "", "send:*": "", "send:q*": "", "send:top*": "", "send:topics/*": "", "browse:queues/été.*": "",
		"consume:topics/t/*": "", "consume:topics/t/sub*": "", "manage:topics/t/subscriptions/s": "",

		"read:queues/q":                    "write send:PATH",
		"send":                             "write send:PATH",
		"send:orders":                      "write queues/NAME",
		"send:orders*":                     "write queues/NAME",
		"send:/v1/queues/q":                "write queues/NAME",
		"send:topics/t/subscriptions/s":    "name its topic",
		"consume:queues/q/*":               "cannot have '/'",
		"consume:topics/*/subscriptions/s": "not at its end",
	} {
		_, _, err := NewKey("name", []string{"metrics", scope})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", scope, err, want)
		}
	}
	if _, _, err := NewKey("oidc:alice", []string{"admin"}); err == nil {
		t.Error("a key took the name of a token's subject")
	}
}
