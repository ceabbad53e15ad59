//go:build real

// Package real_test tests the built binary with other people's clients and servers. "make test-real" runs it.
package real_test

import (
	"os"
	"testing"

	"mcp-guardian/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
