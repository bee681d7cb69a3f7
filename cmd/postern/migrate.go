package main

import (
	"context"
	"fmt"
)

type migrateCommand struct{ database }

func (c *migrateCommand) Run(ctx context.Context) error {
	if err := c.checkPresent(); err != nil {
		return err
	}
	return c.migrated(ctx, func(string) error {
		_, err := fmt.Println("The schema is up to date.")
		return err
	})
}
