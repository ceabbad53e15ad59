// Command mcp-guardian is a security gateway for the Model Context Protocol.
package main

import (
	"context"
	"os"

	"mcp-guardian/internal/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
