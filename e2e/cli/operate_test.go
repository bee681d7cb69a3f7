package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/postern/postern/internal/core"
)

func TestAnInterruptedImportIsRunAgain(t *testing.T) {
	u := newUser(t)
	u.run("send queues/q --lines", strings.Repeat("m\n", 2500), true)
	export, err := u.command("export queues/q").Output()
	if err != nil {
		t.Fatal(err)
	}
	u.sees("create queues/copy")
	cut := strings.Join(strings.SplitAfter(string(export), "\n")[:1250], "") + `{"id":"ID:`
	u.run("import queues/copy", cut, false, "line 1251:", "1250 messages had been imported")
	u.run("import queues/copy", "\ufeff"+strings.ReplaceAll(string(export), "\n", "\r\n\r\n"), true, "Imported 1250 messages. 1250 had been")
	u.http.AwaitCounts(t, "queues/copy", core.Counts{Ready: 2500})
	u.http.AwaitCounts(t, "queues/q", core.Counts{Ready: 2500})
}

func TestDeadLettersAreShownAndMovedBack(t *testing.T) {
	u := newUser(t)
	u.sees("create queues/dlq")
	u.sees("create queues/q dead_letter_to=queues/dlq")
	u.sees("send queues/q pizza --correlation-id order-17")
	u.http.Nack(t, `"dead_letter": true, "reason": "too cold"`, u.http.Take(t, "queues/q").Receipt)
	u.sees("browse queues/dlq", "too cold", "queues/q")
	u.sees("redrive queues/dlq --to queues/q", "Redrove 0 messages.", "postern move queues/dlq --to queues/q --all")
	u.fails("move queues/dlq --to origin", "--all")
	u.sees("move queues/dlq --to origin --all", "Moved 1 message.")
	if found := u.sees("find order-17"); strings.Count(found, "pizza") != 3 {
		t.Errorf("it found\n%s", found)
	}
	u.sees("audit queues/dlq -n 1", "move", `count: 1; state: "ready"; to: "origin"`)
	u.sees("send queues/q later --delay 1h")
	u.sees("browse queues/q --state scheduled", "DUE")

	u.sees("schedule put queues/q nightly --cron 0~3~*~*~* --message {}", "sends next at")
	u.sees("schedule put queues/q nightly --paused", "is paused")
	u.sees("schedule ls queues/q", "0 3 * * *", "paused")
	u.sees("schedule rm queues/q nightly", "Deleted")
}

func TestOnATerminalDeleteAsksBeforeItDestroysMessages(t *testing.T) {
	u := newUser(t)
	answer := func(line, typed string) string {
		terminal, err := pty.Start(u.command(line))
		if err != nil {
			t.Fatal(err)
		}
		defer terminal.Close()
		if _, err := io.WriteString(terminal, typed); err != nil {
			t.Fatal(err)
		}
		output, _ := io.ReadAll(terminal) // ends with EIO
		return string(output)
	}
	u.sees("create topics/t")
	u.sees("create topics/t/subscriptions/s")
	u.run("send topics/t --lines", "a\nb\n", true)
	for _, c := range [][3]string{
		{"delete topics/t", "\n", "destroy 2 messages? [y/N] postern: error: nothing was deleted"}, {"delete topics/t", "y\n", "Deleted topics/t."}, {"delete queues/q", "", "Deleted queues/q."},
	} {
		if got := strings.ReplaceAll(answer(c[0], c[1]), "\r\n", ""); !strings.Contains(got, c[2]) {
			t.Errorf("%s, answered %q, showed %q", c[0], c[1], got)
		}
	}
}
