package postern

import (
	"context"
	"net/http"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// attachment is a connection's use of one source. The gateways keep only one, so
// this counts its users: listeners, consumers, and messages that a session holds.
type attachment struct {
	keeper *keeper
	source string
	users  int // guarded by keeper.mu

	calling  lock  // keeps attaching and detaching in order, and guards the rest
	link     *link // on which it may be attached
	attached bool  // it certainly is
}

// use counts a user of source, who must call leave once. It contacts no gateway.
func (k *keeper) use(source string) *attachment {
	if k == nil {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	a := k.attachments[source]
	if a == nil {
		a = &attachment{keeper: k, source: source, calling: newLock()}
		k.attachments[source] = a
	}
	a.users++
	return a
}

func (a *attachment) attach(ctx context.Context, l *link, label string) error {
	if err := a.calling.lock(ctx); err != nil {
		return err
	}
	defer a.calling.unlock()
	if a.link == l && a.attached {
		return nil
	}
	err := a.keeper.conn.Call(ctx, http.MethodPut, a.source+"/consumers/"+l.id, nil, api.AttachRequest{Consumer: optional(label)}, nil)
	a.link, a.attached = l, err == nil
	return err
}

// leave detaches after the last user. Detaching can take the source's leases
// away, so a user leaves only once it has stopped receiving and has settled.
func (a *attachment) leave(ctx context.Context) {
	if a == nil {
		return
	}
	k := a.keeper
	k.mu.Lock()
	a.users--
	last := a.users == 0
	k.mu.Unlock()
	if last {
		a.detach(ctx)
	}
}

// detach keeps trying in the background after an outage, or else a standby would wait for ever.
func (a *attachment) detach(ctx context.Context) {
	err := a.calling.lock(ctx)
	if err == nil {
		err = a.detachIfUnused(ctx)
		a.calling.unlock()
	}
	if err != nil {
		a.keeper.conn.log.Warn("postern: cannot detach", "source", a.source, "error", err)
	}
	if curable(err) {
		time.AfterFunc(time.Second, func() { a.detach(context.Background()) })
	}
}

func (a *attachment) detachIfUnused(ctx context.Context) (err error) {
	k := a.keeper
	k.mu.Lock()
	unused := a.users == 0
	k.mu.Unlock()
	if !unused {
		return nil
	}
	if a.link != nil && !a.link.ended() {
		a.attached = false
		err = k.conn.Call(ctx, http.MethodDelete, a.source+"/consumers/"+a.link.id, nil, nil, nil)
		if code := CodeOf(err); code == api.CodeNotFound || code == api.CodeConnectionLost {
			err = nil
		} else if curable(err) {
			return err
		}
	}
	a.link = nil
	k.mu.Lock()
	defer k.mu.Unlock()
	if a.users == 0 && k.attachments[a.source] == a {
		delete(k.attachments, a.source)
	}
	return err
}
