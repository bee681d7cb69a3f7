package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"

	"github.com/alecthomas/kong"

	"github.com/postern/postern/internal/core"
)

// notify writes a line to standard error, which keeps it out of a pipe.
func notify(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "postern:", printable(fmt.Sprintf(format, args...)))
}

// warningPrinter is a transport that prints the gateway's warnings, each once.
type warningPrinter struct{ printed sync.Map }

func (p *warningPrinter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	for _, quoted := range response.Header.Values(core.WarningHeader) {
		var text string
		if _, again := p.printed.LoadOrStore(quoted, true); !again && json.Unmarshal([]byte(quoted), &text) == nil {
			notify("warning: %s", text)
		}
	}
	return response, nil
}

// notifyOfVariables names the environment variables that choose what a command acts on, or how.
// One that was exported for another command is easily forgotten.
func notifyOfVariables(parsed *kong.Context) {
	for _, flag := range parsed.Flags() {
		given := slices.ContainsFunc(parsed.Path, func(p *kong.Path) bool { return p.Flag == flag })
		if given || flag.Name == "json" || (flag.Group != nil && flag.Group.Key == "Gateway") {
			continue
		}
		for _, name := range flag.Envs {
			if value := os.Getenv(name); value != "" {
				notify("using --%s=%q, from %s", flag.Name, value, name)
			}
		}
	}
}
