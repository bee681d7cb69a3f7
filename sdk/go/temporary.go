package postern

import "context"

// TemporaryQueue creates a queue with a generated name, and returns its path. After
// Open it ends with the connection, which alone may consume from it. Without
// Open it ends once it has been idle for a minute.
func (c *Connection) TemporaryQueue(ctx context.Context) (string, error) {
	return c.createTemporary(ctx, "queues")
}

// TemporaryTopic is like TemporaryQueue.
func (c *Connection) TemporaryTopic(ctx context.Context) (string, error) {
	return c.createTemporary(ctx, "topics")
}

func (c *Connection) createTemporary(ctx context.Context, kind string) (string, error) {
	var created struct{ Path string }
	err := c.keeper.Load().with(ctx, func(l *link) error {
		settings := map[string]string{}
		if l != nil {
			settings["connection"] = l.id
		}
		// A retry may leave a spare one, which nobody knows of and which ends by itself.
		return c.post(withTimeoutPerTry(ctx, c.gateways.timeout), kind, settings, &created)
	})
	return created.Path, err
}
