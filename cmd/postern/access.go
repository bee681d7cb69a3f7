package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/postern/postern/internal/gateway"
)

// accessFlags say who may call a gateway, and how.
type accessFlags struct {
	OIDCIssuer     string   `group:"Access" name:"oidc-issuer" placeholder:"URL" help:"Take this issuer's tokens as well as keys."`
	OIDCAudience   string   `group:"Access" name:"oidc-audience" placeholder:"AUD" help:"The aud claim that tokens must have."`
	OIDCScopeClaim string   `group:"Access" name:"oidc-scope-claim" placeholder:"CLAIM" help:"The claim that holds a token's scopes, such as roles or realm_access.roles. The default is scope and scp."`
	NoAuth         bool     `group:"Access" help:"Until the first key is made, let other machines do everything too."`
	CORSOrigin     []origin `group:"Access" name:"cors-origin" placeholder:"ORIGIN" help:"A site whose pages may call, such as https://app.example.com. Repeat it for more."`

	TLSCert       string        `group:"Serving" placeholder:"FILE" help:"Serve HTTPS and HTTP/2 with this PEM certificate chain."`
	TLSKey        string        `group:"Serving" placeholder:"FILE" help:"The certificate's PEM private key."`
	ReadTimeout   time.Duration `group:"Serving" default:"10s" help:"How long a client may take over a request's head, and over each 64 KiB of its body."`
	RequestMemory byteSize      `group:"Serving" default:"256MiB" help:"The request bodies held at once. Past it, large requests wait and then get 503. Responses get as much again, and live topics half as much."`
}

func (f *accessFlags) apply(config *gateway.Config) error {
	switch {
	case (f.OIDCIssuer == "") != (f.OIDCAudience == ""):
		return errors.New("--oidc-issuer and --oidc-audience go together; give both")
	case f.OIDCScopeClaim != "" && f.OIDCIssuer == "":
		return errors.New("--oidc-scope-claim goes with --oidc-issuer; give both")
	case f.OIDCIssuer != "" && !strings.HasPrefix(f.OIDCIssuer, "https://") && !strings.HasPrefix(f.OIDCIssuer, "http://"):
		return errors.New("--oidc-issuer is a URL, such as https://id.example.com, and exactly the iss claim of the tokens")
	case f.OIDCIssuer != "" && f.NoAuth:
		return errors.New("--no-auth contradicts --oidc-issuer; give one of them")
	case (f.TLSCert == "") != (f.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together; give both")
	case f.ReadTimeout <= 0 || f.RequestMemory == 0:
		return errors.New("--read-timeout and --request-memory must be above 0")
	}
	config.Auth.Issuer, config.Auth.Audience, config.Access.NoAuth = f.OIDCIssuer, f.OIDCAudience, f.NoAuth
	config.Auth.ScopeClaim = f.OIDCScopeClaim
	config.ReadTimeout, config.RequestMemory = f.ReadTimeout, int64(f.RequestMemory)
	for _, origin := range f.CORSOrigin {
		config.Access.Origins = append(config.Access.Origins, string(origin))
	}
	if f.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(f.TLSCert, f.TLSKey)
		if err != nil {
			return fmt.Errorf("read --tls-cert and --tls-key, which take PEM files: %w", err)
		}
		config.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	return nil
}

func (f *accessFlags) scheme() string {
	if f.TLSCert != "" {
		return "https://"
	}
	return "http://"
}

// origin is a site, written as browsers write it in the Origin header.
type origin string

func (o *origin) UnmarshalText(text []byte) error {
	site := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(text))), "/")
	u, err := url.Parse(site)
	if err != nil || u.Host == "" || site != u.Scheme+"://"+u.Host || strings.ContainsFunc(site, func(r rune) bool { return r == '*' || r > '~' }) {
		return fmt.Errorf("%q is not an origin; name each site in ASCII, with no path or wildcard, like https://app.example.com", text)
	}
	if u.Scheme == "http" && u.Port() == "80" || u.Scheme == "https" && u.Port() == "443" {
		site = strings.TrimSuffix(site, ":"+u.Port())
	}
	*o = origin(site)
	return nil
}
