package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const sampleConfig = `guardian:
  servers:
    db:
      url: http://localhost:3001/sse
      headers:
        X-Key: |-
          007
    files:
      command: [serve, "no", 1.10]
  limits:
    request-size: 2MiB
`

func TestParseIgnoresEncodingAndFormatting(t *testing.T) {
	for name, text := range map[string]string{
		"plain":       sampleConfig,
		"BOM, CRLF":   "\uFEFF" + strings.ReplaceAll(sampleConfig, "\n", "\r\n"),
		"blank lines": "\n# note\n---\n" + strings.ReplaceAll(sampleConfig, "\n  limits", "\n\n  \n  limits") + "\n\n",
		"letter case": strings.Replace(sampleConfig, "2MiB", "2 mib", 1),
		"an anchor":   strings.Replace(sampleConfig, "    files:\n", "    base: &b {command: x, name: n}\n    files:\n      <<: *b\n", 1),
	} {
		c, err := Parse("/etc/guardian/g.yaml", []byte(text))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		db, files := c.Servers["db"], c.Servers["files"]
		got := fmt.Sprintln(c.Listen, db.ID, db.Enabled, db.Transport, string(db.Headers["X-Key"]), files.Command, files.Dir, c.Limits.RequestSize, c.Limits.MessageSize)
		if expected := "127.0.0.1:8080 db true sse 007 [serve no 1.10] /etc/guardian 2.0 MiB 64 MiB\n"; got != expected {
			t.Errorf("%s: got %sexpected %s", name, got, expected)
		}
	}
}

func TestErrorIncludesLineAndHint(t *testing.T) {
	for _, c := range []struct{ old, wrong, expected string }{
		{"  limits:", "  limit:", `g.yaml:10: unknown key "limit" in guardian; did you mean "limits"?`},
		{"url:", "URL:", `g.yaml:4: unknown key "URL" in db; did you mean "url"?`},
		{"guardian:", "gardian:", `g.yaml:1: unknown key "gardian" in the file; did you mean "guardian"?`},
		{"http://", "", "g.yaml:4: url: this is not a URL; write one that starts with http://"},
		{"2MiB", "1,5MB", `g.yaml:11: request-size: "1,5MB" is not a size`},
		{"2MiB", "", "g.yaml:11: request-size has no value"},
		{"2MiB", "300MiB", "g.yaml:11: request-size does not fit in bytes-in-flight"},
		{"request-size: 2MiB", "keep-alive: 15", `g.yaml:11: keep-alive: "15" is not a positive duration; write it like`},
		{"request-size: 2MiB", "keep-alive: 1h1d", `"1h1d" is not a positive duration`},
		{"request-size: 2MiB", "nesting: 0", "g.yaml:11: nesting must be at least 1"},
		{"2MiB", "${NO_SUCH_VARIABLE:-2MiB}", "g.yaml:11: request-size: the default of NO_SUCH_VARIABLE starts with"},
		{"2MiB", "${NO_SUCH_VARIABLE}", "g.yaml:11: request-size: the environment variable NO_SUCH_VARIABLE is not set"},
		{"2MiB", "[1, 2]", "g.yaml:11: request-size takes a single value"},
		{", 1.10", ",\u00a01.10", "g.yaml:9: an item of command: the value starts or ends with a space that is not a plain one"},
		{"url: ", "url:\u00a0", "line 4 has a no-break space"},
		{"2MiB", "*", "g.yaml:11: "},
		{"    files:", "    db:", `g.yaml:8: the key "db" is also on line 3`},
		{"request-size:", "? [request-size]\n    :", "g.yaml:11: a key of limits is not a plain text"},
		{"    files:", "\tfiles:", "g.yaml:8: invalid YAML"},
		{"    files:", "    my files:", `g.yaml:8: the server id "my files" is part of a URL`},
		{"    files:", "    health:", `g.yaml:8: the id "health" is taken`},
		{"    files:\n", "", "g.yaml:8: a server has url or command, not both"},
		{"      headers:", "      env:", "g.yaml:5: env applies only to a server with a command"},
		{`[serve, "no", 1.10]`, "npx -y server", "g.yaml:9: write each word of the command as an item"},
		{"  limits:", "  listen: 8080\n  limits:", `g.yaml:10: "8080" is not an address`},
		{"  limits:", "  keys: short\n  limits:", "g.yaml:10: a key needs at least 32 characters"},
		{"  limits:", "---\nguardian:\n  limits:", "g.yaml:11: a second YAML document"},
		{"guardian:", "\xff\xfeg\x00", "g.yaml:1: the file is not UTF-8"},
		{sampleConfig, "# nothing", "g.yaml:1: the file is empty"},
		{sampleConfig, "guardian: &a\n  <<: *a\n", "alias inside its own anchor"},
	} {
		_, err := Parse("g.yaml", []byte(strings.Replace(sampleConfig, c.old, c.wrong, 1)))
		if !errors.As(err, new(*Error)) || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("with %q:\n got %v\nexpected %s", c.wrong, err, c.expected)
		}
	}
}

