// Package e2e tests the built program against a real PostgreSQL, as its users run it.
package e2e

import (
	"testing"

	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
