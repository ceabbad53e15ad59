package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/policy/policytest"
)

var classifiedNames = []string{
	"other", "query", "get_file", "get_one", "got_me", "put_file", `a"b`, "x*", "xy", "drop", "drop_all", "profile",
	"export", "Export", "exports", "long_name_of_a_tool", "",
}

// assertListEqualsSingleDecisions checks that filtering a list keeps the names that are not hidden when each is evaluated.
func assertListEqualsSingleDecisions(t *testing.T, fatalf func(string, ...any), s *Stage, names []string) (visibleCount int) {
	for _, list := range []string{"tools", "prompts"} {
		l, _ := getListType([]byte(list))
		expected := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			hidden, _ := s.isItemHidden(t.Context(), &Request{server: "db", user: alice}, l, name)
			return hidden
		})
		if actual := listVisibleNames(t, s, newServerCall("db", alice), list, "name", names...); actual != strings.Join(expected, " ") {
			fatalf("%s: got %q, expected %q", list, actual, expected)
		}
		visibleCount += len(expected)
	}
	return visibleCount
}

func TestNameClassesKeepVisibilityUnderRandomRules(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := newStage(t, policytest.DrawPolicy(rt))
		if s.getNameClassifier() == nil {
			rt.Fatalf("rules in YAML have no classifier")
		}
		assertListEqualsSingleDecisions(t, rt.Fatalf, s, rapid.Permutation(classifiedNames).Draw(rt, "names"))
		assertListEqualsSingleDecisions(t, rt.Fatalf, s, rapid.SliceOf(rapid.SampledFrom(classifiedNames)).Draw(rt, "subset"))
	})
}

func TestNameClassesKeepVisibilityUnderHandwrittenRules(t *testing.T) {
	for rego, isClassified := range map[string]bool{
		`deny contains "no" if input.tool == "export"`:                                               true,
		`deny contains "no" if input.prompt != "export"`:                                             true,
		`deny contains "no" if not input.tool in {"export", "xy"}`:                                   true,
		`deny contains "no" if { name := input.tool; contains(name, "_"); not endswith(name, "e") }`: true,
		`deny contains "no" if regex.match("^.?x", input.tool)`:                                      true,
		`deny contains "no" if startswith("export_all", input.tool)`:                                 true,
		`deny contains "no" if { some p in {"g?t_*", "*y"}; glob.match(p, null, input.tool) }`:       true,
		`deny contains "no" if lower(input.tool) == "export"`:                                        false,
		`deny contains "no" if { name := input.tool; name != "xy"; count(name) > 9 }`:                false,
		`deny contains "no" if input.tool > "p"`:                                                     false,
		`deny contains "no" if input.params.name == "export"`:                                        false,
		`deny contains "no" if input.params[_] == "export"`:                                          false,
		`deny contains "no" if input.tool == "xy"` + "\n" + `allow if count(input) > 0`:              false,
		`deny contains "no" if { some role in input.user.roles; contains(role, input.tool) }`:        false,
		`deny contains "no" if { names := {"xy": true}; names[input.tool] }`:                         false,
		"deny contains \"no\" if name == \"export\"\nname := input.tool":                             false,
		"deny contains \"no\" if names.export.used\nnames[n].used := true if n := input.tool":        false,
		"deny contains \"no\" if is_long(input.tool)\nis_long(name) if count(name) > 9":              false,
		"deny contains \"no\" if is_name(\"xy\")\nis_name(name) if name = input.tool":                false,
	} {
		t.Run(rego, func(t *testing.T) {
			s := newStage(t, "paths: rego", "rego/r.rego", "package guardian.rules.hand\n"+rego)
			visibleCount := assertListEqualsSingleDecisions(t, t.Fatalf, s, classifiedNames)
			if visibleCount == 2*len(classifiedNames) || isClassified != (s.getNameClassifier() != nil) {
				t.Errorf("%d names are visible, and the classifier is %v", visibleCount, s.getNameClassifier())
			}
		})
	}
}

func TestSearchesOverABatchKeepVisibility(t *testing.T) {
	names := slices.Repeat([]string{"other", "export", "exports", "get_file", "", "get", "got_file", "profile", "e"}, listBatchSize)
	for _, condition := range []string{
		`startswith(input.tool, "get_")`,
		`{ startswith(input.tool, ""); input.tool != "export" }`,
		`{ endswith(input.tool, "file"); not startswith(input.tool, "g") }`,
		`{ contains(input.tool, "o"); not input.tool in {"exports", "profile"} }`,
	} {
		s := newStage(t, "paths: rego", "rego/r.rego", "package guardian.rules.hand\ndeny contains \"no\" if "+condition)
		if s.getNameClassifier().isSlowerThanCache() || assertListEqualsSingleDecisions(t, t.Fatalf, s, names) == 2*len(names) {
			t.Errorf("%s: expected a few searches that hide a name", condition)
		}
	}
}

func TestHugeListAddsBoundedNumberOfCacheEntries(t *testing.T) {
	s := newStage(t, "rules: {name: r, action: DENY, tools: 'admin_*'}")
	var names, expected []string
	for i := range 2 * maxCachedClassMembers {
		names, expected = append(names, fmt.Sprint("admin_", i), fmt.Sprint("t", i)), append(expected, fmt.Sprint("t", i))
	}
	if listVisibleNames(t, s, newServerCall("db", alice), "tools", "name", names...) != strings.Join(expected, " ") {
		t.Error("the list does not hold exactly the allowed tools")
	}
	if entryCount := len(s.visibility.hidden); entryCount != maxCachedClassMembers+2 {
		t.Errorf("the cache has %d entries, expected %d names and 2 classes", entryCount, maxCachedClassMembers)
	}
}

func TestKeywordInOneNameOfABatchHidesOnlyThatName(t *testing.T) {
	s := newStage(t, "rules: {name: r, action: DENY, keywords: [drop, delete from, rm]}")
	for _, hiddenName := range []string{"drop", "xDrop", "ｄｒｏｐ", "a/rm", "delete\nfrom", `"\u0064rop"`} {
		for index := range 2*listBatchSize + 1 {
			// Adjacent names form "delete from", which is in neither.
			expected := slices.Repeat([]string{"delete", "from"}, listBatchSize)
			names := slices.Insert(slices.Clone(expected), index, hiddenName)
			if actual := listVisibleNames(t, s, newServerCall("files", alice), "tools", "name", names...); actual != strings.Join(expected, " ") {
				t.Fatalf("with %q at index %d: got %q", hiddenName, index, actual)
			}
		}
	}
}
