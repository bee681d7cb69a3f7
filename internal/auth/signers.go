package auth

import (
	"cmp"
	"context"
	"crypto"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/postern/postern/internal/core"
)

const (
	defaultFetchEvery = 2 * time.Minute
	// fetchesPerPeriod spaces out the fetches that tokens with an unknown key ask for: 5 s by default.
	fetchesPerPeriod = 24
	issuerTimeout    = 5 * time.Second
	maxKeySetBytes   = 1 << 20
)

var errUnknownSigner = core.Errorf(core.Unauthenticated, "the token behind this call is not signed by a key that the issuer lists; get a new one from the issuer")

// signer is one of the issuer's signing keys.
type signer struct {
	jose.JSONWebKey
	thumbprint string
	listed     context.Context // ends when the issuer stops listing the key
	withdraw   context.CancelFunc
}

// signers follows the issuer's signing keys. go-oidc's own key set never drops a key by
// itself, and fetches for every token that it cannot verify.
type signers struct {
	issuer  string
	every   time.Duration
	log     *slog.Logger
	closing context.Context
	current atomic.Pointer[[]*signer]

	fetching sync.Mutex // guards the rest
	url      string     // of the key set, once it has been discovered
	err      error      // of the last fetch
	// Keys that were asked for before have a turn of their own, so that a client which
	// retries a stale token does not keep a new key from being fetched.
	asked                 map[string]bool
	askedAt, askedAgainAt time.Time
}

// run fetches until closing ends. While the issuer is down, the last keys stand.
func (s *signers) run() {
	for {
		select {
		case <-time.After(s.every):
			s.fetching.Lock()
			s.refresh()
			s.fetching.Unlock()
		case <-s.closing.Done():
			return
		}
	}
}

// find returns the first signer that matches, and asks the issuer again before it gives up.
// name is what the caller knows the key by.
func (s *signers) find(name string, matches func(*signer) bool) (*signer, error) {
	var err error
	for refreshed := false; ; refreshed = true {
		known := *s.current.Load()
		switch i := slices.IndexFunc(known, matches); {
		case i >= 0:
			return known[i], nil
		case err != nil:
			return nil, &core.Error{Code: core.Unavailable, Detail: "the OIDC issuer's signing keys cannot be fetched; try again shortly", Cause: err}
		case refreshed:
			return nil, errUnknownSigner
		}
		err = s.askFor(name)
	}
}

// askFor fetches if it is a name's turn, and returns the last fetch's error.
func (s *signers) askFor(name string) error {
	const maxAsked, maxNameBytes = 1000, 256
	name = strings.Clone(name[:min(len(name), maxNameBytes)])
	s.fetching.Lock()
	defer s.fetching.Unlock()
	last := &s.askedAt
	if s.asked[name] {
		last = &s.askedAgainAt
	} else if len(s.asked) == maxAsked {
		clear(s.asked)
	}
	if s.asked[name] = true; time.Since(*last) >= s.every/fetchesPerPeriod {
		s.refresh()
		*last, s.askedAgainAt = time.Now(), time.Now()
	}
	return s.err
}

// refresh needs s.fetching. It logs a failure unless the last fetch failed in the same way.
func (s *signers) refresh() {
	keys, err := s.fetch()
	previous := s.err
	s.err = err
	if err == nil {
		s.replace(keys)
		return
	}
	s.url = "" // the key set may have moved
	sameAsBefore := previous != nil && (misnamed(previous) == nil) == (misnamed(err) == nil)
	if !sameAsBefore && s.closing.Err() == nil {
		s.log.Warn("could not fetch the OIDC issuer's signing keys", "issuer", s.issuer, "error", fmt.Sprintf("%.500v", cmp.Or(misnamed(err), err)))
	}
}

// misnamed returns advice if err says that the issuer goes by another name, and otherwise nil.
func misnamed(err error) error {
	if mismatch, ok := errors.AsType[*oidc.IssuerMismatchError](err); ok {
		return fmt.Errorf("the OIDC issuer calls itself %.300q; --oidc-issuer must be exactly that, the iss claim of its tokens", mismatch.Discovered)
	}
	return nil
}

func (s *signers) fetch() (keys []jose.JSONWebKey, err error) {
	ctx, cancel := context.WithTimeout(s.closing, issuerTimeout)
	defer cancel()
	if s.url == "" {
		if s.url, err = discoverKeySet(ctx, s.issuer); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Cache-Control", "no-cache")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s responded with %d", s.url, response.StatusCode)
	}
	var set struct{ Keys []json.RawMessage }
	if err := json.NewDecoder(io.LimitReader(response.Body, maxKeySetBytes)).Decode(&set); err != nil || set.Keys == nil {
		return nil, errors.Join(fmt.Errorf("%s holds no key set", s.url), err)
	}
	// A set may also hold keys for encryption, and of kinds that are unknown here.
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func discoverKeySet(ctx context.Context, issuer string) (url string, err error) {
	provider, err := oidc.NewProvider(ctx, issuer)
	if err != nil {
		return "", err
	}
	var metadata struct {
		URL string `json:"jwks_uri"`
	}
	err = provider.Claims(&metadata)
	return metadata.URL, err
}

// replace withdraws the signers that are not among keys.
func (s *signers) replace(keys []jose.JSONWebKey) {
	old := *s.current.Load()
	var next []*signer
	for _, key := range keys {
		digest, err := key.Thumbprint(crypto.SHA256)
		if err != nil {
			continue
		}
		fresh := &signer{JSONWebKey: key, thumbprint: base64.RawURLEncoding.EncodeToString(digest)}
		if i := slices.IndexFunc(old, func(o *signer) bool { return o.thumbprint == fresh.thumbprint && o.KeyID == key.KeyID }); i >= 0 {
			fresh = old[i]
		} else {
			fresh.listed, fresh.withdraw = context.WithCancel(context.Background())
		}
		next = append(next, fresh)
	}
	s.current.Store(&next)
	for _, o := range old {
		if !slices.Contains(next, o) {
			o.withdraw()
		}
	}
}
