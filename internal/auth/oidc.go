package auth

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/postern/postern/internal/core"
)

const (
	issuerTimeout   = 10 * time.Second
	maxCachedTokens = 10_000
)

// issuer checks OIDC tokens, and remembers the good ones, since a signature
// takes longer to check than a message to store.
type issuer struct {
	verifier *oidc.IDTokenVerifier

	mu      sync.RWMutex
	callers map[[sha256.Size]byte]Caller
}

func discover(ctx context.Context, url, audience string) (*issuer, error) {
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, &http.Client{Timeout: issuerTimeout}), url)
	if err != nil {
		return nil, fmt.Errorf("read the OIDC issuer's configuration: %.500w; --oidc-issuer must be exactly the iss claim of its tokens", err)
	}
	return &issuer{verifier: provider.Verifier(&oidc.Config{ClientID: audience}), callers: map[[sha256.Size]byte]Caller{}}, nil
}

func (i *issuer) verify(ctx context.Context, now time.Time, text string) (c Caller, err error) {
	digest := sha256.Sum256([]byte(text))
	i.mu.RLock()
	c = i.callers[digest]
	i.mu.RUnlock()
	if now.Before(c.expiresAt) {
		return c, nil
	}
	if c, err = i.read(ctx, text); err != nil {
		return Caller{}, err
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if len(i.callers) >= maxCachedTokens {
		clear(i.callers)
	}
	i.callers[digest] = c
	return c, nil
}

func (i *issuer) read(ctx context.Context, text string) (Caller, error) {
	token, err := i.verifier.Verify(ctx, text)
	// go-oidc has no error type for an issuer that cannot be asked.
	if err != nil && strings.HasPrefix(err.Error(), "failed to verify signature: fetching keys") {
		return Caller{}, &core.Error{Code: core.Unavailable, Detail: "the OIDC issuer's signing keys cannot be fetched; try again shortly", Cause: err}
	}
	var claims struct {
		Scope string `json:"scope"`
	}
	if err != nil {
		return Caller{}, core.Errorf(core.Unauthenticated, "the token is refused (%.300v); get a new one from the issuer", err)
	}
	if token.Claims(&claims) != nil || token.Subject == "" || core.CheckField("sub", token.Subject) != nil {
		return Caller{}, core.Errorf(core.Unauthenticated, "the token needs a sub claim, and its scope claim must be one string of scopes with spaces between them")
	}
	return Caller{Name: "oidc:" + token.Subject, Scopes: strings.Fields(claims.Scope), expiresAt: token.Expiry}, nil
}
