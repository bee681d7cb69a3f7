package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/localpg"
	"github.com/postern/postern/internal/migrate"
)

// database is the flags of every subcommand that works on the gateways' database.
type database struct {
	DatabaseURL       string `placeholder:"URL" help:"The gateways' PostgreSQL. Without it, the private one in --data-dir."`
	DirectDatabaseURL string `placeholder:"URL" help:"The same database without a pooler, for migrations."`
	DataDir           string `default:"${dataDir}" help:"Where the private PostgreSQL keeps its data."`
}

// absent reports whether migrated would make a private database, which no gateway can be using.
func (d *database) absent() bool {
	return d.DatabaseURL == "" && d.DirectDatabaseURL == "" && localpg.Absent(d.DataDir)
}

func (d *database) checkPresent() error {
	if d.absent() {
		return fmt.Errorf("there is no private PostgreSQL in %s; give the gateways' --database-url or --data-dir", d.DataDir)
	}
	return nil
}

// migrated brings the schema up to date and calls do. A private database that it starts runs until do returns.
func (d *database) migrated(ctx context.Context, do func(url string) error) (err error) {
	url := cmp.Or(d.DirectDatabaseURL, d.DatabaseURL)
	if url == "" {
		var release func() error
		if url, release, err = localpg.Open(ctx, d.DataDir); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, release()) }()
	}
	if err := migrate.Up(ctx, url); err != nil {
		return err
	}
	return do(url)
}
