package mcp

import (
	"encoding/base64"
	"errors"
	"net/http"
	"strings"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

// The protocol's HTTP headers, in canonical form.
const (
	HeaderSession   = "Mcp-Session-Id"
	HeaderVersion   = "Mcp-Protocol-Version"
	HeaderLastEvent = "Last-Event-Id"
	HeaderMethod    = "Mcp-Method"
	HeaderName      = "Mcp-Name"
	HeaderParam     = "Mcp-Param-"
)

// Error codes that map to a specific HTTP status from revision 2026-07-28 on.
const (
	CodeMethodNotFound     = -32601
	CodeHeaderMismatch     = -32020
	CodeMissingCapability  = -32021
	CodeUnsupportedVersion = -32022
)

// CodeInvalidParams is the code with which a server rejects, for example, a cursor.
const CodeInvalidParams = -32602

// GetHTTPStatus returns the HTTP status that 2026-07-28 gives the response to a request.
func GetHTTPStatus(request, response *jsonrpc.Message) int {
	switch response.ErrorCode() {
	case 0:
	case CodeMethodNotFound:
		return http.StatusNotFound
	case CodeHeaderMismatch, CodeMissingCapability, CodeUnsupportedVersion:
		return http.StatusBadRequest
	default:
		if GetRevision(request) == "" || !request.Params.Get("_meta", MetaCapabilities).Exists() {
			return http.StatusBadRequest
		}
	}
	return http.StatusOK
}

func getTarget(m *jsonrpc.Message) rawjson.Value {
	if key := getTargetKey(m.Method); key != "" {
		return m.Params.Get(key)
	}
	return rawjson.Value{}
}

// CheckHeaders returns an error if a header in h contradicts m. If required is true, it also returns one for a
// request of revision 2026-07-28 or later that lacks a header.
func CheckHeaders(h http.Header, m *jsonrpc.Message, required bool) error {
	version := GetRevision(m)
	required = required && version != "" && m.Kind == jsonrpc.Request
	differs := func(name, expected string, required bool) bool {
		values := h[name]
		return len(values) > 1 || len(values) == 1 && decodeHeader(values[0]) != expected || len(values) == 0 && required
	}
	switch name := getTarget(m); {
	case version != "" && differs(HeaderVersion, version, required):
		return errors.New("the MCP-Protocol-Version header must equal the version in params._meta")
	case differs(HeaderMethod, m.Method, required):
		return errors.New("the Mcp-Method header must equal the method")
	case name.Exists() && differs(HeaderName, name.Str(), required && requiresNameHeader(m.Method)):
		return errors.New("the Mcp-Name header must equal params." + getTargetKey(m.Method))
	}
	return nil
}

// requiresNameHeader reports whether a method that has a target must repeat it in Mcp-Name.
func requiresNameHeader(method string) bool {
	return !IsTaskMethod(method) && method != GetSkill && method != ReadDirectory
}

// SetMessageHeaders sets the version, method and name headers from m, as revision 2026-07-28 requires.
func SetMessageHeaders(h http.Header, m *jsonrpc.Message) {
	if version := GetRevision(m); version != "" {
		h.Set(HeaderVersion, encodeHeader(version))
	}
	if m.Method != "" {
		h.Set(HeaderMethod, encodeHeader(m.Method))
	}
	if name := getTarget(m); name.Exists() {
		h.Set(HeaderName, encodeHeader(name.Str()))
	}
}

// CopyParamHeaders copies the Mcp-Param-* headers from src to dst. before and after are the original and the edited
// arguments: a header with the value of a changed argument gets the new value.
func CopyParamHeaders(dst, src http.Header, before, after rawjson.Value) {
	var changed map[string]string
	for name, values := range src {
		if !strings.HasPrefix(name, HeaderParam) {
			continue
		}
		if changed == nil {
			changed = map[string]string{}
			collectChangedValues(changed, before, after)
		}
		for _, value := range values {
			if newValue, ok := changed[decodeHeader(value)]; ok {
				value = encodeHeader(newValue)
			}
			dst.Add(name, value)
		}
	}
}

// collectChangedValues maps the old header value of each changed argument to the new one, recursively.
func collectChangedValues(changed map[string]string, before, after rawjson.Value) {
	if string(before.Raw()) == string(after.Raw()) {
		return
	}
	if text := formatParamValue(before); text != "" {
		changed[text] = formatParamValue(after)
	}
	afterMembers := map[string]rawjson.Value{}
	for key, value := range after.Members() {
		afterMembers[key.Str()] = value
	}
	for key, value := range before.Members() {
		collectChangedValues(changed, value, afterMembers[key.Str()])
	}
}

// formatParamValue returns the unencoded header value of a string, a number or a boolean.
func formatParamValue(v rawjson.Value) string {
	if v.Kind() == rawjson.Number || v.Kind() == rawjson.Bool {
		return string(v.Raw())
	}
	return v.Str()
}

const encodedPrefix, encodedSuffix = "=?base64?", "?="

func decodeHeader(value string) string {
	inner, hasPrefix := strings.CutPrefix(value, encodedPrefix)
	inner, hasSuffix := strings.CutSuffix(inner, encodedSuffix)
	if hasPrefix && hasSuffix {
		if decoded, err := base64.StdEncoding.DecodeString(inner); err == nil {
			return string(decoded)
		}
	}
	return value
}

func encodeHeader(value string) string {
	unsafe := strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
	if unsafe || strings.TrimSpace(value) != value || strings.HasPrefix(value, encodedPrefix) {
		return encodedPrefix + base64.StdEncoding.EncodeToString([]byte(value)) + encodedSuffix
	}
	return value
}
