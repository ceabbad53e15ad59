// Package test holds the end-to-end tests of the built binary.
package test

import (
	"os"
	"testing"

	"mcp-guardian/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