func TestExpandedVariablesAreNotParsedAsYAML(t *testing.T) {
	t.Setenv("TRICKY", "a: b\n${HOME} #")
	for written, expected := range map[string]string{
		`x${TRICKY}y`: "xa: b\n${HOME} #y", `${UNSET:http://a:1}`: "http://a:1", `${UNSET:}`: "", `$${TRICKY} $1 ${1}`: "${TRICKY} $1 ${1}",
		EscapeVariables(`${A} $${B}`): "${A} $${B}",
	} {
		c, err := Parse("g.yaml", []byte("guardian: {servers: {a: {command: x, name: '"+written+"'}}}"))
		if err != nil || c.Servers["a"].Name != expected {
			t.Errorf("%s: got %+v, %v, expected %q", written, c, err, expected)
		}
	}
}

func TestDecodeConvertsTypesWithoutExpandingVariables(t *testing.T) {
	var got struct {
		Wait time.Duration   `yaml:"wait"`
		Tags []string        `yaml:"tags"`
		Any  json.RawMessage `yaml:"any"`
	}
	text := "wait: 2d\ntags: ${KEPT}\nany:\n  n: 9007199254740993 # it's exact\n  s: '1'\n  list: [TRUE, ~, 007, \"true\"]\n"
	if err := DecodeFile("f.yaml", []byte(text), &got); err != nil {
		t.Fatal(err)
	}
	if got.Wait != 48*time.Hour || !slices.Equal(got.Tags, []string{"${KEPT}"}) || string(got.Any) != `{"n":9007199254740993,"s":"1","list":[true,null,"007","true"]}` {
		t.Errorf("got %v %v %s", got.Wait, got.Tags, got.Any)
	}
}

func TestCommandArgumentThatExposesGatewayFilesIsRejected(t *testing.T) {
	root := t.TempDir()
	for _, dir := range []string{"conf/policies/team", "docs", "state"} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	file := filepath.Join(root, "conf", "g.yaml")
	if err := errors.Join(os.WriteFile(file, nil, 0o600), os.Symlink(filepath.Join(root, "state"), filepath.Join(root, "link"))); err != nil {
		t.Fatal(err)
	}
	for argument, refused := range map[string]bool{
		"../docs]": false, "-y]": false, "/], user: nobody": false,
		"/]": true, ".]": true, "policies/team]": true, "../state]": true, "--root=../link]": true, "../docs/..]": true,
	} {
		_, err := Parse(file, []byte("guardian: {data-dir: ../state/new, policy: {paths: policies}, servers: {a: {command: [x, "+argument+"}}}"))
		if refused != strings.Contains(fmt.Sprint(err), "would let callers reach") || !refused && err != nil {
			t.Errorf("%s: got %v", argument, err)
		}
	}
}

func TestRestartKeysIgnoreKeyOrder(t *testing.T) {
	parse := func(text string) *Config {
		c, err := Parse("g.yaml", []byte("guardian:\n"+text))
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	const auth = "  auth: {oidc: {issuer: 'https://a.example.com', audience: g}}\n  trusted-proxies: 192.0.2.0/24\n"
	before := parse(auth + "  servers: {a: {url: 'http://a', name: x}}")
	moved := parse("  servers: {a: {name: y, url: 'http://a'}}\n  audit: {capture: none}\n" + auth)
	changed := parse("  servers: {a: {url: 'http://b'}}\n" + strings.NewReplacer("g}", "h}", "24", "25").Replace(auth))
	if got := before.ListRestartKeys(moved); got != nil || !before.Servers["a"].HasSameConnection(moved.Servers["a"]) {
		t.Errorf("moving lines changed %v", got)
	}
	if got := before.ListRestartKeys(changed); !slices.Equal(got, []string{"trusted-proxies", "auth"}) || before.Servers["a"].HasSameConnection(changed.Servers["a"]) {
		t.Errorf("got %v", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sampleConfig)
	f.Add("guardian: {servers: {a: &x {command: [!!str 1, *x]}}, policy: {rules: [{name: a, action: deny}]}}")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "${file") {
			t.Skip()
		}
		if c, err := Parse("g.yaml", []byte(text)); c == nil && !errors.As(err, new(*Error)) {
			t.Errorf("a fault without a place: %v", err)
		}
	})
}

func TestCommandArgumentThatExposesKeyOrBundleIsRejected(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "own")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		"servers: {a: {url: 'https://a/mcp', tls: {cert: c.pem, key: '%s'}}, b: {command: [serve, '%s']}}",
		"policy: {bundle: {path: '%s', insecure-unsigned: true}}, servers: {b: {command: [serve, '%s']}}",
		"policy: {bundle: {url: 'https://a/b', public-key: '%s'}}, servers: {b: {command: [serve, '%s']}}",
	} {
		if _, err := Parse("g.yaml", fmt.Appendf(nil, "guardian: {"+text+"}", file, dir)); !strings.Contains(fmt.Sprint(err), "would let callers reach") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestDurationRoundTrips(t *testing.T) {
	for _, text := range []string{"500ms", "1.5s", "1m30s", "90m", "36h", "366d"} {
		if d, err := ParseDuration(text); err != nil || FormatDuration(d) != text {
			t.Errorf("%s became %s, %v", text, FormatDuration(d), err)
		}
	}
	if long, err := ParseDuration("213504d"); err != nil || long < 100*365*24*time.Hour {
		t.Errorf("more days than fit became %v, %v", long, err)
	}
}
