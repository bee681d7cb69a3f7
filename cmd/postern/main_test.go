package main_test

import (
	"testing"

	"github.com/postern/postern/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
