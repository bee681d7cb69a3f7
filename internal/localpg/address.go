//go:build unix

package localpg

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	superuser   = "postgres"
	defaultPort = 5432 // with no TCP listener, only a part of the socket's name
	pidFileName = "postmaster.pid"
)

// address is where a server listens.
type address struct {
	socketDir string
	port      int
}

// url spells out every part, so that PGUSER, PGPORT and the like cannot change it.
func (a address) url() string {
	return fmt.Sprintf("postgres://%s@/postgres?host=%s&port=%d&sslmode=disable", superuser, a.socketDir, a.port)
}

func (a address) socket() string {
	return filepath.Join(a.socketDir, ".s.PGSQL."+strconv.Itoa(a.port))
}

func (a address) answers() bool {
	conn, err := net.Dial("unix", a.socket())
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

// pidFile is what a server says of itself. The file outlives a killed server.
type pidFile struct {
	address
	pid   int
	ready bool
}

func readPIDFile(cluster string) (pidFile, error) {
	text, err := os.ReadFile(filepath.Join(cluster, pidFileName))
	if err != nil {
		return pidFile{}, err
	}
	lines := strings.Split(string(text), "\n")
	if len(lines) < 5 {
		return pidFile{}, errors.New(pidFileName + " is incomplete")
	}
	pid, pidErr := strconv.Atoi(lines[0])
	port, portErr := strconv.Atoi(lines[3])
	return pidFile{
		address: address{socketDir: lines[4], port: port},
		pid:     pid,
		ready:   len(lines) > 7 && strings.TrimSpace(lines[7]) == "ready",
	}, errors.Join(pidErr, portErr)
}
