// Package proc runs servers on loopback and reads what they use.
package proc

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/postern/postern/internal/child"
)

// Server is a program in a process group of its own.
type Server struct{ *child.Process }

// Start runs cmd with its output in a file under dir, and repeats ready until it succeeds.
func Start(ctx context.Context, cmd *exec.Cmd, dir string, ready func() error) (*Server, error) {
	name := filepath.Base(cmd.Path)
	log, err := os.CreateTemp(dir, name+"-*.log")
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process, err := child.Start(cmd, syscall.SIGTERM)
	if err != nil {
		return nil, fmt.Errorf("%w (bench/run installs what is missing)", err)
	}
	s := &Server{process}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		if err = ready(); err == nil {
			return s, nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-ctx.Done():
		case <-s.Done():
		}
		s.Kill()
		output, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("%s did not start: %w\n%s", name, err, output[max(0, len(output)-4096):])
	}
}

// Kill ends the server and its process group.
func (s *Server) Kill() {
	select {
	case <-s.Done():
	default:
		_ = syscall.Kill(-s.PID(), syscall.SIGKILL)
		_ = s.Wait()
	}
}

// FreePort returns an unused port, below the range given to outgoing connections.
func FreePort() int {
	var err error
	for range 100 {
		port := 10000 + rand.IntN(20000)
		var listener net.Listener
		if listener, err = net.Listen("tcp", Address(port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
	panic(err)
}

// Address is a port on loopback.
func Address(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Dial opens a connection that is closed when ctx ends.
func Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// Listening is a ready check for Start.
func Listening(address string) func() error {
	return func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
