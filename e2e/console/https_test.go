package console_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"github.com/postern/postern/e2e/internal/browsertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOverHTTPSWithAnOIDCToken(t *testing.T) {
	t.Parallel()
	signer := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	provider := &oidctest.Server{Algorithms: []string{oidc.ES256}, PublicKeys: []oidctest.PublicKey{{PublicKey: signer.Public(), KeyID: "k", Algorithm: oidc.ES256}}}
	issuer := httptest.NewServer(provider)
	t.Cleanup(issuer.Close)
	provider.SetIssuer(issuer.URL)
	token := func(scopes string, life time.Duration) string {
		return oidctest.SignIDToken(signer, "k", oidc.ES256,
			fmt.Sprintf(`{"iss": %q, "aud": "postern", "sub": "ann", "exp": %d, "scope": %q}`, issuer.URL, time.Now().Add(life).Unix(), scopes))
	}

	lender := httptest.NewTLSServer(nil) // of a certificate, and a client that trusts it
	lender.Close()
	file := filepath.Join(t.TempDir(), "both.pem")
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey))})...)
	if err := os.WriteFile(file, both, 0o600); err != nil {
		t.Fatal(err)
	}
	g := newGateway(t, "--tls-cert", file, "--tls-key", file, "--oidc-issuer", issuer.URL, "--oidc-audience", "postern")
	g.process.URL, g.process.Client = "https://"+g.process.Addr, lender.Client()
	g.process.Restart()

	p := open(t, browsertest.Start(t), desktop, g.process.URL)
	p.signIn(token("admin", -time.Hour))
	p.sees(".sign-in [role=alert]", "expired")
	p.signIn(token("openid", time.Hour))
	p.sees("main", "You may not browse anything")
	p.press("Sign out")
	p.signIn("Bearer " + token("openid browse:topics/* manage:topics/* send:topics/* consume:topics/*", time.Hour))
	p.sees(".bar", "oidc:ann")
	p.offers(".heading button", "New topic")
	p.press("New topic")
	p.enter("Name", "t")
	p.press("Live tail")
	p.sees("main", "Listening", g.process.URL+"/v1/topics/t/messages")
	p.press("Send message")
	p.fill("Body", "secure")
	p.submit("Send")
	p.press("secure")
	p.sees(".detail", "Sender oidc:ann")
	p.Await(`performance.getEntriesByType("resource").some(r => r.name.endsWith("/send") && r.nextHopProtocol === "h2")`)
}
