package db

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// tryOthersAfter is the head start of the host that worked last, and the pause between tries of one that is not the primary.
const tryOthersAfter = 250 * time.Millisecond

// Hosts finds the primary among the hosts of a URL. pgx tries them in turn, so one that has
// died would hold up every new connection for a whole timeout.
type Hosts struct {
	config *pgx.ConnConfig
	ways   [][]*pgconn.FallbackConfig // for each host: with TLS, without, or both
	latest atomic.Int64               // the host that worked last
}

// NewHosts takes a config from ParseURL.
func NewHosts(config *pgx.ConnConfig) *Hosts {
	h := &Hosts{config: config}
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	h.ways = [][]*pgconn.FallbackConfig{{first}}
	for _, way := range config.Fallbacks {
		if last := &h.ways[len(h.ways)-1]; way.Host == (*last)[0].Host && way.Port == (*last)[0].Port {
			*last = append(*last, way)
		} else {
			h.ways = append(h.ways, []*pgconn.FallbackConfig{way})
		}
	}
	return h
}

func aim(config *pgx.ConnConfig, ways []*pgconn.FallbackConfig) {
	config.Host, config.Port, config.TLSConfig, config.Fallbacks = ways[0].Host, ways[0].Port, ways[0].TLSConfig, ways[1:]
}

// latestFirst has config start with the host that Connect found last.
func (h *Hosts) latestFirst(_ context.Context, config *pgx.ConnConfig) error {
	latest := h.latest.Load()
	aim(config, slices.Concat(slices.Concat(h.ways[latest:]...), slices.Concat(h.ways[:latest]...)))
	return nil
}

// Connect tries the hosts side by side, and fails once each has failed. Until then it keeps
// trying those that have, since one of them may be promoted while another is silent.
func (h *Hosts) Connect(ctx context.Context) (*pgx.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	returned := make(chan struct{})
	defer close(returned)

	type attempt struct {
		host int
		conn *pgx.Conn
		err  error
	}
	attempts := make(chan attempt)
	try := func(host int, after time.Duration) {
		select {
		case <-time.After(after):
		case <-returned:
			return
		}
		config := h.config.Copy()
		aim(config, h.ways[host])
		conn, err := pgx.ConnectConfig(ctx, config)
		select {
		case attempts <- attempt{host, conn, err}:
		case <-returned:
			if err == nil {
				HangUp(conn)
			}
		}
	}
	latest := int(h.latest.Load())
	for host := range h.ways {
		if host == latest {
			go try(host, 0)
		} else {
			go try(host, tryOthersAfter)
		}
	}

	failures := make([]error, len(h.ways))
	for slices.Contains(failures, nil) {
		a := <-attempts
		if a.err == nil {
			h.latest.Store(int64(a.host))
			return a.conn, nil
		}
		const badCredentials = "28" // which another try would not mend, and might lock the role out
		if failures[a.host] = a.err; !strings.HasPrefix(sqlState(a.err), badCredentials) {
			go try(a.host, tryOthersAfter)
		}
	}
	return nil, errors.Join(failures...)
}
