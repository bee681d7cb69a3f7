package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/postern/postern/internal/migrate"
)

type migrateCommand struct {
	DatabaseURL       string `required:"" placeholder:"URL" help:"The PostgreSQL to keep messages in."`
	DirectDatabaseURL string `placeholder:"URL" help:"The same database without a pooler."`
}

func (c *migrateCommand) Run(ctx context.Context) error {
	if err := migrate.Up(ctx, cmp.Or(c.DirectDatabaseURL, c.DatabaseURL)); err != nil {
		return err
	}
	_, err := fmt.Println("The schema is up to date.")
	return err
}
