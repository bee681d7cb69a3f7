//go:build unix

package localpg

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
	"github.com/jackc/pgx/v5"
)

const gatewayVariable = "LOCALPG_TEST_DATA_DIR"

// TestMain lets the test binary play a gateway, so that there is one to kill.
func TestMain(m *testing.M) {
	dir := os.Getenv(gatewayVariable)
	if dir == "" {
		m.Run()
		return
	}
	s, err := Start(context.Background(), quick(dir))
	if err != nil {
		panic(err)
	}
	fmt.Println(s.URL())
	_, _ = io.Copy(io.Discard, os.Stdin)
	if err := s.Stop(); err != nil {
		panic(err)
	}
}

func quick(dir string) Config {
	return Config{DataDir: dir, BinDir: os.Getenv("POSTERN_TEST_POSTGRES_BIN"), Settings: map[string]string{"fsync": "off"}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func start(t *testing.T, config Config) *Server {
	t.Helper()
	s, err := Start(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { _ = s.Crash() })
	return s
}

// query returns the first value that sql yields, if any.
func query(t *testing.T, url, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	defer conn.Close(t.Context())
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	must(t, err)
	if rows := results[0].Rows; len(rows) > 0 {
		return string(rows[0][0])
	}
	return ""
}

func save(t *testing.T, url string) {
	t.Helper()
	query(t, url, `CREATE TABLE kept AS SELECT 'two pizzas' AS body`)
}

func wantSaved(t *testing.T, url string) {
	t.Helper()
	if got := query(t, url, `SELECT body FROM kept`); got != "two pizzas" {
		t.Fatalf("got %q", got)
	}
}

// openDir returns a short path that any user can reach and write.
func openDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "localpg")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o777))
	return dir
}

func TestDataSurvivesRestarts(t *testing.T) {
	t.Parallel()
	for name, dir := range map[string]string{
		"plain":               filepath.Join(openDir(t), "data"),
		"odd":                 filepath.Join(openDir(t), `Zoë's data, [50%] & more`),
		"deep":                filepath.Join(openDir(t), strings.Repeat("deep/", 30)),
		"under a 0700 parent": t.TempDir(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, quick(dir))
			url := s.URL()
			save(t, url)
			must(t, s.Stop())
			_, err := URL(dir)
			wantError(t, err, "no private PostgreSQL is running")

			s = start(t, quick(dir))
			if found, err := URL(dir); err != nil || found != url {
				t.Errorf("URL is %q (%v), and was %q", found, err, url)
			}
			output, err := exec.Command("sh", "-c", s.PsqlCommand()+" -XAtc 'TABLE kept'").CombinedOutput()
			if err != nil || string(output) != "two pizzas\n" {
				t.Errorf("%s: %v: %s", s.PsqlCommand(), err, output)
			}
		})
	}
}

func TestDefaultsArePrivateAndDurable(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	url, release, err := Open(t.Context(), dir)
	must(t, err)
	t.Cleanup(func() { _ = release() })
	for setting, want := range map[string]string{"listen_addresses": "", "fsync": "on", "server_encoding": "UTF8", "jit": "off"} {
		if got := query(t, url, "SHOW "+setting); got != want {
			t.Errorf("%s is %q, want %q", setting, got, want)
		}
	}
	info, err := os.Stat(query(t, url, "SHOW unix_socket_directories"))
	if err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the socket's directory is not private: %v, %v", info, err)
	}
	must(t, release())
	_, err = URL(dir)
	wantError(t, err, "no private PostgreSQL is running")
}

func TestDataDirInUse(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := start(t, quick(dir))
	_, err := Start(t.Context(), quick(dir))
	wantError(t, err, "another postern is using the data directory")
	wantError(t, err, s.URL())

	url, release, err := Open(t.Context(), dir)
	must(t, err)
	must(t, release())
	save(t, url)
}

// startGateway runs this binary as a gateway in its own process group, and as
// an ordinary user even when the tests run as root.
func startGateway(t *testing.T, dir string) (gateway *exec.Cmd, url string) {
	t.Helper()
	o, err := ownerOf("")
	must(t, err)
	self, err := os.ReadFile(os.Args[0])
	must(t, err)
	program := filepath.Join(openDir(t), "gateway")
	// Written by another process: a fork here could hold the file open for writing.
	install := exec.Command("sh", "-c", `cat >"$0" && chmod 755 "$0"`, program)
	install.Stdin = strings.NewReader(string(self))
	must(t, install.Run())

	gateway = o.command(program)
	gateway.Env = append(gateway.Env, gatewayVariable+"="+dir)
	gateway.Stderr = t.Output()
	stdin, err := gateway.StdinPipe()
	must(t, err)
	stdout, err := gateway.StdoutPipe()
	must(t, err)
	must(t, gateway.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = gateway.Wait()
	})
	url, err = bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	return gateway, strings.TrimSpace(url)
}

