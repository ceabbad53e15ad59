// Package query filters, reads and verifies the audit log, whether or not a gateway is writing it.
package query

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/sql"
	"mcp-guardian/internal/seal"
)

// A Filter selects the records that meet all of its conditions. A list means
// any of its values, and the zero Filter selects everything.
type Filter struct {
	Users, Servers, Tools, Methods, Sessions, Rules []string
	IDs, Outcomes, Kinds, TraceIDs                  []string
	Roles                                           []string  // "" selects the records without a role
	Tables                                          []string  // in lower case; a name without a schema matches any schema
	Detectors                                       []string  // names of detectors with a finding, or "any"
	Texts                                           []string  // substrings in any letter case, all of which must occur
	Values                                          []string  // in the arguments, redacted or not
	Keys                                            seal.Keys // for the hashes of Values; the caller of ParseFilter sets them
	Since, Until                                    time.Time // inclusive and exclusive
	BeforeSeq                                       uint64    // exclusive; 0 means no limit
	HasSeveralRoles                                 bool      // only callers with more than one role; ParseFilter has no key for it
	Exclusions                                      []Filter  // a record that one of these selects is left out
}

// negatableKeys are the keys of ParseFilter that also take the prefix "-".
var negatableKeys = []string{
	"user", "role", "server", "tool", "method", "session", "rule", "outcome", "kind", "trace", "id", "table", "found", "text",
}

// ListFilterKeys returns the keys of ParseFilter, except "value", which needs Filter.Keys.
func ListFilterKeys() []string {
	keys := append(slices.Clone(negatableKeys), "since", "until", "tz", "before")
	for _, key := range negatableKeys {
		keys = append(keys, "-"+key)
	}
	return keys
}

// ParseFilter builds a filter from flags or query parameters, and ignores unknown keys. Ages are relative to now. A
// value that no record can have is an error, because an empty result would be misleading.
func ParseFilter(values map[string][]string, now time.Time) (f Filter, err error) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		name, isNegated := strings.CutPrefix(key, "-")
		if !isNegated {
			err = f.addValues(name, values[key])
		} else if slices.Contains(negatableKeys, name) {
			err = f.addExclusions(name, values[key])
		}
		if err != nil {
			return f, err
		}
	}
	f.Since, f.Until, err = parseTimeRange(values, now)
	return f, err
}

func (f *Filter) addExclusions(key string, values []string) error {
	for _, value := range values {
		var exclusion Filter
		if err := exclusion.addValues(key, []string{value}); err != nil {
			return err
		}
		f.Exclusions = append(f.Exclusions, exclusion)
	}
	return nil
}

// getLists returns the list-valued fields of f by their keys.
func (f *Filter) getLists() map[string]*[]string {
	return map[string]*[]string{
		"user": &f.Users, "role": &f.Roles, "server": &f.Servers, "tool": &f.Tools, "method": &f.Methods,
		"session": &f.Sessions, "rule": &f.Rules, "outcome": &f.Outcomes, "kind": &f.Kinds, "trace": &f.TraceIDs,
		"id": &f.IDs, "table": &f.Tables, "found": &f.Detectors, "text": &f.Texts, "value": &f.Values,
	}
}

// addValues validates values and sets the field of key.
func (f *Filter) addValues(key string, values []string) (err error) {
	list := f.getLists()[key]
	if len(values) == 0 || list == nil && key != "before" {
		return nil
	}
	mayBeEmpty := slices.Contains([]string{"role", "server", "tool", "method", "session"}, key)
	if !mayBeEmpty && slices.ContainsFunc(values, func(value string) bool { return strings.Trim(value, " ,") == "" }) {
		return fmt.Errorf("%s needs a value", key)
	}
	switch key {
	case "before":
		if f.BeforeSeq, err = strconv.ParseUint(values[len(values)-1], 10, 63); err != nil || f.BeforeSeq == 0 {
			return fmt.Errorf("before: %q is not a record's seq", values[len(values)-1])
		}
	case "outcome":
		*list, err = parseEnumValues(key, resolveOutcomeAliases(values),
			chain.Succeeded, chain.Errored, chain.Denied, chain.Pending, chain.Invalid, chain.Unauthenticated,
			chain.Failed, chain.TimedOut, chain.Cancelled, chain.Disconnected, chain.Interrupted, chain.Unknown)
	case "kind":
		*list, err = parseEnumValues(key, values,
			audit.KindCall, audit.KindReload, audit.KindAdmin, audit.KindProcess, audit.KindGrant, audit.KindToken,
			audit.KindPrune, audit.KindRepair, audit.KindDamage, audit.KindSummary)
	case "trace":
		*list, err = parseTraceIDs(values)
	case "found":
		*list = splitValues(values)
	case "table":
		*list = parseTableNames(values)
	default:
		*list = values
	}
	return err
}

