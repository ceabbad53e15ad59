package cli

import (
	"context"
	"fmt"

	"mcp-guardian/internal/aggregate"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/protocol/mcp"
)

// describeShortenedNames returns a line for each tool and prompt that /mcp does not list as <server>__<name>.
func describeShortenedNames(ctx context.Context, serverID string, sendRequest pin.RequestFunc) (lines []string) {
	for _, kind := range []struct{ method, noun string }{{mcp.ListTools, "tool"}, {mcp.ListPrompts, "prompt"}} {
		err := pin.ForEachItem(ctx, sendRequest, kind.method, func(name string, _ []byte) error {
			if qualified := aggregate.QualifyName(serverID, name); qualified != serverID+"__"+name {
				lines = append(lines, fmt.Sprintf("on %s, the %s %q is %s", aggregate.RootPath, kind.noun, name, qualified))
			}
			return nil
		})
		if err != nil {
			lines = append(lines, fmt.Sprintf("its %s names were not checked: %v", kind.noun, err))
		}
	}
	return lines
}
