package e2e

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// issuer has two signing keys, and lists one of them at a time.
type issuer struct {
	*httptest.Server
	t        *testing.T
	keys     [2]crypto.Signer
	listed   atomic.Int32
	down     atomic.Bool
	requests atomic.Int32
	hour     int64
}

// algorithms are those of an issuer's keys.
var algorithms = [2]string{oidc.RS256, oidc.ES256}

func newSigningKey(t *testing.T, algorithm string) (key crypto.Signer) {
	t.Helper()
	var err error
	if algorithm == oidc.RS256 {
		key, err = rsa.GenerateKey(rand.Reader, 2048)
	} else {
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func startIssuer(t *testing.T) *issuer {
	i := &issuer{t: t, hour: time.Now().Add(time.Hour).Unix()}
	for n, algorithm := range algorithms {
		i.keys[n] = newSigningKey(t, algorithm)
	}
	i.Server = httptest.NewServer(i)
	t.Cleanup(i.Close)
	return i
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if i.requests.Add(1); i.down.Load() {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	n := i.listed.Load()
	provider := &oidctest.Server{
		Algorithms: algorithms[:],
		PublicKeys: []oidctest.PublicKey{{PublicKey: i.keys[n].Public(), KeyID: fmt.Sprint(n), Algorithm: algorithms[n]}},
	}
	provider.SetIssuer("http://" + r.Host)
	provider.ServeHTTP(w, r)
}

func (i *issuer) flags(more ...string) []string {
	return append(more, "--oidc-issuer", i.URL, "--oidc-audience", "postern")
}

type claims = map[string]any

func (i *issuer) token(key int, changes claims) string {
	all := claims{"iss": i.URL, "aud": "postern", "sub": "ann", "exp": i.hour, "scope": "openid manage:queues/q send:queues/q consume:queues/q"}
	maps.Copy(all, changes)
	text, err := json.Marshal(all)
	if err != nil {
		i.t.Fatal(err)
	}
	return oidctest.SignIDToken(i.keys[key], fmt.Sprint(key), algorithms[key], string(text))
}

func TestOIDCTokensCarryTheirScopes(t *testing.T) {
	t.Parallel()
	issuer, database := startIssuer(t), pgtest.Database(t)
	client := serve(t, database, issuer.flags()...)
	as := func(changes claims) *apitest.Client { return client.As(issuer.token(0, changes)) }

	ann := as(nil)
	ann.Put(t, "queues/q", nil)
	ann.SendText(t, "queues/q", "one")
	wantBodiesInOrder(t, ann.Receive(t, "queues/q", `{"selector": "JMSXUserID = 'oidc:ann'"}`), "one")
	ann.Do(t, "GET", "queues/q", nil).Problem(t, 403, core.Forbidden, "browse:queues/q")
	forged := oidctest.SignIDToken(newSigningKey(t, algorithms[0]), "0", algorithms[0], fmt.Sprintf(`{"iss": %q, "aud": "postern", "sub": "ann", "exp": %d, "scope": "admin"}`, issuer.URL, issuer.hour))
	for _, refused := range []*apitest.Client{
		client, client.As("nonsense"), client.As(forged), as(claims{"aud": "other"}), as(claims{"iss": issuer.URL + "/other"}),
		as(claims{"exp": 1}), as(claims{"exp": nil}), as(claims{"sub": ""}), as(claims{"sub": "a\x00"}),
	} {
		refused.Do(t, "PUT", "queues/q", nil).Problem(t, 401, core.Unauthenticated)
	}

	ticket := apitest.Decode[struct {
		ExpiresAt time.Time `json:"expires_at"`
	}](t, ann.Post(t, "tickets", `{"path": "queues/q", "ttl_ms": 86400000}`).Body)
	if ticket.ExpiresAt.Unix() != issuer.hour {
		t.Errorf("the ticket lasts until %v, past its token", ticket.ExpiresAt)
	}
	temporary := apitest.Decode[struct{ Path string }](t, ann.Post(t, "queues", nil).Body).Path
	client.As(apitest.CreateKey(t, database, "ann", "consume:*")).Do(t, "POST", temporary+"/receive", nil).Problem(t, 403, core.Forbidden)

	for life := int64(2); ; life *= 2 {
		brief := as(claims{"exp": time.Now().Unix() + life})
		if stream := brief.Do(t, "GET", "queues/q/stream", nil); stream.Status != 401 { // on a busy machine it can expire unused
			if !bytes.Contains(stream.Body, []byte("event: closing")) {
				t.Errorf("the stream was %s", stream.Body)
			}
			brief.Do(t, "GET", "queues/q/stream", nil).Problem(t, 401, core.Unauthenticated, "expired")
			return
		}
	}
}

func TestOIDCScopesWhereIssuersPutThem(t *testing.T) {
	t.Parallel()
	issuer, database := startIssuer(t), pgtest.EmptyDatabase(t)
	put := func(g *apitest.Client, name string, value any) *apitest.Response {
		changes := claims{"scope": "openid"}
		changes[name] = value
		return g.As(issuer.token(0, changes)).Do(t, "PUT", "queues/q", nil)
	}
	g, scopes := serve(t, database, issuer.flags()...), []string{"profile", "manage:queues/q"}
	for _, name := range []string{"scope", "scp"} {
		put(g, name, "profile manage:queues/q").OK(t)
		put(g, name, scopes).OK(t)
		put(g, name, []string{"billing admin"}).Problem(t, 403, core.Forbidden, "--oidc-scope-claim")
	}
	for path, claim := range map[string]struct {
		name  string
		value any
	}{
		"roles":                          {"roles", scopes},
		"https://example.com/permission": {"https://example.com/permission", scopes},
		"realm_access.roles":             {"realm_access", claims{"roles": scopes}},
	} {
		put(g, claim.name, claim.value).Problem(t, 403, core.Forbidden, "--oidc-scope-claim", path)
		named := serve(t, database, issuer.flags("--oidc-scope-claim", path)...)
		put(named, claim.name, claim.value).OK(t)
		put(named, "scope", scopes).Want(t, 403)
	}
}

func TestOIDCIssuerThatIsDownAtTheStart(t *testing.T) {
	t.Parallel()
	issuer, database := startIssuer(t), pgtest.EmptyDatabase(t)
	key := runPosternProgram(t, "key", "create", "ops", "--scope", "admin", "--database-url", database)
	wantPosternToRefuse(t, "--oidc-issuer must be exactly", "serve", "--listen=127.0.0.1:0", "--database-url", database, "--oidc-audience=a", "--oidc-issuer", issuer.URL+"/")
	issuer.down.Store(true)
	g := serve(t, database, issuer.flags()...)
	g.As(key).Put(t, "queues/q", nil)
	ann := g.As(issuer.token(0, nil))
	ann.Do(t, "PUT", "queues/q", nil).Problem(t, 503, core.Unavailable, "issuer")
	issuer.down.Store(false)
	apitest.Eventually(t, func() bool { return ann.Do(t, "PUT", "queues/q", nil).Status == 200 }, "the issuer's keys")
}

func TestOIDCRotationIsFollowedWithFewFetches(t *testing.T) {
	t.Parallel()
	issuer := startIssuer(t)
	g := serve(t, pgtest.EmptyDatabase(t), issuer.flags()...)
	old, rotated := g.As(issuer.token(0, nil)), g.As(issuer.token(1, nil))
	old.Put(t, "queues/q", nil)
	issuer.listed.Store(1)
	rotated.Put(t, "queues/q", nil)
	before, began := issuer.requests.Load(), time.Now()
	for range 50 {
		old.Do(t, "PUT", "queues/q", nil).Problem(t, 401, core.Unauthenticated)
	}
	if fetches := issuer.requests.Load() - before; float64(fetches) > 1+time.Since(began).Seconds()/5 {
		t.Errorf("a stale token caused %d fetches in %v", fetches, time.Since(began))
	}
}

func TestOIDCKeyThatIsWithdrawnEndsStreamsAndTickets(t *testing.T) {
	t.Parallel()
	issuer, database := startIssuer(t), pgtest.Database(t)
	follow := func(c *gateway.Config) {
		c.Auth = auth.Config{Issuer: issuer.URL, Audience: "postern", FetchEvery: 50 * time.Millisecond}
	}
	a, b := apitest.Start(t, database, follow), apitest.Start(t, database, follow)
	ann := a.As(issuer.token(0, nil))
	ann.Put(t, "queues/q", nil)
	ticket := newTicket(t, ann, `{"path": "queues/q"}`)
	streams := []*apitest.Stream{ann.Stream(t, "queues/q/stream"), b.Stream(t, ticket)}

	issuer.down.Store(true)
	before := issuer.requests.Load()
	apitest.Eventually(t, func() bool { return issuer.requests.Load() > before+4 }, "fetches to fail")
	a.As(issuer.token(0, claims{"sub": "bob"})).Put(t, "queues/q", nil)

	issuer.listed.Store(1)
	issuer.down.Store(false)
	for _, stream := range streams {
		stream.Expect(t, "closing")
	}
	ann.Do(t, "PUT", "queues/q", nil).Problem(t, 401, core.Unauthenticated, "issuer")
	b.Do(t, "GET", ticket, nil).Problem(t, 401, core.Unauthenticated)
}
