package test

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"

	h "mcp-guardian/test/harness"
)

// A tutorialSession executes the code blocks of docs/tutorial.md in one shell.
type tutorialSession struct {
	t           *testing.T
	shell       *interp.Runner
	output      *os.File // standard output and standard error of the current command
	environment []string
	gateway     *h.Gateway
	traceIDs    map[string]string // the actual trace ID for each one on the page
}

func TestTutorialRunsFromTopToBottom(t *testing.T) {
	t.Parallel()
	page := readTextFile(t, h.GetProjectRoot(), "docs", "tutorial.md")
	// A block that is a file's content follows a paragraph that ends in the file's name.
	blocks := regexp.MustCompile("(?s)(?:`([^`\n]+)`:\n\n)?```(\\w+)\n(.*?)```\n").FindAllStringSubmatch(page, -1)
	if fenceCount := strings.Count(page, "```"); len(blocks) == 0 || 2*len(blocks) != fenceCount {
		t.Fatalf("matched %d code blocks, but the page has %d fences", len(blocks), fenceCount)
	}
	s := newTutorialSession(t)
	for _, block := range blocks {
		switch fileName, language, content := block[1], block[2], block[3]; {
		case language == "console":
			s.runTranscript(content)
		case language == "sh":
			s.runScript(content)
		case language == "diff":
			s.applyConfigDiff(content)
		case fileName != "":
			h.WriteFile(t, s.shell.Dir, fileName, content)
		default:
			t.Fatalf("a %s block is not a command, a diff or a named file:\n%s", language, content)
		}
	}
	if exitCode := s.gateway.Stop(); exitCode != 0 {
		t.Errorf("the gateway exited with %d, expected 0", exitCode)
	}
}

func newTutorialSession(t *testing.T) *tutorialSession {
	t.Helper()
	home := t.TempDir()
	output, err := os.OpenFile(filepath.Join(home, "output"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { output.Close() })
	s := &tutorialSession{t: t, output: output, traceIDs: map[string]string{}}
	searchPath := h.GetBinaryPath("") + string(os.PathListSeparator) + os.Getenv("PATH")
	s.environment = append(os.Environ(), "HOME="+home, "XDG_STATE_HOME="+home, "PATH="+searchPath)
	s.shell, err = interp.New(interp.Dir(home), interp.Env(expand.ListEnviron(s.environment...)),
		interp.StdIO(nil, output, output), interp.ExecHandlers(s.interceptCommands))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// interceptCommands replaces the commands that would write outside the test, block, or need a fixed port.
func (s *tutorialSession) interceptCommands(next interp.ExecHandlerFunc) interp.ExecHandlerFunc {
	return func(ctx context.Context, args []string) error {
		switch {
		case slices.Equal(args, []string{"go", "install", "./cmd/..."}):
			return nil // h.Main has built these packages
		case slices.Equal(args, []string{"mcp-guardian", "serve"}):
			s.startGateway()
			_, err := s.output.WriteString(s.gateway.Log())
			return err
		case len(args) == 5 && args[0] == "curl" && args[1] == "-s" && args[3] == "-d":
			url := strings.Replace(args[2], "localhost:8080", s.gateway.URL, 1)
			reply := h.DoRequest(s.t, http.MethodPost, url, args[4],
				"Content-Type: application/x-www-form-urlencoded", "Accept: */*")
			_, err := s.output.WriteString(reply.Body)
			return err
		}
		return next(ctx, args)
	}
}

// startGateway runs "mcp-guardian serve" in the background, on free ports.
func (s *tutorialSession) startGateway() {
	config := readTextFile(s.t, s.shell.Dir, "guardian.yaml")
	h.WriteFile(s.t, s.shell.Dir, "guardian.yaml",
		strings.Replace(config, "guardian:\n", "guardian:\n  listen: 127.0.0.1:0\n  admin: {listen: '127.0.0.1:0'}\n", 1))
	cmd := exec.Command(h.GetBinaryPath("mcp-guardian"), "serve")
	cmd.Dir, cmd.Env = s.shell.Dir, s.environment
	s.gateway = startGatewayProcess(s.t, cmd)
	s.gateway.WaitForLog(`For your MCP client`)
}

// runScript runs shell code, which must succeed, and returns its output.
func (s *tutorialSession) runScript(script string) string {
	for shownID, actualID := range s.traceIDs {
		script = strings.ReplaceAll(script, shownID, actualID)
	}
	program, err := syntax.NewParser(syntax.Variant(syntax.LangPOSIX)).Parse(strings.NewReader(script), "tutorial.md")
	if err != nil {
		s.t.Fatal(err)
	}
	if err := s.output.Truncate(0); err != nil {
		s.t.Fatal(err)
	}
	err = s.shell.Run(s.t.Context(), program)
	output := readTextFile(s.t, s.output.Name())
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

// runTranscript runs each line that starts with "$ ", and compares its output with the lines that follow.
func (s *tutorialSession) runTranscript(transcript string) {
	for _, step := range strings.Split("\n"+transcript, "\n$ ")[1:] {
		command, expected, _ := strings.Cut(step, "\n")
		actual := s.runScript(command)
		pattern, shownIDs := compileOutputPattern(expected)
		match := pattern.FindStringSubmatch(collapseSpaces(actual))
		if match == nil {
			s.t.Fatalf("%s printed:\n%s\nexpected:\n%s", command, actual, expected)
		}
		for i, shownID := range shownIDs {
			s.traceIDs[shownID] = match[i+1]
		}
	}
}

// compileOutputPattern converts shown output to a pattern with one group for each trace ID.
// "…" matches any text, and a timestamp matches any other.
func compileOutputPattern(shown string) (pattern *regexp.Regexp, traceIDs []string) {
	const traceIDPattern, timestampPattern = `[0-9a-f]{32}`, `\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d`
	traceID := regexp.MustCompile(traceIDPattern)
	text := regexp.QuoteMeta(collapseSpaces(shown))
	text = regexp.MustCompile(`\s*…\s*`).ReplaceAllLiteralString(text, `(?s:.*?)`)
	text = regexp.MustCompile(timestampPattern).ReplaceAllLiteralString(text, timestampPattern)
	text = traceID.ReplaceAllLiteralString(text, "("+traceIDPattern+")")
	return regexp.MustCompile("^" + text + "$"), traceID.FindAllString(shown, -1)
}

// collapseSpaces removes the padding of table columns, whose width depends on their content.
func collapseSpaces(text string) string {
	return regexp.MustCompile(` +`).ReplaceAllString(strings.TrimSpace(text), " ")
}

// applyConfigDiff applies one hunk to guardian.yaml, and reloads the gateway if it is running.
func (s *tutorialSession) applyConfigDiff(hunk string) {
	var before, after strings.Builder
	for line := range strings.Lines(hunk) {
		if line[0] != '+' {
			before.WriteString(line[1:])
		}
		if line[0] != '-' {
			after.WriteString(line[1:])
		}
	}
	config := readTextFile(s.t, s.shell.Dir, "guardian.yaml")
	if count := strings.Count(config, before.String()); count != 1 {
		s.t.Fatalf("the hunk matches guardian.yaml %d times, expected once:\n%s", count, hunk)
	}
	h.WriteFile(s.t, s.shell.Dir, "guardian.yaml", strings.Replace(config, before.String(), after.String(), 1))
	if s.gateway != nil && !s.gateway.Reload() {
		s.t.Fatalf("the gateway refused to reload after this hunk:\n%s", hunk)
	}
}
