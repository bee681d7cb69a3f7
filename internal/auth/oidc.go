package auth

import (
	"cmp"
	"context"
	"crypto"
	"crypto/sha256"
	"log/slog"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/postern/postern/internal/core"
)

const maxCachedTokens = 10_000

// algorithms are those that take a public key.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.ES256, jose.ES384, jose.ES512, jose.PS256, jose.PS384, jose.PS512, jose.EdDSA,
}

// issuer checks OIDC tokens, and remembers the good ones, since a signature
// takes longer to check than a message to store.
type issuer struct {
	config  Config
	signers *signers
	stop    context.CancelFunc

	mu      sync.RWMutex
	callers map[[sha256.Size]byte]Caller
}

// newIssuer fails only if the issuer responds under another name. One that is down is asked again later.
func newIssuer(ctx context.Context, config Config, log *slog.Logger) (*issuer, error) {
	closing, stop := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, stop)()
	s := &signers{issuer: config.Issuer, every: cmp.Or(config.FetchEvery, defaultFetchEvery), log: log, closing: closing, asked: map[string]bool{}}
	s.current.Store(new([]*signer))
	if s.refresh(); misnamed(s.err) != nil {
		stop()
		return nil, misnamed(s.err)
	}
	go s.run()
	return &issuer{config: config, signers: s, stop: stop, callers: map[[sha256.Size]byte]Caller{}}, nil
}

func (i *issuer) verify(ctx context.Context, now time.Time, text string) (c Caller, err error) {
	digest := sha256.Sum256([]byte(text))
	i.mu.RLock()
	c = i.callers[digest]
	i.mu.RUnlock()
	if now.Before(c.expiresAt) && c.signer.listed.Err() == nil {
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
	signed, err := jose.ParseSignedCompact(text, algorithms)
	if err != nil {
		return Caller{}, errRefusedToken(err)
	}
	header := signed.Signatures[0].Header
	signer, err := i.signers.find(header.KeyID, func(s *signer) bool {
		if header.KeyID != "" && header.KeyID != s.KeyID {
			return false
		}
		_, err := signed.Verify(s.Key)
		return err == nil
	})
	if err != nil {
		return Caller{}, err
	}
	token, err := oidc.NewVerifier(i.config.Issuer, &oidc.StaticKeySet{PublicKeys: []crypto.PublicKey{signer.Key}},
		&oidc.Config{ClientID: i.config.Audience, SupportedSigningAlgs: []string{header.Algorithm}}).Verify(ctx, text)
	if err != nil {
		return Caller{}, errRefusedToken(err)
	}
	var all claims
	if token.Claims(&all) != nil || token.Subject == "" || core.CheckField("sub", token.Subject) != nil {
		return Caller{}, core.Errorf(core.Unauthenticated, "the token needs a sub claim")
	}
	c := Caller{Name: "oidc:" + token.Subject, signer: signer, expiresAt: token.Expiry}
	c.Scopes, c.Hint = all.grant(i.config.ScopeClaim)
	return c, nil
}

func errRefusedToken(cause error) error {
	return core.Errorf(core.Unauthenticated, "the token is refused (%.300v); get a new one from the issuer", cause)
}
