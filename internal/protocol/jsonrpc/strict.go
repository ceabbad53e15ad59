package jsonrpc

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"mcp-guardian/internal/protocol/rawjson"
)

// Limits bounds a message that is parsed strictly.
type Limits struct {
	rawjson.Limits
	Digits   int // in one number
	Exponent int
}

// ParseStrict parses one message and rejects input that two parsers could interpret differently, so that the server
// executes exactly what policy evaluated. If data is valid JSON, it returns the message even with an error, so that
// the caller can use its id. Errors never quote data.
func ParseStrict(data []byte, limits Limits) (*Message, error) {
	root, err := rawjson.Parse(data, limits.Limits)
	if err != nil {
		return nil, err
	}
	m := parseEnvelope(root)
	if !utf8.Valid(data) {
		return m, errors.New("the message is not valid UTF-8")
	}
	for v := range root.All() {
		switch v.Kind() {
		case rawjson.Object:
			if key := FindDuplicateKey(v, nil); key.Exists() {
				return m, fmt.Errorf("the key at byte %d appears twice in its object", key.Offset())
			}
		case rawjson.Number:
			if err := limits.checkNumber(v.Raw()); err != nil {
				return m, err
			}
		}
	}
	return m, m.checkEnvelope()
}

func (m *Message) checkEnvelope() error {
	if err := CheckKeyCase(m.Root, "jsonrpc", "id", "method", "params", "result", "error"); err != nil {
		return err
	}
	switch params := m.Params.Kind(); {
	case m.Kind == 0:
		return errNotMessage
	case !m.Root.Get("jsonrpc").EqualsString("2.0"):
		return errors.New(`the message needs "jsonrpc": "2.0"`)
	case m.Kind == Response && (m.Root.Get("method").Exists() || m.Params.Exists()):
		return errors.New("a message must be a request or a response, not both")
	case m.Kind == Request && !IsValidID(m.ID):
		return errors.New("the id must be a string or a number")
	case params != rawjson.Object && params != rawjson.Missing && params != rawjson.Null:
		return errors.New("params must be an object")
	}
	return nil
}

// CheckKeyCase returns an error if a key of object differs from one of names only in letter case. encoding/json
// would match such a key to that name.
func CheckKeyCase(object rawjson.Value, names ...string) error {
	for key := range object.Members() {
		text := key.Text()
		for _, name := range names {
			if string(text) == name {
				break
			}
			if bytes.EqualFold(text, []byte(name)) {
				return fmt.Errorf("the key at byte %d must be spelled %q, in that letter case", key.Offset(), name)
			}
		}
	}
	return nil
}

// FindDuplicateKey returns the first key of object that equals an earlier one,
// after fold if that is not nil.
func FindDuplicateKey(object rawjson.Value, fold func([]byte) []byte) rawjson.Value {
	var (
		firstKeys [12][]byte // most objects are small, and a map would cost more than the rest of the parse
		n         int
		otherKeys map[string]bool
	)
	for key := range object.Members() {
		text := key.Text()
		if fold != nil {
			text = fold(text)
		}
		for _, earlier := range firstKeys[:n] {
			if bytes.Equal(earlier, text) {
				return key
			}
		}
		switch {
		case n < len(firstKeys):
			firstKeys[n] = text
			n++
		case otherKeys[string(text)]:
			return key
		case otherKeys == nil:
			otherKeys = map[string]bool{string(text): true}
		default:
			otherKeys[string(text)] = true
		}
	}
	return rawjson.Value{}
}

func (l Limits) checkNumber(number []byte) error {
	if e := bytes.IndexAny(number, "eE"); e >= 0 {
		exponent, err := strconv.Atoi(string(number[e+1:]))
		if err != nil || exponent > l.Exponent || exponent < -l.Exponent || len(number)-e > l.Digits {
			return &rawjson.LimitError{Limit: l.Exponent, Unit: "as the exponent of a number"}
		}
		number = number[:e]
	}
	if len(bytes.TrimPrefix(number, []byte("-")))-bytes.Count(number, []byte(".")) > l.Digits {
		return &rawjson.LimitError{Limit: l.Digits, Unit: "digits in a number"}
	}
	return nil
}
