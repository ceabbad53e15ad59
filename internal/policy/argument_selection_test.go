package policy

import (
	"runtime"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/rawjson"
)

func TestOnlyReadableArgumentsAreSelected(t *testing.T) {
	arguments, _ := rawjson.Parse([]byte(`{"a":1,"A":2,"b":3,"c":4}`), rawjson.Limits{})
	const all, onlyA = `{"A": 2, "a": 1, "b": 3, "c": 4}`, `{"A": 2, "a": 1}`
	for condition, expected := range map[string]string{
		`input.arguments.a == 1`:                                 onlyA,
		`input.params.arguments.a[_] == 1`:                       onlyA,
		`input.params.name == "a"`:                               `{}`,
		`not input.arguments.b; input.arguments.c`:               `{"b": 3, "c": 4}`,
		`[x | x := input.arguments.a[_]] == []`:                  onlyA,
		`every x in input.arguments.a { input.arguments.b > x }`: `{"A": 2, "a": 1, "b": 3}`,
		`match.unclear(input.arguments, [["a", "b"]])`:           onlyA,
		`not match.unclear(input.arguments, [["a"]])`:            onlyA,
		`match.unclear(input.arguments, [[input.tool]])`:         all,
		`input.arguments[_] == 1`:                                all,
		`input.arguments[input.tool] == 1`:                       all,
		`input.params[_].a == 1`:                                 all,
		`input[_].a == 1`:                                        all,
		`count(input.arguments) > 1`:                             all,
		`count(input.params) > 1`:                                all,
		`count(input) > 1`:                                       all,
		`x := input; x.arguments.a == 1`:                         all,

		`x := input.arguments; match.unclear(x, [["a"]]); x.b == 3`: all,
	} {
		module := "package guardian.rules.custom\nimport data.guardian.match\ndeny contains \"no\" if {\n" + condition + "\n}\n"
		s := newStage(t, "paths: custom.rego", "custom.rego", module)
		if actual := s.selectArguments(s.dependencies.Facts).convertArguments(arguments).String(); actual != expected {
			t.Errorf("%s: selected %s, expected %s", condition, actual, expected)
		}
	}
}

func TestTermEstimateCoversTheLiveMemory(t *testing.T) {
	getHeapSize := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, element := range []string{`1`, `"a\n"`, `[]`, `{}`, `{"a":1}`, `{"a":1,"b":2,"c":3,"d":4,"e":5,"f":6,"g":7,"h":8,"i":9}`} {
		value, _ := rawjson.Parse([]byte("["+strings.Repeat(element+",", 10_000)+"0]"), rawjson.Limits{})
		before := getHeapSize()
		converted := convertValue(value)
		if size, estimate := getHeapSize()-before, estimateTermMemory(value); size > estimate {
			t.Errorf("%s: %d bytes are live, and the estimate is %d", element, size, estimate)
		}
		runtime.KeepAlive(converted)
	}
}
