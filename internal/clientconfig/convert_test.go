package clientconfig

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/config"
)

// convertList converts text as the file at name in directory. It returns the conversion and the configuration's text.
func convertList(t rapid.TB, directory, name, text string) (*Conversion, string) {
	t.Helper()
	path := filepath.Join(directory, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	conversion, err := Convert(path, Options{
		ConfigFile:   filepath.Join(directory, "guardian", "guardian.yaml"),
		EndpointURL:  "http://127.0.0.1:8080/mcp",
		DetectSecret: func(string) bool { return false },
	})
	if err != nil {
		t.Fatal(err)
	}
	servers, err := conversion.FormatServers("    ")
	if err != nil {
		t.Fatal(err)
	}
	return conversion, "guardian:\n  servers:\n" + servers
}

func loadServers(t rapid.TB, text string) map[string]*config.Server {
	t.Helper()
	cfg, err := config.Parse("guardian.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return cfg.Servers
}

func TestSecretsBecomeVariables(t *testing.T) {
	for _, entry := range []string{
		`"command": "s", "env": {"ANYTHING": "hunter"}`,
		`"command": "s", "env": {"DB_PASSWORD": "/hunter"}`,
		`"command": "s", "env": {"API_KEYS": "/hunter"}`,
		`"command": "s", "env": {"DB_PSW": "/hunter"}`,
		`"command": "s", "env": {"HASH_SALT": "/hunter"}`,
		`"command": "s", "env": {"SLACK_WEBHOOK": "https://example.com/hunter"}`,
		`"command": "s", "env": {"DB_HOST": "user:hunter@db"}`,
		`"command": "s", "env": {"TOKEN": "${TOKEN:-hunter}"}`,
		`"command": "s", "env": {"DB": "postgres://u:hunter@${env:HOST}/db"}`,
		`"command": "s", "args": ["--api-key", "hunter"]`,
		`"command": "s", "args": ["--password", "--hunter"]`,
		`"command": "s", "args": ["--token", "hunter=="]`,
		`"command": "s", "args": ["--accessToken=hunter"]`,
		`"command": "s", "args": ["-p", "hunter"]`,
		`"command": "s", "args": ["-u", "admin:hunter"]`,
		`"command": "s", "args": ["postgres://u:hunter@db/x"]`,
		`"command": "s", "args": ["u:hunter@tcp(db)/x"]`,
		`"command": "s", "args": ["Server=db;Password=hunter"]`,
		`"command": "s", "args": ["--config", "{\"apiKey\":\"hunter\"}"]`,
		`"command": "s", "args": ["--header", "X-Team: hunter"]`,
		`"command": "s", "args": ["hunter7Kq2Lm9Xw4Zp"]`,
		`"command": "s", "args": ["localhost", "5432", "hunter"]`,
		`"command": "s", "args": ["--verbose=1", "db.example.com", "hunter2!"]`,
		`"command": "npx", "args": ["-y", "pgtool", "hunter"]`,
		`"command": "/usr/bin/python3", "args": ["-m", "pgtool", "hunter"]`,
		`"command": "docker", "args": ["run", "-i", "--rm", "--network", "host", "pgtool", "stdio", "hunter"]`,
		`"command": "uvx pgtool hunter"`,
		`"command": "s", "args": ["sqlserverhunter"]`,
		`"command": "s", "args": ["hunter-Server-2027!"]`,
		`"command": "s", "args": ["hunter.Two"]`,
		`"command": "cmd", "args": ["/c", "npx", "-y", "pgtool", "hunter"]`,
		`"command": "s --token hunter"`,
		`"command": "sh", "args": ["-c", "s --token hunter"]`,
		`"command": "sh", "args": ["-c", "cd /srv && ANYTHING=hunter s"]`,
		`"command": "sh", "args": ["-c", "s --pat hunter"]`,
		`"command": "sh", "args": ["-c", "s -u root -phunter"]`,
		`"command": "env ANYTHING=hunter s", "args": ["x"]`,
		`"command": "s", "args": ["-uroot", "-phunter"]`,
		`"command": "s", "args": ["-U", "sa", "-P", "hunter"]`,
		`"command": "s", "args": ["scott/hunter@db:1521/XE"]`,
		`"command": "s", "args": ["--config", "{\"pat\":\"hunter\"}"]`,
		`"command": "docker", "args": ["run", "-e", "ANYTHING=hunter", "image"]`,
		`"command": "npx", "args": ["mcp-remote", "https://example.com/mcp", "--header", "X-Team:${A}"], "env": {"A": "hunter"}`,
		`"url": "https://example.com/mcp?k=hunter"`,
		`"url": "https://hunter@example.com/mcp"`,
		`"url": "https://example.com/s/hunter7Kq2Lm9Xw4Zp/mcp"`,
		`"url": "https://example.com/mcp", "headers": {"X-Team": "hunter"}`,
		`"url": "https://example.com/mcp", "headers": {"Authorization": "Bearer hunter"}`,
	} {
		conversion, text := convertList(t, t.TempDir(), "mcp.json", `{"mcpServers": {"a": {`+entry+`}}}`)
		variables := conversion.ListVariables()
		if output := fmt.Sprint(text, variables, conversion.Warnings); strings.Contains(output, "hunter") || len(variables) != 1 {
			t.Errorf("%s: expected one variable and no secret, got\n%s", entry, output)
		}
	}
}

func TestSecretsThatResemblePathsBecomeVariables(t *testing.T) {
	for _, secret := range []string{"/Xk9/a2Qz", "/Xk9!a$Qz", `\Xk9a2Qz`, "/Xk9+8sLq/0aZx7Qw", "Xk9/8sLq+0aZx7Qw", "/Xk9/word/Qw=="} {
		for _, entry := range []string{
			`"command": "s", "env": {"DB_PASSWORD": %q}`,
			`"command": "s", "env": {"ANYTHING": %q}`,
			`"command": "s", "env": {"TOKEN_FILE": %q}`,
			`"command": "s", "args": ["--anything", %q]`,
			`"command": "s", "args": ["localhost", "5432", %q]`,
			`"url": "https://example.com/mcp", "headers": {"X-Team": %q}`,
		} {
			entry = fmt.Sprintf(entry, secret)
			conversion, text := convertList(t, t.TempDir(), "mcp.json", `{"mcpServers": {"a": {`+entry+`}}}`)
			if strings.Contains(text, "Xk9") || len(conversion.ListVariables()) != 1 {
				t.Errorf("%s: expected one variable and no secret, got\n%s", entry, text)
			}
		}
	}
}

func TestRandomBase64ThatStartsWithASlashIsASecret(t *testing.T) {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
	const sampleCount, maxMisses = 3000, 9 // a value can have one letter case, or two words, by chance
	classifier := secretClassifier{detectSecret: func(string) bool { return false }}
	random := rand.New(rand.NewPCG(1, 2))
	for _, length := range []int{16, 20, 24} {
		var misses []string
		for range sampleCount {
			value := []byte("/")
			for len(value) < length {
				value = append(value, alphabet[random.IntN(len(alphabet))])
			}
			if !classifier.isSecretSetting("STORE", string(value)) {
				misses = append(misses, string(value))
			}
		}
		if len(misses) > maxMisses {
			t.Errorf("%d of %d values were classified as paths: %q", len(misses), sampleCount, misses[:maxMisses])
		}
	}
}

func TestPasswordsWithASlashAndANumberedWordBecomeVariables(t *testing.T) {
	for _, password := range []string{"SA/Summer2024", "Welcome1/X9z!", "S3/Welcome1", "/Summer2024", "/Xk9/hunter2", "k:/Xk9a2Qz!"} {
		_, text := convertList(t, t.TempDir(), "mcp.json",
			fmt.Sprintf(`{"mcpServers": {"a": {"command": "s", "args": ["--conn", %q], "env": {"STORE": %[1]q}}}}`, password))
		if strings.Contains(text, password) {
			t.Errorf("%s is in\n%s", password, text)
		}
	}
}

func TestPathsUnderTheNamesOfFilesStayInTheFile(t *testing.T) {
	for _, name := range []string{"TOKEN_FILE", "SSH_KEY_PATH", "GOOGLE_APPLICATION_CREDENTIALS", "STORE"} {
		for _, path := range []string{
			"/run/secrets/db", "/Users/Al2/sa.json", "/s3/v1", "/MyData", "/srv/C++/V2", `C:\Users\Al2\K8s`, "~/K8s", "./K8s",
			`C:\Python312`, `D:\AI\v2`, "E:/AI/v2", "/c/GitHub/App2", `\\NAS01\MyShare`,
			"/home/user1/MyProject2", "/Volumes/SSD1/AI/v2", "/projects/App2/build", "/workspace1/project2",
		} {
			_, text := convertList(t, t.TempDir(), "mcp.json",
				fmt.Sprintf(`{"mcpServers": {"a": {"command": "s", "env": {%q: %q}}}}`, name, path))
			if !strings.Contains(text, strings.ReplaceAll(path, `\`, `\\`)) {
				t.Errorf("%s=%s is not in\n%s", name, path, text)
			}
		}
	}
}

func TestSettingsStayInTheFile(t *testing.T) {
	command := []string{
		"npx", "-y", "-p", "@modelcontextprotocol/server-filesystem@2026.1.14", "/srv/docs", `C:\Users\me`, "--port=3001",
		"--key-file", "/etc/tls/a.pem", "--no-auth", "--read-only", "postgres://localhost:5432/db", "ghcr.io/a/b:1.2",
		"-e", "GITHUB_TOKEN", "git+https://example.com/a/b@main", "-port", "3001", "-P", "3306",
		"mcp/git@sha256:0123", "/srv/My Documents", "stdio", "mcp-server-git", "notes.db", "10.0.0.5:5432", ".",
		"cd /srv && LOG_LEVEL=info s --read-only",
	}
	environment := map[string]config.Secret{"LOG_LEVEL": "info", "DEBUG": "true", "DB_PORT": "5432", "STORE": "/var/a.json"}
	arguments, _ := json.Marshal(command[1:])
	_, text := convertList(t, t.TempDir(), "mcp.json", `{"mcpServers": {"a": {"command": "npx", "args": `+string(arguments)+
		`, "env": {"LOG_LEVEL": "info", "DEBUG": true, "DB_PORT": 5432, "STORE": "/var/a.json", "UNSET": null}}}}`)
	if server := loadServers(t, text)["a"]; !slices.Equal(server.Command, command) || !reflect.DeepEqual(server.Env, environment) {
		t.Errorf("the command or environment changed:\n%s", text)
	}
}

func TestVariableSyntaxDependsOnTheClient(t *testing.T) {
	t.Setenv("NAME", "value")
	const entry = `{"a": {"command": "s", "args": ["${NAME}", "${env:NAME}", "${OTHER:-x}", "$NAME", "${file:/x}"]}}`
	for name, test := range map[string]struct{ key, expected string }{
		".mcp.json":                  {"mcpServers", "s value value x $NAME ${file:/x}"},
		".cursor/mcp.json":           {"mcpServers", "s ${NAME} value ${OTHER:-x} $NAME ${file:/x}"},
		".vscode/mcp.json":           {"servers", "s ${NAME} value ${OTHER:-x} $NAME ${file:/x}"},
		"claude_desktop_config.json": {"mcpServers", "s ${NAME} ${env:NAME} ${OTHER:-x} $NAME ${file:/x}"},
	} {
		_, text := convertList(t, t.TempDir(), name, `{"`+test.key+`": `+entry+`}`)
		if actual := strings.Join(loadServers(t, text)["a"].Command, " "); actual != test.expected {
			t.Errorf("%s: got %q, expected %q", name, actual, test.expected)
		}
	}
}

func TestInputsDoNotTakeTheNamesOfSystemVariables(t *testing.T) {
	for _, name := range []string{"USER", "PWD"} {
		t.Setenv(name, "of the shell")
	}
	conversion, text := convertList(t, t.TempDir(), "mcp.json", `{"inputs": [{"id": "user", "default": "postgres"}],
		"servers": {"a": {"command": "s", "args": ["--user", "${input:user}", "${input:pwd}", "${env:USER}"]}}}`)
	t.Setenv(conversion.ListVariables()[0].Name, "of the input")
	expected := []string{"s", "--user", "postgres", "of the input", "of the shell"}
	if command := loadServers(t, text)["a"].Command; !slices.Equal(command, expected) || os.Getenv("PWD") != "of the shell" {
		t.Errorf("got the command %q from\n%s", command, text)
	}
}

func TestTextStaysText(t *testing.T) {
	directory := t.TempDir()
	pieces := []string{
		"$", "${", "}", "${HOME}", "${file:x}", "$$", "\n", "\r", "\t", " ", "#", ": ", "- ", "'", `"`, `\`, "*", "&", "!",
		"null", "~", "007", "<<", "é", "\u2028", "\u0085", "\uFEFF", "[", ",",
	}
	rapid.Check(t, func(t *rapid.T) {
		original := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 6).Draw(t, "pieces"), "")
		if original == "~" {
			t.Skip("the home directory contains the data-dir, so the configuration does not load")
		}
		quoted, _ := json.Marshal(original)
		conversion, text := convertList(t, directory, "claude_desktop_config.json",
			fmt.Sprintf(`{"mcpServers": {%s: {"command": "s", "args": [%[1]s]}}}`, quoted))
		if len(conversion.ListVariables()) > 0 {
			t.Skip("classified as a secret")
		}
		id := conversion.GetSampleServerID()
		server := loadServers(t, text)[id]
		if !slices.Equal(server.Command, []string{"s", original}) || server.Name != original && id != original {
			t.Fatalf("got the command %q and name %q from\n%s", server.Command, server.Name, text)
		}
	})
}

func TestServerIDsAreValidAndDistinct(t *testing.T) {
	var entries []rawEntry
	for _, name := range []string{"My DB", "my-db", "my/db", "health", "数据", "a__b", "Git", "git", strings.Repeat("x", 70)} {
		entries = append(entries, rawEntry{name: name})
	}
	expected := []string{"my-db-2", "my-db", "my-db-3", "health-2", "server", "a-b", "Git", "git-2", strings.Repeat("x", 40)}
	if ids := assignServerIDs(entries); !slices.Equal(ids, expected) {
		t.Errorf("got %q, expected %q", ids, expected)
	}
}

func FuzzParseDocument(f *testing.F) {
	f.Add([]byte(`{"servers": {"a": {"command": "npx", "args": ["mcp-remote", "u", "--header", "A:${B}",],}}} // c`))
	f.Fuzz(func(_ *testing.T, data []byte) {
		parsed, err := parseDocument(data)
		if err != nil {
			return
		}
		for _, raw := range parsed.Servers {
			if entry, err := parseEntry(raw); err == nil {
				entry.unwrapMCPRemote()
			}
		}
	})
}
