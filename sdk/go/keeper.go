package postern

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// OpenOptions shapes the connection that Open makes. Every field is optional.
type OpenOptions struct {
	// Timeout is how long the connection outlives this process: 1 s to 5 minutes. The default is 10 s.
	Timeout time.Duration
	// ClientID is a name that only one connection has at a time. A clash has the code api.CodeInUse.
	ClientID string
	// Label is shown in the list of connections.
	Label string
}

var errConnectionClosed = fmt.Errorf("%w: the connection is closed", ErrIllegalState)

// Open makes a connection on the gateways, and keeps it alive until Close. The
// listeners and sessions that start afterwards use it, so they can consume from
// an exclusive source, and their messages come back soon if this process dies.
//
// If the connection is lost, Config.Log is told and a new one takes its place, with
// the same client ID. Listeners and receives carry on, running handlers lose their
// leases, and a session that held messages fails its next Acknowledge or Commit.
func (c *Connection) Open(ctx context.Context, options OpenOptions) error {
	c.opening.Lock()
	defer c.opening.Unlock()
	if k := c.keeper.Load(); k != nil && k.open.Err() == nil {
		return fmt.Errorf("%w: the connection is open already", ErrIllegalState)
	}
	options.Timeout = cmp.Or(options.Timeout, 10*time.Second)
	k := &keeper{conn: c, options: options, replacing: newLock(), attachments: map[string]*attachment{}}
	k.open, k.close = context.WithCancel(context.Background())
	if _, err := k.connect(ctx); err != nil {
		k.close()
		return err
	}
	c.keeper.Store(k)
	go k.keepAlive()
	return nil
}

// Close ends what Open made, with its listeners, sessions and temporary destinations.
// Their unsettled messages are redelivered at once. It does not wait for running
// handlers; to let those finish, stop Listen first. Without Open it does nothing.
func (c *Connection) Close(ctx context.Context) error {
	k := c.keeper.Load()
	if k == nil {
		return nil
	}
	k.close()
	if err := k.replacing.lock(ctx); err != nil {
		return err
	}
	defer k.replacing.unlock()
	return k.disconnect(ctx, k.link.Load().id)
}

// ID returns the id of the open connection, for routes that take one, or else "".
// It changes when a lost connection is replaced.
func (c *Connection) ID() string {
	if k := c.keeper.Load(); k != nil && k.open.Err() == nil {
		return k.link.Load().id
	}
	return ""
}

// keeper keeps a connection alive on the gateways, from Open to Close.
// Its methods lifetime, use and with also work on nil, which stands for no Open.
type keeper struct {
	conn    *Connection
	options OpenOptions
	open    context.Context // ends at Close
	close   context.CancelFunc

	link      atomic.Pointer[link]
	replacing lock

	mu          sync.Mutex
	attachments map[string]*attachment // by source
}

// link is one connection on the gateways. A keeper replaces one that is lost.
type link struct {
	id    string
	alive context.Context
	end   context.CancelFunc
	lost  sync.Once
}

func (l *link) ended() bool { return l != nil && l.alive.Err() != nil }

func (k *keeper) lifetime() context.Context {
	if k == nil {
		return context.Background()
	}
	return k.open
}

// connect sets the client ID in a second call. Otherwise a retry could find the ID
// taken by its own first try.
func (k *keeper) connect(ctx context.Context) (*link, error) {
	ctx = withTimeoutPerTry(ctx, max(k.options.Timeout/4, time.Second))
	var made api.Connection
	request := api.ConnectionRequest{TimeoutMs: new(millis(k.options.Timeout)), Label: optional(k.options.Label)}
	if err := k.conn.post(ctx, "connections", request, &made); err != nil {
		return nil, err
	}
	if k.options.ClientID != "" {
		if err := k.conn.Call(ctx, http.MethodPut, "connections/"+made.ID, nil, api.HeartbeatRequest{ClientID: &k.options.ClientID}, nil); err != nil {
			if !passing(err) {
				_ = k.disconnect(ctx, made.ID) // if this fails, it times out
			}
			return nil, err
		}
	}
	l := &link{id: made.ID}
	l.alive, l.end = context.WithCancel(k.open)
	k.link.Store(l)
	return l, nil
}

func (k *keeper) disconnect(ctx context.Context, id string) error {
	if err := k.conn.Call(ctx, http.MethodDelete, "connections/"+id, nil, nil, nil); CodeOf(err) != api.CodeConnectionLost {
		return err
	}
	return nil
}

// current returns the link, after replacing it if it was lost.
func (k *keeper) current(ctx context.Context) (*link, error) {
	if l := k.link.Load(); !l.ended() {
		return l, nil
	}
	if err := k.replacing.lock(ctx); err != nil {
		return nil, err
	}
	defer k.replacing.unlock()
	if k.open.Err() != nil {
		return nil, errConnectionClosed
	}
	if l := k.link.Load(); !l.ended() {
		return l, nil
	}
	l, err := k.connect(ctx)
	if code := CodeOf(err); code == api.CodeInUse || code == api.CodeQuotaExceeded {
		err = newError(api.CodeConnectionLost, err, "the connection was lost, and cannot be replaced yet: %v", err)
	}
	return l, err
}

// with makes a call that names the connection. If that shows the connection to be
// lost, it makes the call once more, on a new one.
func (k *keeper) with(ctx context.Context, call func(*link) error) error {
	if k == nil {
		return call(nil)
	}
	for first := true; ; first = false {
		l, err := k.current(ctx)
		if err != nil {
			return err
		}
		if err = call(l); CodeOf(err) != api.CodeConnectionLost {
			return err
		}
		l.lost.Do(func() {
			if !l.ended() {
				l.end()
				k.conn.log.Warn("postern: the connection was lost; opening another", "error", err)
			}
		})
		if !first {
			return err
		}
	}
}

func (k *keeper) keepAlive() {
	interval := k.options.Timeout / 3
	// A gateway that hangs must be given up on while there is time to ask others.
	ctx := withTimeoutPerTry(k.open, min(k.options.Timeout/4, k.conn.gateways.timeout))
	for sleep(ctx, interval); ctx.Err() == nil; {
		start := time.Now()
		err := k.with(ctx, func(l *link) error {
			return k.conn.Call(ctx, http.MethodPut, "connections/"+l.id, nil, api.HeartbeatRequest{}, nil)
		})
		rest := interval - time.Since(start)
		if err != nil && ctx.Err() == nil {
			k.conn.log.Warn("postern: a heartbeat failed; trying again", "error", err)
			rest = min(interval/2, time.Second)
		}
		sleep(ctx, rest)
	}
}

// lock is a mutex for calls to a gateway. Those can take long, so a waiter can give up.
type lock chan struct{}

func newLock() lock { return make(lock, 1) }

func (l lock) lock(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return newError(api.CodeUnavailable, ctx.Err(), "gave up waiting for another call on the connection: %v", ctx.Err())
	}
}

func (l lock) unlock() { <-l }
