package clustertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/e2e/internal/hosttest"
)

// patience allows for a standby that has to be copied anew, on a busy machine.
const patience = 3 * time.Minute

// Roles say which database host is what.
type Roles struct{ Primary, Synchronous, Asynchronous *hosttest.Host }

// AwaitWhole waits until both standbys follow the primary, and etcd says that one of them may take over.
func (c *Cluster) AwaitWhole() (roles Roles) {
	c.t.Helper()
	c.await("the cluster to be whole", func(ctx context.Context) (err error) {
		if roles, err = c.roles(ctx); err != nil {
			return err
		}
		conn, err := pgx.Connect(ctx, superuserURL("postgres", roles.Primary))
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close(ctx) }()
		var following string
		err = conn.QueryRow(ctx, `
			SELECT coalesce(string_agg(application_name || ' ' || sync_state, ', ' ORDER BY sync_state DESC), '') FROM pg_stat_replication
			WHERE state = 'streaming' AND pg_current_wal_lsn() - replay_lsn < 16e6`).Scan(&following)
		if err == nil && following != roles.Synchronous.Name+" sync, "+roles.Asynchronous.Name+" async" {
			err = fmt.Errorf("%s is followed by %q", roles.Primary.Name, following)
		}
		return err
	})
	return roles
}

// AwaitSynchronous waits until etcd names a host as the synchronous standby, and the primary agrees.
func (c *Cluster) AwaitSynchronous(h *hosttest.Host) {
	c.t.Helper()
	c.await(h.Name+" to be the synchronous standby", func(ctx context.Context) error {
		_, err := call(ctx, http.MethodGet, "http://"+h.Name+":8008/synchronous", "")
		return err
	})
}

func (c *Cluster) roles(ctx context.Context) (roles Roles, err error) {
	body, err := call(ctx, http.MethodGet, "http://"+c.Databases[0].Name+":8008/cluster", "")
	var cluster struct {
		Members []struct{ Name, Role, State string }
	}
	if err := errors.Join(err, json.Unmarshal(body, &cluster)); err != nil {
		return roles, err
	}
	hosts := map[string]*hosttest.Host{}
	for _, m := range cluster.Members {
		if m.State == "running" || m.State == "streaming" {
			hosts[m.Role] = c.Databases[slices.IndexFunc(c.Databases, func(h *hosttest.Host) bool { return h.Name == m.Name })]
		}
	}
	if len(hosts) < len(c.Databases) {
		return roles, fmt.Errorf("the members are %v", cluster.Members)
	}
	return Roles{hosts["leader"], hosts["sync_standby"], hosts["replica"]}, nil
}

// SwitchOver asks Patroni to promote the synchronous standby, as patronictl does, and waits for
// its response. Any goroutine may call it.
func SwitchOver(ctx context.Context, roles Roles) error {
	_, err := call(ctx, http.MethodPost, "http://patroni:CHANGE-ME-patroni@"+roles.Primary.Name+":8008/switchover",
		fmt.Sprintf(`{"leader": %q, "candidate": %q}`, roles.Primary.Name, roles.Synchronous.Name))
	return err
}

// AwaitEtcd waits until each member has a quorum.
func (c *Cluster) AwaitEtcd() {
	c.t.Helper()
	for _, h := range c.Etcd {
		c.await(h.Name+" to have a quorum", func(ctx context.Context) error {
			_, err := call(ctx, http.MethodGet, "http://"+h.Name+":2379/health", "")
			return err
		})
	}
}

// await repeats try until it succeeds.
func (c *Cluster) await(what string, try func(context.Context) error) {
	c.t.Helper()
	for began := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(c.t.Context(), 5*time.Second)
		err := try(ctx)
		if cancel(); err == nil {
			return
		}
		if time.Since(began) > patience {
			c.t.Fatalf("waited %v for %s: %v", patience, what, err)
		}
	}
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func call(ctx context.Context, method, url, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, text)
	}
	return text, err
}
