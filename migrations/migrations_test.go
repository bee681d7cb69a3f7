package migrations

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestFilesAreNumberedWithoutGaps(t *testing.T) {
	// From the disk, so that a misnamed file is seen although it is not embedded.
	names, err := filepath.Glob("*.sql")
	if err != nil || len(names) == 0 {
		t.Fatalf("found no files: %v", err)
	}
	for i, name := range names {
		if want := fmt.Sprintf(`^%04d_[a-z0-9_]+\.up\.sql$`, i+1); !regexp.MustCompile(want).MatchString(name) {
			t.Errorf("%s does not match %s", name, want)
		}
	}
}

func TestEveryFileCommitsTogetherWithItsVersion(t *testing.T) {
	const last = "UPDATE postern_store.schema_migrations SET dirty = false;"
	breaksTransaction := regexp.MustCompile(`(?im)^\s*(BEGIN|COMMIT|ROLLBACK);|INDEX CONCURRENTLY`)
	names, err := fs.Glob(FS, "*")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		sql, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(strings.TrimSpace(string(sql)), last) {
			t.Errorf("%s must end with: %s", name, last)
		}
		if found := breaksTransaction.Find(sql); found != nil {
			t.Errorf("%s must run as one transaction, but has %q", name, found)
		}
	}
}
