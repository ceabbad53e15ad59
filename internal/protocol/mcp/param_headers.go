package mcp

import (
	"errors"
	"net/http"
	"strconv"
	"strings"

	"mcp-guardian/internal/protocol/rawjson"
)

// CheckParamHeaders returns an error if an Mcp-Param-* header has a value that no
// argument has. Policy and DLP read only the body, so they would not see that value.
func CheckParamHeaders(h http.Header, arguments rawjson.Value) error {
	var unmatched *headerValues
	for name, values := range h {
		if !strings.HasPrefix(name, HeaderParam) {
			continue
		}
		if unmatched == nil {
			unmatched = &headerValues{texts: map[string]bool{}, numbers: map[float64][]string{}}
		}
		for _, value := range values {
			unmatched.addValue(decodeHeader(value))
		}
	}
	if unmatched == nil {
		return nil
	}
	unmatched.removeMatches(arguments)
	if len(unmatched.texts) > 0 {
		return errors.New("each Mcp-Param-* header must equal a value in params.arguments")
	}
	return nil
}

// headerValues is a set of decoded header values.
type headerValues struct {
	texts   map[string]bool
	numbers map[float64][]string // the numeric texts by value, since "42.0" matches the argument 42
}

// maxNumericHeader is the length of the longest header value that is compared
// numerically. Longer digit strings could carry data that rounding discards.
const maxNumericHeader = 17

func (v *headerValues) addValue(text string) {
	v.texts[text] = true
	if number, err := strconv.ParseFloat(text, 64); err == nil && len(text) <= maxNumericHeader {
		v.numbers[number] = append(v.numbers[number], text)
	}
}

// removeMatches removes the values that equal argument or one of its nested properties.
func (v *headerValues) removeMatches(argument rawjson.Value) {
	switch argument.Kind() {
	case rawjson.Object:
		for _, property := range argument.Members() {
			v.removeMatches(property)
		}
	case rawjson.String:
		delete(v.texts, string(argument.Text()))
	case rawjson.Array, rawjson.Missing, rawjson.Null: // the protocol mirrors none of these
	default:
		text := string(argument.Raw())
		delete(v.texts, text)
		if number, err := strconv.ParseFloat(text, 64); err == nil {
			for _, equal := range v.numbers[number] {
				delete(v.texts, equal)
			}
			delete(v.numbers, number)
		}
	}
}
