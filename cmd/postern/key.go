package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/pgstore"
)

// keyCommand works on the database and not through a gateway, so no key can make another.
type keyCommand struct {
	database

	Create keyCreateCommand `cmd:"" help:"Make a key and print it, once. From the first key on, every call needs one."`
	Ls     keyListCommand   `cmd:"" help:"List keys."`
	Revoke keyRevokeCommand `cmd:"" help:"End a key, with its streams and tickets, and list the pushes, intakes and schedules that it set up."`
}

func (k *keyCommand) withExisting(ctx context.Context, do func(*pgstore.KeyTable) error) error {
	if err := k.checkPresent(); err != nil {
		return err
	}
	return k.with(ctx, do)
}

func (k *keyCommand) with(ctx context.Context, do func(*pgstore.KeyTable) error) error {
	return k.migrated(ctx, func(url string) error {
		keys, err := pgstore.OpenKeyTable(ctx, url)
		if err != nil {
			return err
		}
		defer keys.Close()
		return do(keys)
	})
}

type keyCreateCommand struct {
	Name      string        `arg:"" help:"The caller's name, which its messages carry as sender."`
	Scope     []string      `required:"" help:"send:PATH, consume:PATH, browse:PATH, manage:PATH, metrics or admin. PATH may end in *. Repeat it for more."`
	ExpiresIn time.Duration `placeholder:"DURATION" help:"How long the key lasts, such as 720h. The default is for ever."`
}

func (c *keyCreateCommand) Run(ctx context.Context, k *keyCommand) error {
	if c.ExpiresIn < 0 || len(c.Scope) == 0 {
		return errors.New("a key needs a --scope, and --expires-in cannot be negative")
	}
	text, key, err := auth.NewKey(c.Name, c.Scope)
	if err != nil {
		return err
	}
	first := k.absent()
	return k.with(ctx, func(keys *pgstore.KeyTable) error {
		if err := keys.Create(ctx, key, c.ExpiresIn); err != nil {
			return err
		}
		if first {
			fmt.Fprintf(os.Stderr, "postern: warning: this made a new private PostgreSQL in %s, and the key holds only there; "+
				"for a gateway that is already running, give its --database-url or --data-dir\n", k.DataDir)
		}
		_, err := fmt.Println(text)
		return err
	})
}

type keyListCommand struct {
	JSON bool `help:"Print one JSON object a line."`
}

// listedKey leaves out the hash.
type listedKey struct {
	Name      string    `json:"name"`
	ID        string    `json:"id"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
	Scopes    []string  `json:"scopes"`

	LastUsedAt time.Time `json:"last_used_at,omitzero"`
}

func (c *keyListCommand) Run(ctx context.Context, k *keyCommand) error {
	return k.withExisting(ctx, func(keys *pgstore.KeyTable) error {
		all, err := keys.List(ctx)
		if err != nil {
			return err
		}
		when := func(t time.Time) string {
			if t.IsZero() {
				return "-"
			}
			return t.UTC().Format(time.RFC3339)
		}
		t := (&client{JSON: c.JSON}).table("NAME", "ID", "CREATED", "EXPIRES", "REVOKED", "SCOPES", "LAST USED")
		for _, key := range all {
			listed := listedKey{key.Name, key.ID, key.CreatedAt.UTC(), key.ExpiresAt.UTC(), key.RevokedAt.UTC(), key.Scopes, key.LastUsedAt.UTC()}
			err := t.row(listed, key.Name, key.ID, when(key.CreatedAt), when(key.ExpiresAt), when(key.RevokedAt), strings.Join(key.Scopes, " "), when(key.LastUsedAt))
			if err != nil {
				return err
			}
		}
		return t.flush()
	})
}

type keyRevokeCommand struct {
	Name string `arg:"" help:"The key's name."`
}

func (c *keyRevokeCommand) Run(ctx context.Context, k *keyCommand) error {
	return k.withExisting(ctx, func(keys *pgstore.KeyTable) error {
		if err := keys.Revoke(ctx, c.Name); err != nil {
			return err
		}
		paths, err := keys.SetBy(ctx, c.Name)
		if err != nil {
			return fmt.Errorf("the key is revoked, but what it set up could not be listed: %w", err)
		}
		if len(paths) > 0 {
			_, err = fmt.Printf("This key set up the following, which go on working. Delete those that should stop.\n%s\n", strings.Join(paths, "\n"))
		}
		return err
	})
}
