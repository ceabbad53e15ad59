// Package jsonrpc reads and writes JSON-RPC 2.0 messages without re-encoding them.
package jsonrpc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"

	"mcp-guardian/internal/protocol/rawjson"
)

// Kind is the type of a message: request, notification or response.
type Kind uint8

// The kinds of message.
const (
	Request Kind = iota + 1
	Notification
	Response
)

// A Message is one parsed message. Its values point into the bytes that it was
// parsed from, and edits to them show in Bytes.
type Message struct {
	Kind   Kind
	Method string

	Root, ID, Params, Result, Error rawjson.Value

	// Budget accounts for what stages derive from the message, such as findings,
	// edits and OPA terms. It is nil for a message that the gateway built.
	Budget Budget
}

// Parse parses one message as leniently as clients do. Use ParseStrict for a message that policy evaluates.
func Parse(data []byte, limits rawjson.Limits) (*Message, error) {
	root, err := rawjson.Parse(data, limits)
	if err != nil {
		return nil, err
	}
	m := parseEnvelope(root)
	if m.Kind == 0 {
		return nil, errNotMessage
	}
	return m, nil
}

var errNotMessage = errors.New("not a JSON-RPC message: it needs a method, a result or an error")

func parseEnvelope(root rawjson.Value) *Message {
	m := &Message{Root: root}
	for key, value := range root.Members() {
		switch string(key.Text()) {
		case "id":
			m.ID = value
		case "method":
			m.Method = value.Str()
		case "params":
			m.Params = value
		case "result":
			m.Result = value
		case "error":
			m.Error = value
		}
	}
	switch {
	case m.Result.Exists() || m.Error.Exists():
		m.Kind = Response
	case m.Method != "" && m.ID.Exists():
		m.Kind = Request
	case m.Method != "":
		m.Kind = Notification
	}
	return m
}

// Bytes returns the message with its edits applied.
func (m *Message) Bytes() []byte { return m.Root.Bytes() }

// CommitEdits makes the edits so far visible to readers, by parsing the edited text.
// Values taken from m before then no longer belong to it.
func (m *Message) CommitEdits() error {
	if !m.Root.IsEdited() {
		return nil
	}
	next, err := Parse(m.Bytes(), rawjson.Limits{})
	if err == nil {
		next.Budget = m.Budget
		*m = *next
	}
	return err
}

// IsError reports whether m is an error response.
func (m *Message) IsError() bool { return m.Error.Exists() && m.Error.Kind() != rawjson.Null }

// ErrorCode returns the code of an error response, or 0.
func (m *Message) ErrorCode() int {
	if !m.IsError() {
		return 0
	}
	code, _ := strconv.Atoi(string(m.Error.Get("code").Raw()))
	return code
}

// IsValidID reports whether id is a string or a number.
func IsValidID(id rawjson.Value) bool {
	return id.Kind() == rawjson.String || id.Kind() == rawjson.Number
}

// BuildIDKey returns a key that is equal for ids, or progress tokens, that a server
// may take as equal, and "" for a value that cannot be one. Numbers compare as
// float64, because that is how JavaScript and Go servers echo them. An integer
// equals its decimal string, because some servers answer id 7 as "7".
func BuildIDKey(id rawjson.Value) string {
	if !IsValidID(id) {
		return ""
	}
	text := id.Raw()
	if id.Kind() == rawjson.String {
		text = id.Text()
		if !isCanonicalInteger(text) {
			return `"` + string(text)
		}
	}
	f, _ := strconv.ParseFloat(string(text), 64)
	return string(binary.BigEndian.AppendUint64(append(make([]byte, 0, 9), '0'), math.Float64bits(f+0))) // +0 equals -0
}

// isCanonicalInteger reports whether text is the shortest decimal form of an integer that float64 holds exactly.
func isCanonicalInteger(text []byte) bool {
	const maxExactDigits = 15
	digits := bytes.TrimPrefix(text, []byte("-"))
	if len(digits) == 0 || len(digits) > maxExactDigits || digits[0] == '0' && len(text) > 1 {
		return false
	}
	return !slices.ContainsFunc(digits, func(c byte) bool { return c < '0' || c > '9' })
}

// SplitBatch returns the messages of a batch, or data itself if it is not a batch. It returns a *rawjson.LimitError
// for more than size messages.
func SplitBatch(data []byte, size int, limits rawjson.Limits) (parts [][]byte, batch bool, err error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if !bytes.HasPrefix(bytes.TrimLeft(data, " \t\r\n"), []byte("[")) {
		return [][]byte{data}, false, nil
	}
	root, err := rawjson.Parse(data, limits)
	for element := range root.Elements() {
		if len(parts) == size {
			return nil, true, &rawjson.LimitError{Limit: size, Unit: "messages in a batch"}
		}
		parts = append(parts, element.Raw())
	}
	return parts, true, err
}

// NewRequest builds a request, or with a nil id a notification.
// id and params are JSON, and params may be nil.
func NewRequest(id []byte, method string, params []byte) *Message {
	return buildMessage(objectMember{"id", id}, objectMember{"method", rawjson.Quote(method)},
		objectMember{"params", params})
}

// NewResult builds a successful response. id and result are JSON.
func NewResult(id, result []byte) *Message {
	return buildMessage(objectMember{"id", id}, objectMember{"result", result})
}

// NewError builds an error response. id and data are JSON, and either may be nil.
func NewError(id []byte, code int, message string, data []byte) *Message {
	if id == nil {
		id = []byte("null")
	}
	body := appendObject(nil,
		objectMember{"code", strconv.AppendInt(nil, int64(code), 10)}, objectMember{
			"message",
			rawjson.Quote(message),
		}, objectMember{"data", data})
	return buildMessage(objectMember{"id", id}, objectMember{"error", body})
}

type objectMember struct {
	key   string
	value []byte
}

func appendObject(dst []byte, members ...objectMember) []byte {
	separator := byte('{')
	for _, m := range members {
		if m.value != nil {
			dst = append(rawjson.AppendQuoted(append(dst, separator), m.key), ':')
			dst, separator = append(dst, m.value...), ','
		}
	}
	return append(dst, '}')
}

func buildMessage(members ...objectMember) *Message {
	m, err := Parse(appendObject(nil, slices.Insert(members, 0, objectMember{"jsonrpc", []byte(`"2.0"`)})...),
		rawjson.Limits{})
	if err != nil {
		panic("jsonrpc: a message was built from parts that are not JSON: " + err.Error())
	}
	return m
}