// resolveOutcomeAliases replaces the console's words for outcomes by the stored ones.
func resolveOutcomeAliases(values []string) []string {
	aliases := strings.NewReplacer("allowed", string(chain.Succeeded), "no sign-in", string(chain.Unauthenticated),
		"timed out", string(chain.TimedOut), "client left", string(chain.Disconnected), "shut down", string(chain.Interrupted))
	return []string{aliases.Replace(strings.ToLower(strings.Join(values, ",")))}
}

func parseTraceIDs(values []string) (ids []string, err error) {
	for _, value := range splitValues(values) {
		if parts := strings.Split(value, "-"); len(parts) == 4 { // a whole traceparent
			value = parts[1]
		}
		if len(value) != 32 || strings.Trim(value, "0123456789abcdef") != "" {
			return nil, fmt.Errorf("trace: %q is not a trace ID, which has 32 hex digits", value)
		}
		ids = append(ids, value)
	}
	return ids, nil
}

// parseTableNames splits values at commas, and removes quotes and the default schemas, as sqlTables does.
func parseTableNames(values []string) (names []string) {
	unquoted := strings.NewReplacer(`"`, "", "`", "", "[", "", "]", "").Replace(strings.Join(values, ","))
	for name := range strings.SplitSeq(strings.ToLower(unquoted), ",") {
		name = strings.TrimSpace(name)
		if schema, rest, isQualified := strings.Cut(name, "."); isQualified && sql.IsDefaultSchemaName(schema) {
			name = rest
		}
		names = append(names, audit.UnescapeTableName(name))
	}
	return names
}

// splitValues splits values at commas and whitespace, and converts them to lower case.
func splitValues(values []string) []string {
	return strings.Fields(strings.ToLower(strings.ReplaceAll(strings.Join(values, " "), ",", " ")))
}

func parseEnumValues[T ~string](key string, values []string, valid ...T) ([]string, error) {
	var known []string
	for _, v := range valid {
		known = append(known, string(v))
	}
	values = splitValues(values)
	for _, value := range values {
		if !slices.Contains(known, value) {
			return nil, fmt.Errorf("there is no %s %q; %s", key, value, config.SuggestName(value, known))
		}
	}
	return values, nil
}

// CheckDetectors returns an error if f or one of its exclusions names a detector other than "any" and known.
func (f Filter) CheckDetectors(known []string) error {
	_, err := parseEnumValues("detector", f.Detectors, append([]string{"any"}, known...)...)
	for i := 0; err == nil && i < len(f.Exclusions); i++ {
		err = f.Exclusions[i].CheckDetectors(known)
	}
	return err
}

// ListConditions returns the conditions of f as key=value texts, with absolute times.
// It leaves out the text of Values and Texts, which can be sensitive.
func (f Filter) ListConditions() (conditions []string) {
	lists := f.getLists()
	for _, key := range slices.Sorted(maps.Keys(lists)) {
		for _, value := range *lists[key] {
			if key == "value" || key == "text" {
				value = "(not stored)"
			}
			conditions = append(conditions, key+"="+value)
		}
	}
	for _, exclusion := range f.Exclusions {
		conditions = append(conditions, "-"+strings.Join(exclusion.ListConditions(), " "))
	}
	if !f.Since.IsZero() {
		conditions = append(conditions, "since="+f.Since.UTC().Format(time.RFC3339Nano))
	}
	if !f.Until.IsZero() {
		conditions = append(conditions, "until="+f.Until.UTC().Format(time.RFC3339Nano))
	}
	if f.BeforeSeq > 0 {
		conditions = append(conditions, "before="+strconv.FormatUint(f.BeforeSeq, 10))
	}
	return conditions
}
