package httpapi

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/core"
)

// Access says where calls may come from.
type Access struct {
	// NoAuth lets an open gateway serve other machines too.
	NoAuth bool
	// Origins are the other sites whose pages may call, as browsers write them.
	Origins []string
}

// shareWithOrigin lets a page on a listed origin read the response, and reports whether that is the caller.
func (a *api) shareWithOrigin(c *call) bool {
	if len(a.Access.Origins) == 0 {
		return false
	}
	header, origin := c.w.Header(), c.r.Header.Get("Origin")
	header.Set("Vary", "Origin")
	if !slices.Contains(a.Access.Origins, origin) {
		return false
	}
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", "Location, Retry-After, WWW-Authenticate, "+core.WarningHeader)
	return true
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
}

// preflight allows whatever headers a listed origin asks for, since tracing and
// polyfills add their own.
func (a *api) preflight(c *call) error {
	if !a.shareWithOrigin(c) {
		return errOtherSite(c.r)
	}
	header := c.w.Header()
	header.Set("Access-Control-Allow-Methods", "GET, HEAD, PUT, POST, DELETE")
	header["Access-Control-Allow-Headers"] = c.r.Header["Access-Control-Request-Headers"]
	header.Set("Access-Control-Max-Age", "7200")
	c.begin(http.StatusNoContent)
	return nil
}

// fromOtherSite reports whether a browser made the request for a page that is not
// the gateway's. Such a request is refused whatever its method: withholding the
// response, as CORS does, would not undo what a GET has consumed.
func fromOtherSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	_, host, _ := strings.Cut(origin, "://")
	return origin != "" && !strings.EqualFold(host, r.Host)
}

func errOtherSite(r *http.Request) error {
	if origin := r.Header.Get("Origin"); origin != "" {
		return core.Errorf(core.Forbidden, "pages on %.200q may not call this gateway; list that origin with --cors-origin", origin)
	}
	return core.Errorf(core.Forbidden, "a link or tag on another site may not call this gateway; use fetch or EventSource, and list the site with --cors-origin")
}

// checkLocal refuses a request that reached a loopback address from elsewhere:
// through a proxy, or from a page whose own name was pointed at this machine.
func checkLocal(r *http.Request) error {
	const wayOut = "this gateway has no keys, so it serves only its own machine; run postern key create, or start it with --no-auth"
	if r.Header["Forwarded"] != nil || r.Header["X-Forwarded-For"] != nil {
		return core.Errorf(core.Forbidden, "the request came through a proxy, and "+wayOut)
	}
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return nil
	}
	if address, err := netip.ParseAddr(host); err == nil && address.IsLoopback() {
		return nil
	}
	return core.Errorf(core.Forbidden, "the request is for the host %.200q, and "+wayOut, r.Host)
}
