//go:build unix

package localpg

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/child"
)

const draftPrefix = "postern-initdb-"

// queueSettings go in postgresql.conf, where the user or ALTER SYSTEM can change them.
var queueSettings = []string{
	"shared_buffers = 256MB",
	"max_wal_size = 4GB",
	"autovacuum_naptime = 10s",
	"jit = off",
	"log_checkpoints = off",
}

// create makes the cluster under another name and renames it when it is whole,
// so that an interrupted first start leaves nothing that looks like data.
func (d *dataDir) create(ctx context.Context, binDir string, durable bool) error {
	entries, _ := os.ReadDir(d.path)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), draftPrefix) {
			_ = os.RemoveAll(filepath.Join(d.path, entry.Name()))
		}
	}
	draft, err := os.MkdirTemp(d.path, draftPrefix)
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }()

	if err := d.initdb(ctx, binDir, draft, durable); err != nil {
		return fmt.Errorf("create the private PostgreSQL: %w", err)
	}
	conf, err := os.OpenFile(filepath.Join(draft, "postgresql.conf"), os.O_WRONLY|os.O_APPEND|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	_, err = conf.WriteString(strings.Join(queueSettings, "\n") + "\n")
	if err := errors.Join(err, conf.Sync(), conf.Close()); err != nil {
		return err
	}
	// Unlike os.Rename, this replaces an empty directory.
	if err := syscall.Rename(draft, d.cluster()); err != nil {
		return fmt.Errorf("create %s: %w", d.cluster(), err)
	}
	parent, err := os.Open(d.path)
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func (d *dataDir) initdb(ctx context.Context, binDir, path string, durable bool) error {
	if err := d.owner.adopt(path); err != nil {
		return err
	}
	cluster, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = cluster.Close() }()

	// The C locale sorts the same after every upgrade of the operating system.
	args := []string{"--username=" + superuser, "--auth=trust", "--encoding=UTF8", "--locale=C"}
	if !durable {
		args = append(args, "--no-sync")
	}
	cmd, err := d.owner.clusterCommand(filepath.Join(binDir, "initdb"), cluster, args...)
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	p, err := child.Start(cmd, syscall.SIGINT)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		_ = p.Stop(syscall.SIGINT)
		return ctx.Err()
	case <-p.Done():
	}
	if err := p.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}
