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
		c.caller, err = a.Guard.Authenticate(c.ctx(), bearer(c.r))
	}
	if err == nil && c.caller.Anonymous() && !a.Access.NoAuth {
		return checkLocal(c.r)
	}
	return err
}

func bearer(r *http.Request) string {
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(credential)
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
	Description: "A key from postern key create, or a token of the gateway's OIDC issuer. A gateway whose database has never had a key needs none.",
}}

func (r *rule) security() []map[string][]string {
	if r.public {
		return []map[string][]string{}
	}
	return []map[string][]string{{bearerScheme: {}}}
}
