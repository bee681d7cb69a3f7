package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/core"
)

var (
	noPage  = []string{"default-src 'none'; sandbox"}
	noStore = []string{"no-store"}
)

// admit reads the URL, and lets a call through to its handler or says why not.
func (a *api) admit(c *call) error {
	rule := c.route.access
	listed := a.shareWithOrigin(c)
	if rule.public {
		return c.parseURL()
	}
	if c.r.Method == http.MethodGet {
		header := c.w.Header()
		header["Content-Security-Policy"], header["Cache-Control"] = noPage, noStore
	}
	if !listed && fromOtherSite(c.r) {
		return errOtherSite(c.r)
	}
	if err := cmp.Or(a.identify(c), c.parseURL()); err != nil {
		return err
	}
	return a.obey(c, rule)
}

func (a *api) identify(c *call) (err error) {
	var ticket string
	if c.route.access.ticket && c.r.URL.RawQuery != "" {
		ticket = c.r.URL.Query().Get(ticketParameter)
	}
	if ticket != "" {
		c.caller, err = a.Guard.Redeem(c.ctx(), ticket)
	} else {
		credential, refusal := credentialOf(c.r)
		if c.caller, err = a.Guard.Authenticate(c.ctx(), credential); core.CodeOf(err) == core.Unauthenticated {
			err = cmp.Or(refusal, err)
		}
	}
	if err == nil && c.caller.Anonymous() && !a.Access.NoAuth {
		return checkLocal(c.r)
	}
	return err
}

// credentialOf returns a request's key or token, or why the one that it has is passed over. A browser
// remembers a Basic password, and would add it to requests that other sites' pages make.
func credentialOf(r *http.Request) (credential string, refusal error) {
	if _, password, basic := r.BasicAuth(); basic {
		if r.Header["Origin"] != nil || r.Header["Sec-Fetch-Site"] != nil || r.Header["Referer"] != nil {
			return "", core.Errorf(core.Unauthenticated, "Basic authentication is not taken from a browser; send Authorization: Bearer KEY, or use a ticket")
		}
		if password == "" {
			return "", core.Errorf(core.Unauthenticated, "the Basic password is empty; give the key as the password, with any user name")
		}
		return strings.TrimSpace(password), nil
	}
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return "", nil
	}
	return strings.TrimSpace(credential), nil
}

// whileAdmitted runs a call that waits, and cuts it short when its caller's
// credential is revoked or expires.
func (a *api) whileAdmitted(c *call, wait func(context.Context) error) error {
	ctx, stop := a.Guard.Watch(c.ctx(), &c.caller)
	defer stop()
	err := wait(ctx)
	if cause := context.Cause(ctx); err != nil && core.CodeOf(cause) == core.Unauthenticated {
		return cause
	}
	return err
}

const bearerScheme = "bearer"

var securitySchemes = map[string]*huma.SecurityScheme{bearerScheme: {
	Type: "http", Scheme: "bearer",
	Description: "A key from postern key create, or a token of the gateway's OIDC issuer. A gateway whose database has never had a key needs none. " +
		"Except from a browser, it may also be the password of Basic authentication.",
}}

func (r *rule) security() []map[string][]string {
	if r.public {
		return []map[string][]string{}
	}
	return []map[string][]string{{bearerScheme: {}}}
}
