//go:build unix

package localpg

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

// downloadOf returns finders that know only a download, whose programs are in dir/bin, and that count its leases.
func downloadOf(dir string, leases *int) func(string, owner) finder {
	return func(_ string, o owner) finder {
		return finder{owner: o, downloader: embedded.ProviderFunc(func(context.Context, embedded.BinaryRequest) (*embedded.Installation, error) {
			*leases++
			return &embedded.Installation{Dir: dir, Release: func() error { *leases--; return nil }}, nil
		})}
	}
}

func TestADownloadIsLeasedWhileItsServerRuns(t *testing.T) {
	t.Parallel()
	config, leases := quick(t.TempDir()), 0
	installed := start(t, config)
	must(t, installed.Stop())
	download := downloadOf(filepath.Dir(installed.BinDir()), &leases)

	s, err := startWith(t.Context(), config, download)
	must(t, err)
	running := leases
	must(t, s.Stop())
	config.Settings["no_such_setting"] = "on"
	if _, err := startWith(t.Context(), config, download); err == nil || running != 1 || leases != 0 {
		t.Errorf("%d leases while it ran, and %d after that and after a start that came to %v", running, leases, err)
	}
}

func TestADownloadThatWillNotDoSaysWhy(t *testing.T) {
	const complaint = "error while loading shared libraries: libxml2.so.2"
	for script, want := range map[string]string{
		"echo '" + complaint + "' >&2; exit 127": complaint,
		"echo 'postgres (PostgreSQL) 14.1'":      "is PostgreSQL 14, not",
	} {
		dir, leases := t.TempDir(), 0
		must(t, os.Mkdir(filepath.Join(dir, "bin"), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, "bin", "postgres"), []byte("#!/bin/sh\n"+script), 0o755))
		_, err := downloadOf(dir, &leases)("", owner{os.Geteuid(), os.Getegid()}).find(t.Context(), 0)
		if wantError(t, err, want); leases != 0 {
			t.Errorf("%d leases are left", leases)
		}
	}
}
