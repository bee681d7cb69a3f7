// Package httpapi is the gateway's HTTP API: its routes, event streams,
// problem documents and OpenAPI document.
//
// It is part of the gateway and not a library: its functions take internal
// types, and may change in any release.
package httpapi

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/live"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/pgstore"
)

// Config is what the routes work with.
type Config struct {
	Store   *pgstore.Store
	Broker  *broker.Broker
	Live    *live.Hub
	Plugins *chain.Registry
	Guard   *auth.Guard
	Log     *slog.Logger

	Telemetry *telemetry.Telemetry

	Access        Access
	ReadTimeout   time.Duration // for each piece of a body after the first, which is the server's to time
	WriteTimeout  time.Duration // for each piece of a response
	RequestMemory int64         // the bytes of request bodies held at once
	Responses     *memory.Budget
}

type api struct {
	Config
	mux    *http.ServeMux
	huma   huma.API
	budget budget
}

// New returns the handler of every route.
func New(config Config) http.Handler {
	a := newAPI(config)
	unclean := a.handler(&route{access: public}, func(c *call) error {
		return core.Errorf(core.NotFound, `there is no route %.300q, which has an empty part, "." or ".."; is a name missing?`, c.r.URL.Path)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The mux would redirect DELETE /v1/queues//push to the queue named push.
		if given := r.URL.EscapedPath(); path.Clean(given) != given {
			unclean(w, r)
		} else {
			a.mux.ServeHTTP(w, r)
		}
	})
}

func newAPI(config Config) *api {
	a := &api{Config: config, mux: http.NewServeMux(), budget: budget{limit: config.RequestMemory}}
	a.huma = a.newHuma()
	a.pathRoutes()
	a.sendRoutes()
	a.receiveRoutes()
	a.streamRoutes()
	a.ticketRoutes()
	a.settleRoutes()
	a.connectionRoutes()
	a.consumerRoutes()
	a.browseRoutes()
	a.overviewRoutes()
	a.selectorRoutes()
	a.repairRoutes()
	a.moveRoutes()
	a.exportRoutes()
	a.settingsRoutes()
	a.auditRoutes()
	a.scheduleRoutes()
	a.intakeRoutes()
	a.pushRoutes()
	a.pluginRoutes()
	a.healthRoutes()
	a.documentRoutes()
	a.consoleRoutes()
	a.serve("/", public, a.noRoute)
	return a
}

// noRoute gives the mux's 404 and 405 as problem documents.
func (a *api) noRoute(c *call) error {
	if isPreflight(c.r) {
		return a.preflight(c)
	}
	var allowed []string
	probe := *c.r
	for _, probe.Method = range []string{http.MethodGet, http.MethodHead, http.MethodPut, http.MethodPost, http.MethodDelete} {
		if _, pattern := a.mux.Handler(&probe); pattern != "/" {
			allowed = append(allowed, probe.Method)
		}
	}
	advice := misdirected(c.r)
	if allowed == nil {
		return core.Errorf(core.NotFound, "there is no route %.300q; %s", c.r.URL.Path, cmp.Or(advice, "/docs lists them all"))
	}
	allow := strings.Join(allowed, ", ")
	c.w.Header().Set("Allow", allow)
	return core.Errorf(core.MethodNotAllowed, "%.300q does not take %.20s; %s", c.r.URL.Path, c.r.Method, cmp.Or(advice, "it takes "+allow))
}

// misdirected gives the way out to a request that treats a topic as a source, or a subscription as a destination.
func misdirected(r *http.Request) string {
	parent, action := path.Split(strings.TrimPrefix(r.URL.Path, "/v1/"))
	target, err := core.ParsePath(strings.TrimSuffix(parent, "/"))
	if err != nil {
		return ""
	}
	sends := action == "send" || action == "request" || action == "intakes" || action == "schedules" || action == "messages" && r.Method == http.MethodPost
	reads := action == "messages" && r.Method == http.MethodGet ||
		slices.Contains([]string{"receive", "redrive", "purge", "replay", "move", "export", "stats", "push", "consumers"}, action)
	switch {
	case sends && target.Kind() == core.Subscription:
		return fmt.Sprintf("a subscription gets what is sent to its topic, so use /v1/%s/%s", target.Destination(), action)
	case reads && target.Kind() == core.Topic:
		return fmt.Sprintf("a topic's messages wait in its subscriptions, so use /v1/%s/subscriptions/NAME/%s", target, action)
	}
	return ""
}
