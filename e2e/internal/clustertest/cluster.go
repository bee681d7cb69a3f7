// Package clustertest runs the cluster that deploy/cluster describes, inside [hosttest.Isolate].
package clustertest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/e2e/internal/hosttest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// BalancerURL is where clients reach the gateways through HAProxy.
const BalancerURL = "http://balancer:7470"

// Cluster is ten hosts. Its methods fail the test that started it.
type Cluster struct {
	Databases, Etcd, Gateways []*hosttest.Host
	Balancer                  *hosttest.Host

	t       *testing.T
	version string // PostgreSQL's
}

// Start returns once the database exists and has its standbys. It leaves the gateways to the caller.
func Start(t *testing.T) *Cluster {
	t.Helper()
	three := func(kind string) []string { return []string{kind + "-1", kind + "-2", kind + "-3"} }
	hosts := hosttest.NewNetwork(t, slices.Concat(three("db"), three("etcd"), three("gateway"), []string{"balancer"})...)
	all := func(kind string) []*hosttest.Host {
		return []*hosttest.Host{hosts[kind+"-1"], hosts[kind+"-2"], hosts[kind+"-3"]}
	}
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(installed) == 0 {
		t.Fatal("the cluster needs Debian's PostgreSQL")
	}
	c := &Cluster{
		Databases: all("db"), Etcd: all("etcd"), Gateways: all("gateway"), Balancer: hosts["balancer"],
		t: t, version: strings.Split(installed[len(installed)-1], "/")[4],
	}

	for _, h := range c.Etcd {
		h.Serve(hosttest.Service{User: "etcd", Dirs: []string{"/var/lib/etcd"}, Env: c.environment(h, "etcd.env"), Command: []string{"etcd"}})
	}
	c.Balancer.Serve(hosttest.Service{
		User: "root", Dirs: []string{"/var/lib/haproxy"},
		Command: []string{"haproxy", "-f", c.Balancer.WriteFile("haproxy.cfg", c.file(c.Balancer, "haproxy.cfg"))},
	})
	c.AwaitEtcd()
	for _, h := range c.Databases {
		h.Serve(hosttest.Service{
			User: "postgres", Dirs: []string{"/var/lib/postgresql", "/run/postgresql"}, Routine: "INFO: no action",
			Command: []string{"patroni", h.WriteFile("patroni.yml", c.file(h, "patroni.yml"))},
		})
	}
	primary := c.AwaitWhole().Primary
	conn := pgtest.Connect(t, superuserURL("postgres", primary))
	for statement := range strings.SplitSeq(c.file(primary, "database.sql"), ";\n") {
		if _, err := conn.Exec(t.Context(), statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
	_ = conn.Close(t.Context())
	return c
}

// Gateway returns a gateway for a host, yet to be launched, with one of deploy/cluster's environments.
// It asks for no key.
func (c *Cluster) Gateway(h *hosttest.Host, environment string) *gatewaytest.Gateway {
	c.t.Helper()
	g := gatewaytest.NewOnHost(c.t, h.Name+":7470", h.Wrapper())
	g.Env = append(c.environment(h, environment), "POSTERN_NO_AUTH=true")
	return g
}

// URL leads a superuser to Postern's database on one host.
func URL(h *hosttest.Host) string { return superuserURL("postern", h) }

func superuserURL(database string, h *hosttest.Host) string {
	return fmt.Sprintf("postgres://postgres:CHANGE-ME-postgres@%s/%s?sslmode=disable&connect_timeout=3", h.Name, database)
}

// file returns a file of deploy/cluster, filled in for a host as docs/cluster.md says.
func (c *Cluster) file(h *hosttest.Host, name string) string {
	c.t.Helper()
	text, err := os.ReadFile(filepath.Join(gatewaytest.RepositoryRoot(c.t), "deploy", "cluster", name))
	if err != nil {
		c.t.Fatal(err)
	}
	return strings.NewReplacer("@HOST@", h.Name, "@VERSION@", c.version).Replace(string(text))
}

func (c *Cluster) environment(h *hosttest.Host, name string) []string {
	c.t.Helper()
	return slices.DeleteFunc(strings.Split(c.file(h, name), "\n"), func(line string) bool { return line == "" || line[0] == '#' })
}
