package cli

import (
	"bufio"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func (u user) seesRows(line string, patterns ...string) {
	u.t.Helper()
	output := u.sees(line)
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + strings.ReplaceAll(pattern, " ", " +") + "$").MatchString(output) {
			u.t.Errorf("postern %s printed no row %q:\n%s", line, pattern, output)
		}
	}
}

func TestConsumersAreListed(t *testing.T) {
	u := newUser(t)
	u.sees("create queues/q exclusive=true")
	u.sees("send queues/q a")
	active, standby := u.http.Connect(t), u.http.Connect(t)
	u.http.Receive(t, "queues/q", apitest.With(active, `"consumer": "billing"`))
	u.http.Put(t, "queues/q/consumers/"+standby, `{"consumer": "\u001b[2J\t\u202e"}`)

	u.seesRows("consumers queues/q",
		"CONSUMER CALLER KIND CONNECTION STATE LEASED LAST SEEN",
		`billing - receive `+active+` attached 1 [\d-]+ [\d:]+`,
		`\\x1b\[2J\\t\\u202e - receive `+standby+` standby 0 .*`)
	u.sees("consumers queues/q --json", `"consumer":"billing"`, `"leased":1`, `"standby":true`)
	for _, line := range []string{"consumers queues/q", "consumers queues/q --json"} {
		if output := u.onTerminal(line, nil); strings.ContainsAny(output, "\x1b\u202e") || !strings.Contains(output, "[2J") {
			t.Errorf("%q shows %q", line, output)
		}
	}
	u.fails("consumers queues/missing", "not_found")
	u.fails("consumers topics/t", "name a subscription")
}

func TestConsumerSettingsAreSetAndShown(t *testing.T) {
	u := newUser(t)
	u.sees("create topics/t")
	u.sees("create topics/t/subscriptions/s exclusive=true max_rate=0.5 auto_delete=true alias=2030")
	u.seesRows("show topics/t/subscriptions/s", "exclusive true", `max_rate 0\.5`, "auto_delete true", "alias 2030")
}

func TestDeleteIfUnused(t *testing.T) {
	u := newUser(t)
	attachment := "queues/q/consumers/" + u.http.Connect(t)
	u.http.Put(t, attachment, `{}`)
	u.fails("delete queues/q --if-unused", "in_use")
	u.http.Delete(t, attachment)
	u.sees("delete queues/q --if-unused", "Deleted queues/q.")
}

func TestAnExclusiveSourceIsConsumedOnAConnection(t *testing.T) {
	u := newUser(t)
	u.sees("create queues/q exclusive=true")
	u.run("send queues/q --lines", "a\nb\nc\nd\n", true)
	if got := u.sees("receive queues/q --wait 0") + u.sees("tail queues/q -n 2"); got != "a\nb\nc\n" {
		t.Errorf("received %q", got)
	}

	tail := u.command("tail queues/q")
	output, err := tail.StdoutPipe()
	if err := errors.Join(err, tail.Start()); err != nil {
		t.Fatal(err)
	}
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "d\n" {
		t.Fatalf("tail printed %q", line)
	}
	u.http.AwaitCounts(t, "queues/q", core.Counts{})
	u.sees("consumers queues/q", "attached")
	if err := errors.Join(tail.Process.Signal(os.Interrupt), tail.Wait()); err != nil {
		t.Fatal(err)
	}
	if left := apitest.Decode[apitest.Page[core.Connection]](t, u.http.Get(t, "connections").Body).Items; len(left) > 0 {
		t.Errorf("connections are left open: %+v", left)
	}
}
