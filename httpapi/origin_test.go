package httpapi_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

const listedOrigin = "https://app.example"

func listOrigin(c *gateway.Config) { c.Access.Origins = []string{listedOrigin} }

func TestWhereRequestsMayComeFrom(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	open := apitest.Start(t, database, listOrigin)
	noAuth := apitest.Start(t, database, listOrigin, func(c *gateway.Config) { c.Access.NoAuth = true })
	keyed := startLocked(t, listOrigin).admin

	const everyone, notOpen, nobody = "200 200 200", "403 200 200", "403 403 403"
	for headers, want := range map[string]string{
		"Host=localhost:7470":                              everyone,
		"Host=[::1]:7470":                                  everyone,
		"Host=localhost:1 Origin=http://localhost:1":       everyone,
		"Sec-Fetch-Site=none":                              everyone,
		"Sec-Fetch-Site=cross-site Origin=" + listedOrigin: everyone,

		"Host=rebound.example Origin=http://rebound.example Sec-Fetch-Site=same-origin": notOpen,
		"Host=localhost.example":    notOpen,
		"X-Forwarded-For=192.0.2.1": notOpen,
		"Forwarded=for=192.0.2.1":   notOpen,

		"Origin=https://other.example":              nobody,
		"Origin=" + listedOrigin + ".other.example": nobody,
		"Origin=null": nobody,
		"Host=localhost:1 Origin=http://localhost:2": nobody,
		"Sec-Fetch-Site=cross-site":                  nobody,
		"Sec-Fetch-Site=same-site":                   nobody,
	} {
		var got []string
		for _, c := range []*apitest.Client{open.Client, noAuth.Client, keyed} {
			request := must(http.NewRequestWithContext(t.Context(), "GET", c.URL+"/v1/queues", nil))
			request.Header = c.Header.Clone()
			for header := range strings.FieldsSeq(headers) {
				if name, value, _ := strings.Cut(header, "="); name == "Host" {
					request.Host = value
				} else {
					request.Header.Set(name, value)
				}
			}
			response, err := c.HTTP.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			_ = response.Body.Close()
			got = append(got, response.Status[:3])
		}
		equal(t, headers, strings.Join(got, " "), want)
	}

	key := apitest.CreateKey(t, database, "first", "admin")
	noAuth.As(key).Get(t, "queues")
	noAuth.Do(t, "GET", "queues", nil).Problem(t, 401, core.Unauthenticated)
}

func TestListedOriginsPassPreflightAndReadProblems(t *testing.T) {
	t.Parallel()
	g := startLocked(t, listOrigin)
	const asked = "authorization,cache-control,last-event-id,postern-properties"
	preflight := func(origin string) *apitest.Response {
		return g.Do(t, "OPTIONS", "queues/q/stream", nil, "Origin", origin, "Access-Control-Request-Method", "GET", "Access-Control-Request-Headers", asked)
	}
	header := preflight(listedOrigin).Want(t, 204).Header
	equal(t, "origin", header.Get("Access-Control-Allow-Origin"), listedOrigin)
	equal(t, "headers", header.Get("Access-Control-Allow-Headers"), asked)
	header = preflight("https://other.example").Want(t, 403).Header
	equal(t, "origin", header.Get("Access-Control-Allow-Origin"), "")
	equal(t, "vary", header.Get("Vary"), "Origin")
	header = g.Do(t, "GET", "queues/q", nil, "Origin", listedOrigin).Want(t, 401).Header
	equal(t, "origin", header.Get("Access-Control-Allow-Origin"), listedOrigin)
}
