package upstream

import (
	"crypto/rand"
	"encoding/json"
	"strings"

	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// maxHandshakeBytes bounds the initialize params inside a session id.
const maxHandshakeBytes = 1024

// newSessionID returns a random session id that contains the protocol version, capabilities and client info of the
// initialize params. Above maxHandshakeBytes it keeps only the version.
func newSessionID(params rawjson.Value) string {
	type client struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	}
	stored := struct {
		Version      string          `json:"protocolVersion"`
		Capabilities json.RawMessage `json:"capabilities"`
		Client       client          `json:"clientInfo"`
	}{
		params.Get("protocolVersion").Str(), params.Get("capabilities").Raw(),
		client{params.Get("clientInfo", "name").Str(), params.Get("clientInfo", "version").Str()},
	}
	encoded, err := json.Marshal(stored)
	if err != nil || len(encoded) > maxHandshakeBytes {
		stored.Version = stored.Version[:min(len(stored.Version), len(mcp.LastRevisionWithSessions))]
		stored.Capabilities, stored.Client = []byte("{}"), client{"unknown", "0"}
		encoded, _ = json.Marshal(stored) // cannot fail without the raw capabilities
	}
	return rand.Text() + " " + string(encoded)
}

// extractHandshake returns the initialize params in a session id, or nil if newSessionID did not create that id.
func extractHandshake(session string) []byte {
	if _, stored, _ := strings.Cut(session, " "); strings.HasPrefix(stored, "{") {
		return []byte(stored)
	}
	return nil
}
