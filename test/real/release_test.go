//go:build real

package real_test

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	h "mcp-guardian/test/harness"
)

// mustRunCommand runs a command in a directory and returns what it printed.
func mustRunCommand(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	r := h.RunCommand(t, cmd)
	if r.Code != 0 {
		t.Fatalf("%v: %+v", command, r)
	}
	return r.Stdout
}

// checkInstalledBinary runs binary in front of the filesystem server, without a configuration or repository files.
func checkInstalledBinary(t *testing.T, binary string) {
	t.Helper()
	home, docs := t.TempDir(), t.TempDir()
	note := h.WriteFile(t, docs, "note.txt", "ask "+h.Secret)
	cmd := exec.Command(binary, "serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0",
		"--", "node", h.FindPackageScript(t, "server-filesystem"), docs)
	cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
	match := h.StartProcess(t, cmd).WaitForLog(`msg=ready url=(\S+) admin=(\S+)`)
	endpoint := match[1] + "/mcp/default"

	if r := runInspector(t, endpoint, "--method", "tools/call", "--tool-name", "read_text_file", "--tool-arg", "path="+note); !strings.Contains(r.Stdout, "ask "+h.Marker) {
		t.Errorf("reading gave %+v", r)
	}
	arguments := h.EncodeJSON(map[string]string{"path": note, "content": "rm -rf build"})
	written := h.PostMessage(t, endpoint+"/message", h.FormatToolCall("1", "write_file", arguments))
	if text, _ := os.ReadFile(note); string(text) != "rm -rf build" {
		t.Errorf("writing gave %v, and left %q", written, text)
	}
	denied := h.PostMessage(t, endpoint+"/message", h.FormatToolCall("2", "run_command", `{"command":"rm -rf build"}`))
	if !denied.Error.Get("data", "rule").EqualsString("block-destructive-commands") {
		t.Errorf("a destructive command gave %v", denied)
	}
	if r := h.DoRequest(t, "GET", match[2]+"/js/main.js", ""); !strings.Contains(r.Body, "signIn") {
		t.Errorf("the console is not in the binary: %v", r)
	}
}

func TestReleaseArchiveWorksInEmptyDirectory(t *testing.T) {
	dist, empty := t.TempDir(), t.TempDir()
	mustRunCommand(t, h.GetProjectRoot(), "make", "dist", "VERSION=v1.2.3", "DIST="+dist, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	name := "mcp-guardian_v1.2.3_" + runtime.GOOS + "_" + runtime.GOARCH
	archive, _ := os.ReadFile(filepath.Join(dist, name+".tar.gz"))
	if sums, _ := os.ReadFile(filepath.Join(dist, "SHA256SUMS")); string(sums) != fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name) {
		t.Errorf("the checksums are %q", sums)
	}
	mustRunCommand(t, empty, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
	dir := filepath.Join(empty, name)
	binary := filepath.Join(dir, "mcp-guardian")

	if version := mustRunCommand(t, dir, binary, "version"); !strings.HasPrefix(version, "mcp-guardian v1.2.3 ") {
		t.Errorf("the version is %q", version)
	}
	for _, file := range []string{"LICENSE", "docs/guardian.schema.json", "examples/data-flow.yaml", "completions/_mcp-guardian", "completions/mcp-guardian.fish", "completions/mcp-guardian.ps1"} {
		if info, err := os.Stat(filepath.Join(dir, file)); err != nil || info.Size() == 0 {
			t.Errorf("%s is missing or empty: %v", file, err)
		}
	}
	if got := mustRunCommand(t, dir, "bash", "-c", "source completions/mcp-guardian.bash && complete -p mcp-guardian && ./mcp-guardian __complete policy ev"); !strings.Contains(got, "\neval\t") {
		t.Errorf("completion gave %q", got)
	}
	if runtime.GOOS == "linux" {
		file, err := elf.Open(binary)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if file.Section(".interp") != nil {
			t.Error("the binary is not static")
		}
	}
	checkInstalledBinary(t, binary)
}

func TestGoInstallWorksInAFreshClone(t *testing.T) {
	clone, bin := t.TempDir(), t.TempDir()
	mustRunCommand(t, clone, "git", "clone", "--quiet", "file://"+filepath.ToSlash(h.GetProjectRoot()), ".")
	// -buildvcs=auto is the default, whatever GOFLAGS says. The test of the archive covers the slower build with PGO.
	mustRunCommand(t, clone, "env", "GOBIN="+bin, "go", "install", "-buildvcs=auto", "-pgo=off", "./cmd/mcp-guardian")
	commit := mustRunCommand(t, clone, "git", "describe", "--tags", "--always", "--abbrev=12")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(bin, "mcp-guardian")
	if version, expected := mustRunCommand(t, bin, binary, "version"), strings.TrimSpace(commit[strings.LastIndex(commit, "g")+1:]); !strings.Contains(version, expected) {
		t.Errorf("the version %q does not name %s", version, expected)
	}
	checkInstalledBinary(t, binary)
}
