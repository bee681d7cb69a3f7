package postern

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// heartbeat is how often a gateway writes to an idle stream.
const heartbeat = 15 * time.Second

// SubscribeOptions shapes a live subscription.
type SubscribeOptions struct {
	Selector string
	Plugins  []api.PluginRef
	// Typed makes Received.Property return numbers with their JMS types.
	Typed bool
	// Ready is called once, when whatever is sent from then on is sure to arrive.
	Ready func()
}

// Subscribe yields a topic's messages from now until ctx ends, with no acks and
// nothing stored. Once ready it outlasts any outage, and resumes on any gateway
// with nothing missed or repeated, or else yields ErrGap. Any other error ends it.
func (c *Connection) Subscribe(ctx context.Context, topic string, options SubscribeOptions) iter.Seq2[*Received, error] {
	return func(yield func(*Received, error) bool) {
		if !strings.HasPrefix(topic, "topics/") || strings.Count(topic, "/") != 1 {
			yield(nil, invalid("%q is not a topic; write topics/NAME, or use Listen for a queue or a subscription", topic))
			return
		}
		query := typedQuery(options.Typed)
		if options.Selector != "" {
			query.Set("selector", options.Selector)
		}
		for _, plugin := range options.Plugins {
			query.Add("plugin", plugin.Name+":"+string(plugin.Config))
		}
		for ready := false; ctx.Err() == nil; sleep(ctx, 250*time.Millisecond) {
			for e, err := range c.events(ctx, topic+"/stream", query) {
				if err != nil && ready && ctx.Err() == nil {
					err = c.outlast(ctx, topic, err)
				}
				if ctx.Err() != nil {
					return
				}
				if err != nil {
					yield(nil, err)
					return
				}
				if e.id != "" {
					query.Set("last_event_id", e.id)
				}
				switch {
				case e.name == "ready" && !ready:
					if ready = true; options.Ready != nil {
						options.Ready()
					}
				case e.name == "gap":
					if !yield(nil, ErrGap) {
						return
					}
				case e.name == "problem":
					c.log.Warn("postern: a stream reported a problem", "path", topic, "problem", string(e.data))
				case e.name == "" && e.data != nil:
					m := new(Received)
					if err := json.Unmarshal(e.data, m); err != nil {
						yield(nil, err)
						return
					}
					if !yield(m, nil) {
						return
					}
				}
			}
		}
	}
}

type event struct {
	name, id string
	data     []byte
}

// events yields one stream's events, and ends quietly when the stream breaks.
func (c *Connection) events(ctx context.Context, path string, query url.Values) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		streaming, cancel := context.WithCancel(ctx)
		defer cancel()
		var response *http.Response
		request, err := newRequest(streaming, http.MethodGet, path, query, nil)
		if err == nil {
			response, err = c.gateways.Do(request)
		}
		if err != nil {
			yield(event{}, err)
			return
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			yield(event{}, problemIn(response))
			return
		}
		current := c.gateways.current.Load()
		var e event
		for lines := bufio.NewReader(response.Body); ; {
			silence := time.AfterFunc(heartbeat+c.gateways.timeout, cancel)
			line, err := lines.ReadBytes('\n') // unlike a Scanner, it takes a line of any length
			silence.Stop()
			if err != nil {
				if ctx.Err() == nil {
					c.gateways.current.CompareAndSwap(current, current+1)
				}
				return
			}
			line = bytes.TrimRight(line, "\r\n")
			switch field, value, _ := bytes.Cut(line, []byte(": ")); {
			case len(line) == 0:
				if !yield(e, nil) {
					return
				}
				e = event{}
			case string(field) == "event":
				e.name = string(value)
			case string(field) == "id":
				e.id = string(value)
			case string(field) == "data":
				e.data = value
			}
		}
	}
}