func TestRestartRightAfterKill(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(openDir(t), "data")
	gateway, url := startGateway(t, dir)
	save(t, url)

	state, err := readPIDFile(filepath.Join(dir, clusterName))
	must(t, err)
	if group, err := syscall.Getpgid(state.pid); err != nil || group == gateway.Process.Pid {
		t.Errorf("PostgreSQL is in the gateway's process group, where Ctrl-C reaches it (%v)", err)
	}

	must(t, gateway.Process.Kill())
	wantSaved(t, start(t, quick(dir)).URL())
}

func TestServerLeftRunningIsReplaced(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	orphan := start(t, quick(dir))
	save(t, orphan.URL())
	orphan.dir.unlock() // as when a gateway is killed on macOS
	wantSaved(t, start(t, quick(dir)).URL())
	<-orphan.Done()
}

func TestRestartAfterPowerLossWithReusedPID(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := start(t, quick(dir))
	save(t, s.URL())
	s.process.Signal(syscall.SIGKILL)
	wantError(t, s.Stop(), "signal: killed")

	bystander := s.dir.owner.command("sleep", "600")
	must(t, bystander.Start())
	path := filepath.Join(s.dir.cluster(), pidFileName)
	text, err := os.ReadFile(path)
	must(t, err)
	_, rest, _ := strings.Cut(string(text), "\n")
	must(t, os.WriteFile(path, []byte(strconv.Itoa(bystander.Process.Pid)+"\n"+rest), 0o600))
	defer func() {
		_ = bystander.Process.Kill()
		wantError(t, bystander.Wait(), "signal: killed") // and not interrupted
	}()

	wantSaved(t, start(t, quick(dir)).URL())
}

func TestFailedStartKeepsTheData(t *testing.T) {
	t.Parallel()
	config := quick(t.TempDir())
	s := start(t, config)
	save(t, s.URL())
	must(t, s.Stop())
	config.BinDir = s.BinDir()

	path := filepath.Join(s.dir.cluster(), "PG_VERSION")
	version, err := os.ReadFile(path)
	must(t, err)
	for other, want := range map[string]string{"99": "needs PostgreSQL 99", "14": "upgrade it with pg_upgrade"} {
		must(t, os.WriteFile(path, []byte(other+"\n"), 0o600))
		_, err = Start(t.Context(), config)
		wantError(t, err, want)
	}
	must(t, os.Remove(path))
	_, err = Start(t.Context(), config)
	wantError(t, err, "holds files but no PostgreSQL cluster")
	must(t, os.WriteFile(path, version, 0o600))
	must(t, os.Chown(path, s.dir.owner.uid, s.dir.owner.gid))

	config.Settings["no_such_setting"] = "on"
	_, err = Start(t.Context(), config)
	wantError(t, err, `unrecognized configuration parameter "no_such_setting"`)

	wantSaved(t, start(t, quick(config.DataDir)).URL())
}

func TestNoPostgreSQLAnywhere(t *testing.T) {
	t.Parallel()
	mirror := httptest.NewServer(http.NotFoundHandler())
	defer mirror.Close()
	f := finder{
		owner:      owner{os.Geteuid(), os.Getegid()},
		candidates: []string{t.TempDir()},
		downloader: &embedded.DownloadProvider{CacheDir: t.TempDir(), BaseURL: mirror.URL},
	}
	for major, want := range map[int]string{0: "`sudo apt install postgresql`", 16: "`sudo apt install postgresql-16`"} {
		_, err := f.find(t.Context(), major)
		wantError(t, err, want)
		wantError(t, err, "404")
		if strings.Contains(err.Error(), "\n") {
			t.Errorf("more than one line: %v", err)
		}
	}
}

func TestOnMacOSCommitsFlushTheDrivesCache(t *testing.T) {
	if !slices.Contains(platformSettings("darwin"), "wal_sync_method=fsync_writethrough") || platformSettings("linux") != nil {
		t.Errorf("macOS gets %q, and Linux %q", platformSettings("darwin"), platformSettings("linux"))
	}
}
