package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

type deleteCommand struct {
	Path     pathArgument `arg:"" help:"The queue, topic or subscription."`
	IfUnused bool         `help:"Fail if it has a consumer, a lease or a push."`
	Yes      bool         `short:"y" env:"-" help:"On a terminal, do not ask before messages are destroyed."`
	client
}

func (c *deleteCommand) Run(ctx context.Context) error {
	if !c.Yes && isTerminal(os.Stdin) && isTerminal(os.Stderr) {
		if err := c.confirm(ctx); err != nil {
			return err
		}
	}
	query := url.Values{}
	if c.IfUnused {
		query.Set("if_unused", "true")
	}
	return c.delete(ctx, string(c.Path), query)
}

// confirm asks, unless it is known that no message would be destroyed.
func (c *deleteCommand) confirm(ctx context.Context) error {
	count, err := c.unfinished(ctx)
	doomed := countOfMessages(count)
	if postern.CodeOf(err) == api.CodeForbidden {
		doomed = "any messages that it has"
	} else if err != nil || count == 0 {
		return err
	}
	fmt.Fprintf(os.Stderr, "Delete %s and destroy %s? [y/N] ", c.Path, doomed)
	answer, _ := bufio.NewReader(interruptible(ctx)).ReadString('\n') // no answer is no
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was deleted")
	}
	return nil
}

func (c *deleteCommand) unfinished(ctx context.Context) (count int64, err error) {
	d, err := c.conn.Get(ctx, string(c.Path))
	if err != nil || !c.Path.isTopic() {
		return unfinishedIn(cmp.Or(d, &postern.Description{}).Counts), err
	}
	for item, err := range c.items(ctx, string(c.Path)+"/subscriptions", nil) {
		var subscription struct{ Counts api.Counts }
		if err = cmp.Or(err, json.Unmarshal(item, &subscription)); err != nil {
			return 0, err
		}
		count += unfinishedIn(subscription.Counts)
	}
	return count, nil
}

func unfinishedIn(n api.Counts) int64 { return n.Ready + n.Scheduled + n.Leased + n.Dead }

func (c *client) delete(ctx context.Context, path string, query url.Values) error {
	if err := c.conn.Call(ctx, http.MethodDelete, path, query, nil, nil); err != nil {
		return err
	}
	return c.report(map[string]string{"deleted": path}, "Deleted %s.", path)
}
