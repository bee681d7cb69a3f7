package postern

import (
	"context"
	"iter"
	"net/http"

	"github.com/postern/postern/sdk/go/api"
)

// BrowseOptions narrows a Browse.
type BrowseOptions struct {
	// State is api.StateReady by default.
	State    api.UnfinishedState
	Selector string
	// Typed makes Received.Property return numbers with their JMS types.
	Typed bool
}

// Browse yields a source's messages without consuming them. An error ends it.
func (c *Connection) Browse(ctx context.Context, source string, options BrowseOptions) iter.Seq2[*Received, error] {
	return func(yield func(*Received, error) bool) {
		query := typedQuery(options.Typed)
		if options.State != "" {
			query.Set("state", string(options.State))
		}
		if options.Selector != "" {
			query.Set("selector", options.Selector)
		}
		for {
			var page api.MessagePage
			if err := c.Call(ctx, http.MethodGet, source+"/messages", query, nil, &page); err != nil {
				yield(nil, err)
				return
			}
			for _, m := range received(page.Items) {
				if !yield(m, nil) {
					return
				}
			}
			if page.Next == nil {
				return
			}
			query.Set("after", *page.Next)
		}
	}
}
