package config

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"mcp-guardian/internal/protocol/rawjson"
)

// decodeScalar decodes text as it was written. The type of v decides what it is, so 007 and no stay strings.
func (d *decoder) decodeScalar(at Pos, name, text string, v reflect.Value) {
	text, err := d.expandVariables(text)
	if err == nil {
		err = d.convertScalar(text, v)
	}
	if err != nil {
		d.errors.Add(at.Errorf("%s: %v", name, err))
	}
}

func (d *decoder) convertScalar(text string, v reflect.Value) error {
	switch target := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case Enum:
		choice, err := matchChoice(text, target.Choices())
		v.SetString(choice)
		return err
	case *Path:
		path, err := d.resolvePath(text)
		*target = Path(path)
		return err
	case *time.Duration:
		var err error
		if *target, err = ParseDuration(text); err != nil || *target <= 0 {
			return fmt.Errorf("%q is not a positive duration; write it like 500ms, 30s, 5m, 12h or 90d", text)
		}
		return nil
	}
	switch {
	case v.Kind() == reflect.Bool:
		word, err := matchChoice(text, []string{"true", "false", "yes", "no", "on", "off"})
		if err != nil {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		v.SetBool(word == "true" || word == "yes" || word == "on")
	case v.CanInt():
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		if err != nil {
			return fmt.Errorf("%q is not an integer; write digits only", text)
		}
		v.SetInt(n)
	case v.CanFloat():
		if !isJSONNumber(text) {
			return fmt.Errorf("%q is not a number; write it like 1000 or 0.5", text)
		}
		return json.Unmarshal([]byte(text), v.Addr().Interface())
	default:
		v.SetString(text)
	}
	return nil
}

func matchChoice(text string, choices []string) (string, error) {
	for _, choice := range choices {
		if strings.EqualFold(strings.TrimSpace(text), choice) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
}

func (d *decoder) resolvePath(text string) (string, error) {
	if text == "" {
		return "", errors.New("the path is empty")
	}
	if rest, ok := strings.CutPrefix(text, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if !filepath.IsAbs(text) {
		text = filepath.Join(filepath.Dir(d.file), text)
	}
	return filepath.Abs(text)
}

func isJSONNumber(text string) bool {
	v, _ := rawjson.Parse([]byte(text), rawjson.Limits{})
	return v.Kind() == rawjson.Number
}

// appendJSON appends any YAML value as JSON. Numbers keep their digits.
func (d *decoder) appendJSON(dst []byte, node *yaml.Node) []byte {
	node = d.resolveAlias(node)
	if node == nil {
		return append(dst, "null"...)
	}
	switch node.Kind {
	case yaml.SequenceNode:
		return d.appendJSONList(dst, "[]", len(node.Content), func(dst []byte, i int) []byte {
			return d.appendJSON(dst, node.Content[i])
		})
	case yaml.MappingNode:
		entries := d.listEntries(d.getPosition(node), "the mapping", node)
		return d.appendJSONList(dst, "{}", len(entries), func(dst []byte, i int) []byte {
			return d.appendJSON(append(rawjson.AppendQuoted(dst, entries[i].key), ':'), entries[i].value)
		})
	}
	if node.Style == 0 && (node.Tag == "!!bool" || isJSONNumber(node.Value)) {
		return append(dst, strings.ToLower(node.Value)...)
	}
	text, err := d.expandVariables(node.Value)
	d.errors.Add(d.getPosition(node).wrapError(err))
	return rawjson.AppendQuoted(dst, text)
}

func (d *decoder) appendJSONList(dst []byte, brackets string, count int, appendItem func([]byte, int) []byte) []byte {
	defer d.enterLevel()()
	dst = append(dst, brackets[0])
	for i := range count {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(dst, i)
	}
	return append(dst, brackets[1])
}
