package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/localpg"
	"github.com/postern/postern/internal/migrate"
	"github.com/postern/postern/pgstore"
)

// keyCommand works on the database and not through a gateway, so no key can make another.
type keyCommand struct {
	DatabaseURL       string `placeholder:"URL" help:"The gateways' PostgreSQL. Without it, the private one in --data-dir."`
	DirectDatabaseURL string `placeholder:"URL" help:"The same database without a pooler, for migrations."`
	DataDir           string `default:"${dataDir}" help:"Where the private PostgreSQL keeps its data."`

	Create keyCreateCommand `cmd:"" help:"Make a key and print it, once. From the first key on, every call needs one."`
	Ls     keyListCommand   `cmd:"" help:"List keys."`
	Revoke keyRevokeCommand `cmd:"" help:"End a key, with its streams and tickets."`
}

func (k *keyCommand) with(ctx context.Context, do func(*pgstore.KeyTable) error) (err error) {
	url := cmp.Or(k.DirectDatabaseURL, k.DatabaseURL)
	if url == "" {
		var release func() error
		if url, release, err = localpg.Open(ctx, k.DataDir); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, release()) }()
	}
	if err := migrate.Up(ctx, url); err != nil {
		return err
	}
	keys, err := pgstore.OpenKeyTable(ctx, url)
	if err != nil {
		return err
	}
	defer keys.Close()
	return do(keys)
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
	return k.with(ctx, func(keys *pgstore.KeyTable) error {
		err := keys.Create(ctx, key, c.ExpiresIn)
		if err == nil {
			_, err = fmt.Println(text)
		}
		return err
	})
}

type keyListCommand struct{}

func (keyListCommand) Run(ctx context.Context, k *keyCommand) error {
	return k.with(ctx, func(keys *pgstore.KeyTable) error {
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
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "NAME\tID\tCREATED\tEXPIRES\tREVOKED\tSCOPES")
		for _, key := range all {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n",
				key.Name, key.ID, when(key.CreatedAt), when(key.ExpiresAt), when(key.RevokedAt), strings.Join(key.Scopes, " "))
		}
		return table.Flush()
	})
}

type keyRevokeCommand struct {
	Name string `arg:"" help:"The key's name."`
}

func (c *keyRevokeCommand) Run(ctx context.Context, k *keyCommand) error {
	return k.with(ctx, func(keys *pgstore.KeyTable) error { return keys.Revoke(ctx, c.Name) })
}
