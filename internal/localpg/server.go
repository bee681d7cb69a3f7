//go:build unix

// Package localpg runs the private PostgreSQL that a gateway uses when it is
// given no database URL.
//
// A data directory holds the cluster (postgres/), its log (postgres.log) and a
// lock file. The server trusts whoever can reach its socket, which is in a
// directory that only the server's user and root can enter.
package localpg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/postern/postern/internal/child"
)

// Config says where and how to run a server.
type Config struct {
	// DataDir is created if it is missing. Empty means [DefaultDataDir].
	DataDir string
	// Settings override the cluster's configuration files.
	Settings map[string]string
	// BinDir, if set, is the only place to look for PostgreSQL's programs.
	BinDir string
	// Port, if set, also opens that port on 127.0.0.1, where every local user
	// is trusted as a superuser. It is meant for tests.
	Port int
}

// Server is a running PostgreSQL.
type Server struct {
	dir      *dataDir
	programs programs
	address  address
	process  *child.Process
	release  sync.Once
}

// Start runs the server in config.DataDir, creating the cluster on first use,
// and returns once it accepts connections. ctx bounds only the start. The
// server is outside the caller's process group, so Ctrl-C does not reach it.
func Start(ctx context.Context, config Config) (*Server, error) {
	return startWith(ctx, config, newFinder)
}

func startWith(ctx context.Context, config Config, newFinder func(binDir string, o owner) finder) (*Server, error) {
	dir, err := lockDataDir(ctx, config.DataDir)
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir}
	if err := s.start(ctx, config, newFinder(config.BinDir, dir.owner)); err != nil {
		s.unlock()
		return nil, err
	}
	return s, nil
}

// unlock frees the data directory and the programs.
func (s *Server) unlock() {
	s.dir.unlock()
	if s.programs.release != nil {
		_ = s.programs.release() // the lease ends with the process anyway
	}
}

// platformSettings go on the command line, so that a cluster which was made earlier has them too.
func platformSettings(goos string) []string {
	if goos == "darwin" { // where fsync leaves the data in the drive's own cache
		return []string{"-c", "wal_sync_method=fsync_writethrough"}
	}
	return nil
}

func (s *Server) start(ctx context.Context, config Config, f finder) error {
	major, err := s.dir.major()
	if err != nil {
		return err
	}
	if s.programs, err = f.find(ctx, major); err != nil {
		return err
	}
	if major == 0 {
		if err := s.dir.create(ctx, s.programs.dir, config.Settings["fsync"] != "off"); err != nil {
			return err
		}
	}
	cluster, err := s.dir.claimCluster(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = cluster.Close() }()

	s.address = address{socketDir: s.dir.socketDir(), port: defaultPort}
	if err := s.dir.owner.makePrivateDir(s.address.socketDir); err != nil {
		return err
	}
	listen := ""
	if config.Port != 0 {
		s.address.port, listen = config.Port, "127.0.0.1"
	}
	args := []string{"-k", s.address.socketDir, "-p", strconv.Itoa(s.address.port), "-c", "listen_addresses=" + listen}
	args = append(args, platformSettings(runtime.GOOS)...)
	for name, value := range config.Settings {
		args = append(args, "-c", name+"="+value)
	}
	cmd, err := s.dir.owner.clusterCommand(filepath.Join(s.programs.dir, "postgres"), cluster, args...)
	if err != nil {
		return err
	}
	log, err := s.dir.newLog()
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	if s.process, err = child.Start(cmd, syscall.SIGINT); err != nil {
		return fmt.Errorf("start the private PostgreSQL: %w", err)
	}
	return s.awaitReady(ctx)
}

func (s *Server) awaitReady(ctx context.Context) error {
	for {
		if state, err := readPIDFile(s.dir.cluster()); err == nil && state.ready && state.pid == s.process.PID() {
			return nil
		}
		select {
		case <-s.process.Done():
			return fmt.Errorf("the private PostgreSQL did not start: %s", s.dir.logTail())
		case <-ctx.Done():
			_ = s.Crash()
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// URL returns the connection URL of the server's socket.
func (s *Server) URL() string { return s.address.url() }

// BinDir returns the directory of the programs that the server came with.
func (s *Server) BinDir() string { return s.programs.dir }

// PsqlCommand returns a shell command that opens psql on the server.
func (s *Server) PsqlCommand() string {
	psql := "psql"
	if _, err := exec.LookPath(psql); err != nil {
		psql = shellQuote(filepath.Join(s.programs.dir, psql))
	}
	return psql + " " + shellQuote(s.URL())
}

// Done is closed when the server has exited, whether or not it was asked to.
func (s *Server) Done() <-chan struct{} { return s.process.Done() }

// Stop disconnects clients, writes a checkpoint and frees the data directory.
// If the server had failed, the error quotes its log.
func (s *Server) Stop() error { return s.stop(syscall.SIGINT) }

// Crash stops the server without a checkpoint, so that the next start recovers
// from the write-ahead log.
func (s *Server) Crash() error { return s.stop(syscall.SIGQUIT) }

func (s *Server) stop(signal syscall.Signal) (err error) {
	s.release.Do(func() {
		if exit := s.process.Stop(signal); exit != nil {
			err = fmt.Errorf("the private PostgreSQL failed (%w): %s", exit, s.dir.logTail())
		}
		if s.address.socketDir != s.dir.cluster() {
			_ = os.Remove(s.address.socketDir)
		}
		s.unlock()
	})
	return err
}

// URL returns the connection URL of the server that is running in dataDir.
// Empty means [DefaultDataDir].
func URL(dataDir string) (string, error) {
	path, err := resolve(dataDir)
	if err != nil {
		return "", err
	}
	state, err := readPIDFile(filepath.Join(path, clusterName))
	if errors.Is(err, os.ErrPermission) {
		return "", fmt.Errorf("%w: run this as the user who runs postern serve", err)
	}
	if err != nil || !state.ready || !state.answers() {
		return "", fmt.Errorf("no private PostgreSQL is running in %s: start postern serve, or pass --database-url", path)
	}
	return state.url(), nil
}

// Absent reports whether dataDir is known to hold no database.
func Absent(dataDir string) bool {
	_, err := os.Stat(filepath.Join(dataDir, clusterName))
	return errors.Is(err, os.ErrNotExist)
}

// Open returns the URL of the server in dataDir for a short job. If none is
// running it starts one, which release stops.
func Open(ctx context.Context, dataDir string) (url string, release func() error, err error) {
	keep := func() error { return nil }
	if url, err := URL(dataDir); err == nil {
		return url, keep, nil
	}
	s, err := Start(ctx, Config{DataDir: dataDir})
	if err == nil {
		return s.URL(), s.Stop, nil
	}
	// A gateway may have been starting it meanwhile.
	if url, err := URL(dataDir); err == nil {
		return url, keep, nil
	}
	return "", nil, err
}

func shellQuote(s string) string {
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
