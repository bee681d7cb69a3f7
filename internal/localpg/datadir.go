//go:build unix

package localpg

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	clusterName  = "postgres"
	logName      = "postgres.log"
	pollInterval = 10 * time.Millisecond
	// lockPatience covers a gateway that was just killed, or a short subcommand.
	lockPatience = 2 * time.Second
)

// DefaultDataDir returns the data directory to use when none is given.
func DefaultDataDir() string {
	if os.Geteuid() == 0 {
		return "/var/lib/postern"
	}
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "postern")
	}
	if runtime.GOOS == "darwin" {
		return filepath.Join(os.Getenv("HOME"), "Library", "Application Support", "postern")
	}
	return filepath.Join(os.Getenv("HOME"), ".local", "share", "postern")
}

// dataDir is a data directory that this process has locked.
type dataDir struct {
	path  string
	owner owner
	lock  *os.File
}

func resolve(path string) (string, error) {
	if path == "" {
		path = DefaultDataDir()
	}
	return filepath.Abs(path)
}

func lockDataDir(ctx context.Context, path string) (*dataDir, error) {
	d := &dataDir{}
	if err := d.open(path); err != nil {
		return nil, fmt.Errorf("cannot use the data directory: %w; choose another with --data-dir", err)
	}
	patience, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	err := awaitLock(patience, d.lock, func() {})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("another postern is using the data directory %s: stop it, or choose another --data-dir", d.path)
		if url, urlErr := URL(d.path); urlErr == nil {
			err = fmt.Errorf("%w, or share its database with --database-url %s", err, shellQuote(url))
		}
	}
	if err == nil {
		d.owner, err = ownerOf(d.cluster())
	}
	if err != nil {
		d.unlock()
		return nil, err
	}
	return d, nil
}

func (d *dataDir) open(path string) (err error) {
	if path, err = resolve(path); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	if d.path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	d.lock, err = os.OpenFile(filepath.Join(d.path, "postern.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	return err
}

func (d *dataDir) unlock() { _ = d.lock.Close() }

func (d *dataDir) cluster() string { return filepath.Join(d.path, clusterName) }

// awaitLock takes an exclusive lock on file, calling busy whenever it is held.
func awaitLock(ctx context.Context, file *os.File, busy func()) error {
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return os.NewSyscallError("lock "+file.Name(), err)
		}
		busy()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// major returns the PostgreSQL version that wrote the cluster, or 0 if there is none yet.
func (d *dataDir) major() (int, error) {
	text, err := os.ReadFile(filepath.Join(d.cluster(), "PG_VERSION"))
	if errors.Is(err, fs.ErrNotExist) {
		if entries, _ := os.ReadDir(d.cluster()); len(entries) == 0 {
			return 0, nil
		}
		return 0, fmt.Errorf("%s holds files but no PostgreSQL cluster: move it away, or choose another --data-dir", d.cluster())
	}
	if err != nil {
		return 0, err
	}
	major, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || major < oldestMajor {
		return 0, fmt.Errorf("%s was written by PostgreSQL %q, and Postern needs %d or later: upgrade it with pg_upgrade, or choose another --data-dir",
			d.cluster(), strings.TrimSpace(string(text)), oldestMajor)
	}
	return major, nil
}

// claimCluster opens and locks the cluster's directory. Every process of a
// server inherits that lock, so holding it proves that the last server is gone,
// which a process id cannot: ids are reused, above all in containers.
func (d *dataDir) claimCluster(ctx context.Context) (*os.File, error) {
	if err := d.owner.adopt(d.cluster()); err != nil {
		return nil, err
	}
	cluster, err := os.Open(d.cluster())
	if err != nil {
		return nil, err
	}
	err = awaitLock(ctx, cluster, func() {
		// A killed gateway has left its server behind.
		if orphan, err := readPIDFile(d.cluster()); err == nil && orphan.ready && orphan.answers() {
			_ = syscall.Kill(orphan.pid, syscall.SIGINT)
		}
	})
	if err != nil {
		_ = cluster.Close()
		return nil, fmt.Errorf("wait for the previous PostgreSQL in %s to stop: %w", d.path, err)
	}
	// A server started by hand holds no lock, and its files are left for PostgreSQL to judge.
	if stale, err := readPIDFile(d.cluster()); err == nil && stale.socketDir == d.socketDir() && !stale.answers() {
		_ = os.Remove(stale.socket() + ".lock")
		_ = os.Remove(filepath.Join(d.cluster(), pidFileName))
	}
	return cluster, nil
}

// plainPath matches a directory that needs no quoting in a URL or a setting and
// leaves room for the socket's name within macOS's 103 bytes (Linux has 107).
var plainPath = regexp.MustCompile(`^[\w/.-]{1,88}$`)

// socketDir is the same on every start, so that URLs outlive restarts.
func (d *dataDir) socketDir() string {
	if plainPath.MatchString(d.cluster()) && d.owner.canReach(d.path) {
		return d.cluster()
	}
	sum := sha256.Sum256([]byte(d.path))
	return fmt.Sprintf("/tmp/postern-%d-%x", d.owner.uid, sum[:8])
}

// newLog starts an empty log and keeps the one before it.
func (d *dataDir) newLog() (*os.File, error) {
	path := filepath.Join(d.path, logName)
	_ = os.Rename(path, path+".old")
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
}

func (d *dataDir) logTail() string {
	path := filepath.Join(d.path, logName)
	text, _ := os.ReadFile(path)
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return path + " ends:\n" + strings.Join(lines[max(0, len(lines)-6):], "\n")
}
