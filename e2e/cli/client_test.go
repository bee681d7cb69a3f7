package cli

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// user runs the built program against a gateway that has queues/q.
type user struct {
	t    *testing.T
	url  string
	http *apitest.Client
	dir  string
	env  []string
}

func newUser(t *testing.T) user {
	t.Parallel()
	url := gatewaytest.Start(t, pgtest.Database(t)).URL
	u := user{t: t, url: url, http: apitest.NewClient(t, url), dir: t.TempDir()}
	u.sees("create queues/q", "queues/q is ready.\n")
	return u
}

// command splits line at spaces; a ~ stands for one within an argument.
func (u user) command(line string) *exec.Cmd {
	args := strings.Fields(line)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "~", " ")
	}
	cmd := exec.CommandContext(u.t.Context(), gatewaytest.Binary(u.t), args...)
	cmd.Dir, cmd.Env = u.dir, append(append(gatewaytest.Environ(), u.env...), "POSTERN_URL="+u.url, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func (u user) run(line, input string, succeeds bool, words ...string) string {
	u.t.Helper()
	cmd := u.command(line)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if (err == nil) != succeeds {
		u.t.Fatalf("postern %s: %v\n%.2000s", line, err, output)
	}
	for _, word := range words {
		if !strings.Contains(string(output), word) {
			u.t.Fatalf("postern %s printed %.2000q, without %q", line, output, word)
		}
	}
	return string(output)
}

func (u user) sees(line string, words ...string) string {
	u.t.Helper()
	return u.run(line, "", true, words...)
}

func (u user) fails(line string, words ...string) {
	u.t.Helper()
	u.run(line, "", false, words...)
}

func (u user) onTerminal(line string, input io.Reader) string {
	u.t.Helper()
	cmd := u.command(line)
	terminal, tty, err := pty.Open()
	if err != nil {
		u.t.Fatal(err)
	}
	defer terminal.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, tty, tty
	if err := errors.Join(cmd.Start(), tty.Close()); err != nil {
		u.t.Fatal(err)
	}
	output, _ := io.ReadAll(terminal) // ends with EIO
	_ = cmd.Wait()
	return string(output)
}

func TestCreateListShowDelete(t *testing.T) {
	u := newUser(t)
	u.sees("create topics/t")
	u.sees("create topics/t/subscriptions/s selector=true lease_ms=5000 --json", `"selector":"true"`, `"lease_ms":5000`)
	id := strings.TrimSpace(u.sees("send topics/t hello"))
	u.sees("ls", "queues/q ", "topics/t/subscriptions/s  1 ")
	u.sees("ls --json", `{"path":"topics/t"`)
	u.sees("show topics/t/subscriptions/s", "5000", `"ready":1`)
	u.sees("show "+id, "hello", "topics/t/subscriptions/s")
	u.sees("delete topics/t", "Deleted topics/t.")
	u.fails("show topics/t", "there is no topic topics/t", "not_found")
	u.fails("create queues/q lease=1", "lease")
	u.fails("create orders", "queues/NAME")
	u.fails("ls --url localhost", "http://")
	dead := fmt.Sprintf("http://127.0.0.1:%d", pgtest.FreePort(t))
	u.fails("ls --retry-for 0s --url "+dead, "cannot reach "+dead)
	u.sees("ls --url "+dead+","+u.url, "queues/q")
}

func TestSendReceiveAndMend(t *testing.T) {
	u := newUser(t)
	u.sees(`send queues/q {"n":9007199254740993} --body-type object -p qty=2.0 -p zip=007 --priority 0`)
	u.sees("receive queues/q --json", `{"n":9007199254740993}`, `"qty":2.0`, `"zip":"007"`, `"priority":0`)
	u.run("send queues/q", "\xff\x00", false, "--body-type bytes")
	u.run("send queues/q --body-type bytes", "\xff\x00", true)
	if got := u.sees("receive queues/q"); got != "\xff\x00" {
		t.Errorf("received %q", got)
	}
	u.fails("receive queues/q --wait 0", "no message came")
	u.http.AwaitCounts(t, "queues/q", core.Counts{})

	u.sees("replay queues/q --since 1h", "Replayed 2 messages.")
	u.http.Nack(t, `"dead_letter": true, "reason": "declined"`, u.http.Take(t, "queues/q").Receipt)
	u.sees("browse queues/q --state dead", `\xff\x00`, "declined")
	u.sees("redrive queues/q", "Redrove 1 message.")
	u.fails("purge queues/q", "--all")
	u.sees("purge queues/q --all --dry-run", "Would purge 2 messages.")
	u.sees("purge queues/q --selector qty~=~2 --json", `{"count":1}`)
	u.http.AwaitCounts(t, "queues/q", core.Counts{Ready: 1})
}

func TestSendAFileAsPeopleSaveIt(t *testing.T) {
	u := newUser(t)
	const file = "\ufeff{\r\n\t\"é\": \"日本\"\r\n}\r\n"
	for bodyType, want := range map[string]string{"object": `{"é":"日本"}`, "text": file, "bytes": base64.StdEncoding.EncodeToString([]byte(file))} {
		u.run("send queues/q --body-type "+bodyType, file, true)
		if got := u.http.Take(t, "queues/q").Text(); got != want {
			t.Errorf("as %s it became %q, want %q", bodyType, got, want)
		}
	}
	u.run("send queues/q", "\xff\xfea\x00", false, "UTF-16")
	u.run("send queues/q --body-type object", "{\x00}\x00", false, "UTF-16")
	u.run("send queues/q", "caf\xe9", false, "not UTF-8")
}

func TestSendLines(t *testing.T) {
	u := newUser(t)
	for _, file := range []string{"a\n é\n", "\ufeffa\r\n\r\n \r\n é", "\na\r é\r", "\xff\xfea\x00\n\x00 \x00\xe9\x00"} {
		u.run("send queues/q --lines", file, true, "Sent 2 messages.")
		if got := u.sees("tail queues/q -n 2"); got != "a\n é\n" {
			t.Errorf("%q gave %q", file, got)
		}
	}
	u.run("send queues/q --lines", "a\r\n\r\n\xe9\r\nb", false, "line 3", "not UTF-8", "1 message had been sent")
	u.run("send queues/q --lines", strings.Repeat("x", core.MaxBodyBytes+9), false, "line 1", "8 MiB")
	u.run("send queues/q --lines", strings.Repeat("x\n", 2500)+strings.Repeat("x", core.MaxBodyBytes), true, "Sent 2501 messages.")
	u.http.AwaitCounts(t, "queues/q", core.Counts{Ready: 2502})
}

func TestSlowLinesAreSentAsTheyComeWithProgress(t *testing.T) {
	u := newUser(t)
	input, w := io.Pipe()
	shown := make(chan string, 1)
	go func() { shown <- u.onTerminal("send queues/q --lines", input) }()
	defer w.Close()
	fmt.Fprintln(w, "first")
	u.http.AwaitCounts(t, "queues/q", core.Counts{Ready: 1})
	time.Sleep(500 * time.Millisecond) // a send has no progress bar until it has taken this long
	fmt.Fprintln(w, "second")
	w.Close()
	if output := <-shown; !strings.Contains(output, "B/s") || !strings.Contains(output, "Sent 2 messages.") {
		t.Errorf("the terminal shows %q", output)
	}
}

func TestTailWatchesATopic(t *testing.T) {
	u := newUser(t)
	u.sees("create topics/t")
	tail := u.command("tail topics/t -n 1 --selector n=2")
	var output strings.Builder
	tail.Stdout = &output
	notes, err := tail.StderrPipe()
	if err := errors.Join(err, tail.Start()); err != nil {
		t.Fatal(err)
	}
	if note, _ := bufio.NewReader(notes).ReadString('\n'); note != "Watching topics/t.\n" {
		t.Fatal(note)
	}
	large := strings.Repeat("x", core.MaxBodyBytes)
	u.sees("send topics/t a -p n=1")
	u.run("send topics/t -p n=2", large, true)
	if err := tail.Wait(); err != nil || output.String() != large+"\n" {
		t.Errorf("tail printed %.50q: %v", output.String(), err)
	}
}

func TestControlCharactersNeverReachATerminal(t *testing.T) {
	u := newUser(t)
	const hostile = "\x1b[2J\u009b\x7f\u202e"
	id := strings.TrimSpace(u.run("send queues/q --type "+hostile, hostile, true))
	for _, line := range []string{"browse queues/q", "browse queues/q --json", "show " + id, "receive queues/q", "plugin put p " + hostile} {
		if output := u.onTerminal(line, nil); strings.ContainsAny(output, "\x1b\u009b\x7f\u202e") || !strings.Contains(output, `[2J\u009b`) {
			t.Errorf("%q shows %q", line, output)
		}
	}
}

func TestPluginCommands(t *testing.T) {
	u := newUser(t)
	file := filepath.Join(t.TempDir(), "y.wasm")
	if err := os.WriteFile(file, plugintest.Guest(t, plugintest.KeepEndingInY), 0o600); err != nil {
		t.Fatal(err)
	}
	u.write("notes.txt", "no module")
	u.fails("plugin put y notes.txt", "invalid_plugin")
	u.sees("plugin put y "+file, "Stored y")
	u.sees("plugin ls", "y     true    false")
	u.sees("plugin test y no", "skipped")
	u.sees("plugin test y okay -p a=1", "okay", `{"a":1}`)
	u.run("send queues/q --lines", "no\nokay", true)
	u.sees("receive queues/q --plugin y", "okay")
	u.sees("plugin rm y", "Deleted")
	u.fails("plugin test y okay", "not_found")
}

func TestMigrateVersionAndKey(t *testing.T) {
	t.Parallel()
	u, database := user{t: t}, pgtest.EmptyDatabase(t)
	u.sees("version", "postern ", "built with go")
	u.sees("--version", "built with go")
	u.sees("help send", "--lines")
	u.fails("--json ls", "after the command's name")
	u.sees("migrate --database-url "+database, "up to date")
	pgtest.Await(t, pgtest.Connect(t, database), `SELECT to_regclass('postern.messages') IS NOT NULL`)
	key := strings.TrimSpace(u.sees("key create me --scope admin --database-url " + database))
	key, _, _ = strings.Cut(key, "\n")
	u.url = gatewaytest.Start(t, database).URL
	u.fails("ls", "unauthenticated", "POSTERN_KEY")
	u.sees("ls --key "+key, "PATH")
}

func TestWarningsAreShown(t *testing.T) {
	u := newUser(t)
	u.sees("create queues/source dead_letter_to=queues/q backoff={\"min_ms\":90000}", "warning: backoff.max_ms has moved", "is ready")
	if output := u.run("send queues/q --lines --delay 1h --ttl 1m", "a\nb\n", true); strings.Count(output, "warning: a message will expire") != 1 {
		t.Errorf("send printed %q", output)
	}
	u.sees("delete queues/q", "warning: queues/q was the dead_letter_to of queues/source", "Deleted")
}

func TestRawOutputCanBeSentAgainUnchanged(t *testing.T) {
	u := newUser(t)
	for _, body := range []string{"no line end", "one\n", "two\r\n\n"} {
		u.run("send queues/q", body, true)
		u.run("send queues/q", u.sees("receive queues/q --raw"), true)
		if got := u.http.Receive(t, "queues/q", `{"ack_mode": "at_most_once"}`)[0].Text(); got != body {
			t.Errorf("%q became %q", body, got)
		}
	}
}

func TestRepairsNameTheVariablesThatShapeThem(t *testing.T) {
	u := newUser(t)
	u.sees("create queues/other")
	for line, want := range map[string]string{
		"purge queues/q":                                 `postern: using --selector="a = 1", from POSTERN_SELECTOR` + "\nPurged 0 messages.\n",
		"redrive queues/q --selector true":               `postern: using --to="queues/other", from POSTERN_TO` + "\nRedrove 0 messages.\n",
		"redrive queues/q --selector true --to queues/q": "Redrove 0 messages.\n",
	} {
		cmd := u.command(line)
		cmd.Env = append(cmd.Env, "POSTERN_SELECTOR=a = 1", "POSTERN_TO=queues/other", "POSTERN_KEY=secret")
		if output, err := cmd.CombinedOutput(); err != nil || string(output) != want {
			t.Errorf("postern %s: %v: printed %q, want %q", line, err, output, want)
		}
	}
}
