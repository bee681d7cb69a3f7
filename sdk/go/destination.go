package postern

import (
	"context"
	"errors"
	"net/http"
	"regexp"

	"github.com/postern/postern/sdk/go/api"
)

// Description is the settings and counts of a queue, a topic or a subscription.
// The fields that its kind lacks are zero.
type Description struct {
	api.Queue
	// These are a subscription's.
	Selector   string `json:"selector"`
	Alias      string `json:"alias"`
	AutoDelete bool   `json:"auto_delete"`
}

// Put creates the queue, topic or subscription at path, or changes the settings
// that are given. Those are nil, or an api.QueueSettings, an api.TopicSettings,
// an api.SubscriptionSettings or a map.
func (c *Connection) Put(ctx context.Context, path string, settings any) (*Description, error) {
	return c.describe(ctx, http.MethodPut, path, settings)
}

// Get describes the queue, topic or subscription at path.
func (c *Connection) Get(ctx context.Context, path string) (*Description, error) {
	return c.describe(ctx, http.MethodGet, path, nil)
}

// Delete removes the queue, topic or subscription at path, with its messages.
func (c *Connection) Delete(ctx context.Context, path string) error {
	if err := checkPath(path); err != nil {
		return err
	}
	err := c.Call(ctx, http.MethodDelete, path, nil, nil, nil)
	if e, ok := errors.AsType[*Error](err); ok && e.Code == api.CodeNotFound && e.afterUnknown {
		return nil // the try whose response was lost has deleted it
	}
	return err
}

func (c *Connection) describe(ctx context.Context, method, path string, settings any) (*Description, error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	d := new(Description)
	if err := c.Call(ctx, method, path, nil, settings, d); err != nil {
		return nil, err
	}
	return d, nil
}

var pathShape = regexp.MustCompile(`^(queues/[^/]+|topics/[^/]+(/subscriptions/[^/]+)?)$`)

func checkPath(path string) error {
	if !pathShape.MatchString(path) {
		return invalid("%q is not a path; write queues/NAME, topics/NAME or topics/NAME/subscriptions/NAME", path)
	}
	return nil
}
