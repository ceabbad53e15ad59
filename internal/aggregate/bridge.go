package aggregate

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// Methods and keys that only this package uses.
const (
	resourceUpdated    = "notifications/resources/updated"
	toolsChanged       = "notifications/tools/list_changed"
	promptsChanged     = "notifications/prompts/list_changed"
	resourcesChanged   = "notifications/resources/list_changed"
	listenAcknowledged = "notifications/subscriptions/acknowledged"
	createElicitation  = "elicitation/create"

	metaLogLevel    = "io.modelcontextprotocol/logLevel"
	metaServerInfo  = "io.modelcontextprotocol/serverInfo"
	metaUnavailable = "mcp-guardian/unavailable"

	extensionApps   = "io.modelcontextprotocol/ui"
	extensionSkills = "io.modelcontextprotocol/skills"
	extensionTasks  = "io.modelcontextprotocol/tasks"
)

// supportedVersions lists the revisions of Streamable HTTP, the newest first.
var supportedVersions = []string{
	mcp.FirstRevisionWithoutSessions, mcp.LastRevisionWithSessions, mcp.FirstRevisionWithoutBatches, "2025-03-26",
}

// maxCapabilitiesSize bounds the client capabilities inside a session id.
const maxCapabilitiesSize = 512

// An objectBuilder is a JSON object without its closing brace. The zero value is empty.
type objectBuilder []byte

func (o *objectBuilder) addMember(key string, value []byte) {
	separator := byte(',')
	if len(*o) == 0 {
		separator = '{'
	}
	*o = append(append(rawjson.AppendQuoted(append(*o, separator), key), ':'), value...)
}

func (o *objectBuilder) closeObject() []byte {
	if len(*o) == 0 {
		return []byte("{}")
	}
	return append(*o, '}')
}

// newClientProfile returns the profile with the capabilities that an endpoint can route.
// Above maxCapabilitiesSize it keeps only the names of the three standard ones.
func newClientProfile(version string, capabilities, clientInfo rawjson.Value) clientProfile {
	var full, reduced, extensions objectBuilder
	for _, name := range [...]string{"elicitation", "roots", "sampling"} {
		if value := capabilities.Get(name); value.Kind() == rawjson.Object {
			full.addMember(name, value.Raw())
			reduced.addMember(name, []byte("{}"))
		}
	}
	for _, name := range [...]string{extensionApps, extensionSkills, extensionTasks} {
		if value := capabilities.Get("extensions", name); value.Exists() {
			extensions.addMember(name, value.Raw())
		}
	}
	if extensions != nil {
		full.addMember("extensions", extensions.closeObject())
	}
	if len(full) >= maxCapabilitiesSize {
		full = reduced
	}
	return clientProfile{
		version: version, capabilities: string(full.closeObject()),
		clientName: quoteClientField(clientInfo.Get("name")), clientVersion: quoteClientField(clientInfo.Get("version")),
	}
}

// maxClientFieldLength bounds the client's name, and its version, inside a session id.
const maxClientFieldLength = 128

func quoteClientField(value rawjson.Value) string {
	text := cmp.Or(value.Str(), "unknown")
	return string(rawjson.Quote(strings.ToValidUTF8(text[:min(len(text), maxClientFieldLength)], "")))
}

// declareCapabilities returns the client's capabilities for a member, without those that cannot be bridged to it.
func (p clientProfile) declareCapabilities(isMemberSessionless bool) []byte {
	capabilities, _ := rawjson.Parse([]byte(p.capabilities), rawjson.Limits{}) // newClientProfile built it
	if isMemberSessionless != p.isSessionless() {
		capabilities.Get("extensions", extensionTasks).Remove()
		capabilities.Get("roots", "listChanged").Remove()
	}
	if p.isSessionless() && !isMemberSessionless {
		capabilities.Get("roots").Remove() // such a member asks for roots outside any call
	}
	return capabilities.Bytes()
}

type metaEntry struct {
	key   string
	value []byte
}

// listClientMeta returns the entries of params._meta that replace the handshake in a revision without sessions.
func (ms *memberSession) listClientMeta(logLevel string) []metaEntry {
	entries := []metaEntry{
		{mcp.MetaVersion, rawjson.Quote(ms.Version)},
		{mcp.MetaCapabilities, ms.owner.profile.declareCapabilities(true)},
		{mcp.MetaClientInfo, ms.owner.profile.marshalClientInfo()},
	}
	if logLevel != "" {
		entries = append(entries, metaEntry{metaLogLevel, rawjson.Quote(logLevel)})
	}
	return entries
}

// setMeta adds entries to the _meta of object, which it creates if necessary.
func setMeta(object rawjson.Value, entries []metaEntry) {
	meta := object.Get("_meta")
	var created objectBuilder
	for _, entry := range entries {
		if meta.Kind() == rawjson.Object {
			meta.Set(entry.key, entry.value)
		} else {
			created.addMember(entry.key, entry.value)
		}
	}
	if created != nil {
		object.Set("_meta", created.closeObject())
	}
}

// translateParams edits the params of a client's request for the revision of ms.
func (s *session) translateParams(ms *memberSession, params rawjson.Value) {
	switch {
	case ms.isSessionless() == s.profile.isSessionless():
	case ms.isSessionless():
		params.Get("task").Remove() // the call then runs to completion, which the protocol permits
		setMeta(params, ms.listClientMeta(s.getLogLevel()))
	default:
		for _, key := range [...]string{mcp.MetaVersion, mcp.MetaCapabilities, mcp.MetaClientInfo, metaLogLevel} {
			params.Get("_meta", key).Remove()
		}
	}
}

// translateResult edits a member's result of method for the revision of the client.
func (s *session) translateResult(ms *memberSession, method string, result rawjson.Value) {
	switch {
	case !s.profile.isSessionless():
		if !ms.isSessionless() {
			return
		}
		result.Get("resultType").Remove()
		if content := result.Get("structuredContent"); content.Kind() != rawjson.Object {
			content.Remove() // earlier revisions allow only an object; the text blocks repeat it
		}
	case ms.isSessionless():
		result.Get("cacheScope").Replace([]byte(`"private"`))
	default:
		result.Set("resultType", []byte(`"complete"`))
		if method == mcp.ReadResource {
			result.Set("ttlMs", []byte("0"))
			result.Set("cacheScope", []byte(`"private"`))
		}
	}
}

// translateTool edits a listed tool for the revision of the client.
func (s *session) translateTool(ms *memberSession, tool rawjson.Value) {
	if ms.isSessionless() == s.profile.isSessionless() {
		return
	}
	tool.Get("execution").Remove() // tasks are not bridged
	if schema := tool.Get("outputSchema"); ms.isSessionless() && !schema.Get("type").EqualsString("object") {
		schema.Remove()
	}
}

// selectStatus returns the HTTP status of a member's response. A member's "method not found"
// stays 200, because with 404 some clients conclude that the whole endpoint is gone.
func (s *session) selectStatus(response *jsonrpc.Message) int {
	if s.profile.isSessionless() && response.ErrorCode() == mcp.CodeMissingCapability {
		return http.StatusBadRequest
	}
	return http.StatusOK
}

// logLevels is sorted by severity.
var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// isLogRequested reports whether a request of a revision without sessions has asked for the log message msg.
func isLogRequested(requestedLevel string, msg *jsonrpc.Message) bool {
	threshold := slices.Index(logLevels, requestedLevel)
	return threshold >= 0 && slices.Index(logLevels, msg.Params.Get("level").Str()) >= threshold
}

func (s *session) getLogLevel() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logLevel
}
