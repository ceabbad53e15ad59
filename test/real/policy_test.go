//go:build real

package real_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	h "mcp-guardian/test/harness"
)

// writeSigningKeys writes NAME.key and NAME.pem for each name, and returns their directory.
func writeSigningKeys(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		if err != nil {
			t.Fatal(err)
		}
		public, _ := x509.MarshalPKIXPublicKey(key.Public())
		h.WriteFile(t, dir, name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
		h.WriteFile(t, dir, name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})))
	}
	return dir
}

func TestThePolicyWorkflowWithStockOPA(t *testing.T) {
	g := h.StartGateway(t, "servers: {db-tools: {url: "+h.StartSampleDB(t)+"}}")
	g.CallTool("db-tools", "", "query_db", `{"sql":"SELECT 1"}`)
	g.CallTool("db-tools", "", "query_db", `{"sql":"DROP TABLE users"}`)
	g.Stop()
	keys, path := writeSigningKeys(t, "ours", "theirs"), []string{h.GetBinaryPath(""), h.GetToolPath(t, "bin"), os.Getenv("PATH")}
	testscript.Run(t, testscript.Params{Dir: "testdata/policy", Setup: func(env *testscript.Env) error {
		env.Setenv("PATH", strings.Join(path, string(os.PathListSeparator)))
		env.Setenv("HOME", env.WorkDir)
		env.Setenv("REGAL_DISABLE_VERSION_CHECK", "1")
		env.Setenv("PROJECT", h.GetProjectRoot())
		env.Setenv("KEYS", keys)
		env.Setenv("YESTERDAY", g.DataDir())
		return nil
	}})
}

func TestOPABundleActivatesWithoutRestart(t *testing.T) {
	keys, published := writeSigningKeys(t, "ours", "theirs"), t.TempDir()
	publish := func(tool, key string) {
		dir := t.TempDir()
		h.WriteFile(t, dir, "guardian.yaml", h.FormatConfig("policy: {rules: {name: no-"+tool+", action: DENY, keywords: "+tool+"}}"))
		if r := h.Run(t, dir, "", "policy", "compile", "--out", "build"); r.Code != 0 {
			t.Fatalf("%+v", r)
		}
		build := exec.Command(h.GetToolPath(t, "bin", "opa"), "build", "--bundle", "build", "--revision", tool, "--signing-key", filepath.Join(keys, key+".key"))
		build.Dir = dir
		if r := h.RunCommand(t, build); r.Code != 0 {
			t.Fatalf("%+v", r)
		}
		if err := os.Rename(filepath.Join(dir, "bundle.tar.gz"), filepath.Join(published, "bundle.tar.gz")); err != nil {
			t.Fatal(err)
		}
	}
	publish("echo", "ours")
	url := h.StartHTTPServer(t, http.FileServer(http.Dir(published)).ServeHTTP)
	g := h.StartGateway(t, "servers: {s: {"+h.NewServer(t, h.Streamable).Keys+"}}\n"+
		"policy: {bundle: {url: "+url+"/bundle.tar.gz, poll-interval: 50ms, public-key: "+filepath.Join(keys, "ours.pem")+"}}")
	denied := func(tool string) bool {
		return g.CallTool("s", "", tool, `{}`).Error.Get("data", "rule").EqualsString("no-" + tool)
	}
	if !denied("echo") || denied("pid") {
		t.Error("the first bundle is not in force")
	}

	publish("env", "theirs")
	g.WaitForLog("last valid bundle remains active.*is refused")
	if !denied("echo") || denied("env") {
		t.Error("a bundle with another's signature changed something")
	}

	publish("pid", "ours")
	g.WaitForLog(`msg=reloaded cause=bundle revision=pid\+`)
	if err := os.Remove(filepath.Join(published, "bundle.tar.gz")); err != nil {
		t.Fatal(err)
	}
	if g.Restart(); !g.Reload() || !denied("pid") || denied("echo") {
		t.Error("the second bundle did not outlive its server and a restart")
	}
}
