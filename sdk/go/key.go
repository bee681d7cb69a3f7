package postern

import (
	"context"
	"strings"
	"sync/atomic"
	"time"
)

// keyCache holds the connection's key, and calls Config.KeyFunc when it has none.
type keyCache struct {
	fetch    func(context.Context) (string, error) // nil for a fixed key
	fetching lock
	// key is a pointer so that a refusal can be told from that of an earlier key with the same text.
	key atomic.Pointer[string]
}

func newKeyCache(config Config) *keyCache {
	c := &keyCache{fetch: config.KeyFunc, fetching: newLock()}
	if c.fetch == nil {
		c.key.Store(new(strings.TrimSpace(config.Key)))
	}
	return c
}

func (c *keyCache) get(ctx context.Context, timeout time.Duration) (*string, error) {
	if key := c.key.Load(); key != nil {
		return key, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := c.fetching.lock(ctx); err != nil {
		return nil, err
	}
	defer c.fetching.unlock()
	if key := c.key.Load(); key != nil {
		return key, nil
	}
	text, err := c.fetch(ctx)
	if err != nil {
		return nil, err
	}
	key := new(strings.TrimSpace(text))
	c.key.Store(key)
	return key, nil
}

// forget drops a key that was refused, and reports whether another can be had.
func (c *keyCache) forget(key *string) bool {
	if c.fetch != nil {
		c.key.CompareAndSwap(key, nil)
	}
	return c.fetch != nil
}
