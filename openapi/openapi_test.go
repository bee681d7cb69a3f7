package openapi_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/postern/postern/httpapi"
)

func TestCommittedDocumentMatchesTheRoutes(t *testing.T) {
	t.Parallel()
	want, err := httpapi.Spec()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("openapi.json")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Error("openapi.json is out of date; run scripts/generate")
	}
}
