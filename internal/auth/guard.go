// Package auth tells who a caller is, from a key, an OIDC token or a ticket,
// and what its scopes allow. It knows nothing of routes.
package auth

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// keyringLife is how long keys are trusted without word from the database.
const keyringLife = 2 * time.Second

var (
	errNoCredential = core.Errorf(core.Unauthenticated, "this gateway needs a key; send the header Authorization: Bearer KEY, with a key from postern key create")
	errWrongKey     = core.Errorf(core.Unauthenticated, "the key is wrong or has been revoked; check it, or make another with postern key create")
	errRevoked      = core.Errorf(core.Unauthenticated, "the key behind this call has been revoked; get a new key or ticket")
	errExpired      = core.Errorf(core.Unauthenticated, "the key, token or ticket has expired; get a new one")
)

// Config says how callers are told apart.
type Config struct {
	// Required asks for credentials even if the database has never had a key.
	Required bool
	// Issuer and Audience, if set, admit OIDC tokens, and imply Required.
	Issuer, Audience string
	// ScopeClaim is the claim that holds a token's scopes. Empty is both scope and scp.
	ScopeClaim string
	// FetchEvery is how often the issuer's signing keys are fetched. 0 takes the default.
	FetchEvery time.Duration
}

// Caller is whoever made a request.
type Caller struct {
	// Name is a key's name, or "oidc:" and a token's subject; a key's name has no
	// colon. It is empty on an open gateway.
	Name   string
	Scopes Scopes
	Ticket *Ticket // set if that is all the caller has
	Hint   string  // a sentence for a refusal, if the caller's token has no scopes at all

	keyID     string
	signer    *signer // of the token, or of the one that made the ticket
	expiresAt time.Time
}

// anyone is the caller of an open gateway.
var anyone = Caller{Scopes: Scopes{Admin}}

// Anonymous reports whether c was let in only because the gateway is open.
func (c *Caller) Anonymous() bool { return c.Name == "" }

// Lacks is the refusal of a caller who does not have a scope.
func (c *Caller) Lacks(scope string) error {
	if c.Hint != "" {
		return core.Errorf(core.Forbidden, "%s lacks the scope %s. %s", c.Name, scope, c.Hint)
	}
	return core.Errorf(core.Forbidden, "%s lacks the scope %s; use a key or token that has it", c.Name, scope)
}

// Visibility returns what lists may show to c, or nil for everything.
func (c *Caller) Visibility() *core.Visibility {
	if c.Scopes.Has(Admin) {
		return nil
	}
	v := &core.Visibility{Owner: c.Name}
	c.Scopes.any(Browse, func(name string, open bool) bool {
		switch {
		case core.CheckField("", name) != nil: // a token's scopes can be any text
		case open:
			v.Prefixes = append(v.Prefixes, name)
		default:
			v.Paths = append(v.Paths, name)
		}
		return false
	})
	return v
}

// Guard checks credentials.
type Guard struct {
	access   *pgstore.Access
	required bool
	issuer   *issuer // nil without OIDC
}

// New returns a guard. ctx bounds only the first call to the issuer.
func New(ctx context.Context, access *pgstore.Access, config Config, log *slog.Logger) (g *Guard, err error) {
	g = &Guard{access: access, required: config.Required || config.Issuer != ""}
	if config.Issuer != "" {
		g.issuer, err = newIssuer(ctx, config, log)
	}
	return g, err
}

// Close stops following the issuer.
func (g *Guard) Close() {
	if g.issuer != nil {
		g.issuer.stop()
	}
}

// Open reports whether callers need no credentials yet.
func (g *Guard) Open() bool { return !g.required && !g.access.LastKeyring().Required }

