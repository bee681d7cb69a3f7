// Package cli tests the postern command as people type it.
package cli

import (
	"testing"

	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
