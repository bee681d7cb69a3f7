package e2e

import (
	"os"
	"testing"
)

// The page ends by checking the invoices itself.
func TestOutboxExample(t *testing.T) {
	t.Parallel()
	markdown, err := os.ReadFile("../examples/outbox/README.md")
	if err != nil {
		t.Fatal(err)
	}
	if err := runDocsPage(t, string(markdown)); err != nil {
		t.Error(err)
	}
}
