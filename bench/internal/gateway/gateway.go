// Package gateway runs Postern and is its client.
package gateway

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/proc"
)

// Program says how to run postern.
type Program struct {
	Path, LogDir string
	Flags        []string
	// Pprof makes each gateway serve its profiles.
	Pprof bool

	https *http.Transport // see WithHTTPS
}

// Gateway is a `postern serve` process.
type Gateway struct {
	Endpoint
	*proc.Server
	Database *postgres.Database
	// PprofAddress is empty unless the program asks for profiles.
	PprofAddress string

	program Program
	flags   []string
}

// Start runs a gateway, and returns once it is ready.
func (p Program) Start(ctx context.Context, database *postgres.Database, flags ...string) (*Gateway, error) {
	g := &Gateway{Endpoint: Endpoint{Address: proc.Address(proc.FreePort()), HTTPS: p.https}, Database: database, program: p}
	g.flags = slices.Concat([]string{"--listen", g.Address}, p.Flags, flags)
	if p.Pprof {
		g.PprofAddress = proc.Address(proc.FreePort())
		g.flags = append(g.flags, "--pprof-listen", g.PprofAddress)
	}
	return g, g.Restart(ctx)
}

// Restart replaces the process with one at the same address.
func (g *Gateway) Restart(ctx context.Context) error {
	if g.Server != nil {
		g.Kill()
	}
	server, err := proc.Start(ctx, g.command(append([]string{"serve"}, g.flags...)...), g.program.LogDir, func() error {
		_, err := g.Call(ctx, http.MethodGet, "/readyz", "")
		return err
	})
	if err == nil {
		g.Server = server
	}
	return err
}

// RequireKey creates a key with the scopes, and uses it from then on.
func (g *Gateway) RequireKey(ctx context.Context, scopes ...string) error {
	args := []string{"key", "create", "bench"}
	for _, scope := range scopes {
		args = append(args, "--scope", scope)
	}
	var stderr strings.Builder
	cmd := g.command(args...)
	cmd.Stderr = &stderr
	key, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("postern key create: %w: %s", err, &stderr)
	}
	g.Key = strings.TrimSpace(string(key))
	return g.Restart(ctx)
}

// command leaves out the caller's POSTERN_* variables, so that defaults are measured.
func (g *Gateway) command(args ...string) *exec.Cmd {
	cmd := exec.Command(g.program.Path, append(args, "--database-url", g.Database.URL)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "POSTERN_") })
	return cmd
}