// Authenticate returns the caller behind a bearer credential, which may be empty.
func (g *Guard) Authenticate(ctx context.Context, bearer string) (Caller, error) {
	now, isKey := time.Now(), strings.HasPrefix(bearer, keyPrefix)
	if g.Open() {
		since := now.Add(-keyringLife)
		if isKey {
			since = now // it may be the first key, made a moment ago
		}
		// If the database is down, whatever needs it fails by itself.
		if _, _ = g.access.Keyring(ctx, since); g.Open() {
			return anyone, nil
		}
	}
	switch {
	case bearer == "":
		return Caller{}, errNoCredential
	case isKey:
		return g.check(ctx, now, func(ring *pgstore.Keyring) (Caller, error) { return findKey(ring, bearer) })
	case g.issuer != nil:
		return g.issuer.verify(ctx, now, bearer)
	}
	return Caller{}, errWrongKey
}

// check refuses no caller on the word of the cache, which may lack a new key.
func (g *Guard) check(ctx context.Context, now time.Time, find func(*pgstore.Keyring) (Caller, error)) (Caller, error) {
	for since := now.Add(-keyringLife); ; since = now {
		ring, err := g.access.Keyring(ctx, since)
		if err != nil {
			return Caller{}, err
		}
		c, err := find(ring)
		if err == nil {
			err = g.stands(ring, &c, now)
		}
		if err == nil {
			if c.keyID != "" {
				g.access.NoteUse(c.keyID)
			}
			return c, nil
		} else if since.Equal(now) {
			return Caller{}, err
		}
	}
}

// Intake returns the intake whose URL has a token. As with a key, only one that the cache lacks is worth a look at the database.
func (g *Guard) Intake(ctx context.Context, token string) (*core.Intake, error) {
	now, hash := time.Now(), sha256.Sum256([]byte(core.IntakePrefix+token))
	for _, since := range []time.Time{now.Add(-keyringLife), now} {
		ring, err := g.access.Keyring(ctx, since)
		if err != nil {
			return nil, err
		}
		if intake := ring.Intakes[hash]; intake != nil {
			return intake, nil
		}
	}
	return nil, core.Errorf(core.NotFound, "there is no intake at this URL; it has been deleted, or the URL is wrong")
}

// stands says why a caller who was once let in no longer is.
func (g *Guard) stands(ring *pgstore.Keyring, c *Caller, now time.Time) error {
	_, live := ring.Keys[c.keyID]
	switch {
	case c.Anonymous() && (g.required || ring.Required):
		return errNoCredential
	case c.keyID != "" && !live:
		return errRevoked
	case !c.expiresAt.IsZero() && !now.Before(c.expiresAt):
		return errExpired
	}
	return nil
}

// Watch returns a context for a call that waits. It ends, with an
// Unauthenticated error as its cause, once the caller would no longer be let in.
func (g *Guard) Watch(ctx context.Context, c *Caller) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watch{guard: g, caller: c, ctx: ctx, cancel: cancel}
	if !c.expiresAt.IsZero() {
		w.expiry = time.AfterFunc(time.Until(c.expiresAt), func() { cancel(errExpired) })
	}
	if c.signer != nil {
		w.forgetSigner = context.AfterFunc(c.signer.listed, func() { cancel(errUnknownSigner) })
	}
	w.look()
	return ctx, w.stop
}

// watch uses callbacks, so that an idle stream costs no goroutine here.
type watch struct {
	guard        *Guard
	caller       *Caller
	ctx          context.Context
	cancel       context.CancelCauseFunc
	expiry       *time.Timer
	forgetSigner func() bool

	mu     sync.Mutex
	forget func() bool
}

func (w *watch) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	ring := w.guard.access.LastKeyring()
	if err := w.guard.stands(ring, w.caller, time.Now()); err != nil {
		w.cancel(err)
	} else if w.ctx.Err() == nil {
		w.forget = context.AfterFunc(ring.Replaced, w.look)
	}
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancel(nil)
	if w.forget != nil {
		w.forget()
	}
	if w.forgetSigner != nil {
		w.forgetSigner()
	}
	if w.expiry != nil {
		w.expiry.Stop()
	}
}
