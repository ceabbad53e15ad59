package policy

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	opabundle "github.com/open-policy-agent/opa/v1/bundle"

	"mcp-guardian/internal/policy/bundle"
	"mcp-guardian/internal/policy/policytest"
)

type bundleSigner struct{ private, public string }

func newSigner(t *testing.T) bundleSigner {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	public, _ := x509.MarshalPKIXPublicKey(key.Public())
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return bundleSigner{encode("PRIVATE KEY", private), encode("PUBLIC KEY", public)}
}

// buildBundle returns an archive that denies tool. The zero bundleSigner does not sign; change runs after signing.
func (s bundleSigner) buildBundle(t *testing.T, tool string, change func(*opabundle.Bundle)) string {
	b := opabundle.Bundle{
		Manifest: opabundle.Manifest{Revision: "v-" + tool},
		Data:     map[string]any{"tool": tool},
		Modules:  []opabundle.ModuleFile{{URL: "/r.rego", Path: "/r.rego", Raw: []byte("package guardian.rules.r\ndeny contains \"no\" if input.tool == data.tool\n")}},
	}
	if tool == "broken" {
		b.Modules[0].Raw = []byte("package guardian.rules.r\ndeny if input.role\n")
	}
	if s.private != "" {
		if err := b.GenerateSignature(opabundle.NewSigningConfig(s.private, "ES256", ""), "any", false); err != nil {
			t.Fatal(err)
		}
	}
	if change != nil {
		change(&b)
	}
	var archive bytes.Buffer
	if err := opabundle.NewWriter(&archive).DisableFormat(true).Write(b); err != nil {
		t.Fatal(err)
	}
	return archive.String()
}

func TestBundleRequiresValidSignature(t *testing.T) {
	key := newSigner(t)
	load := func(archive, more string) (*Stage, error) {
		return loadStage(t, "bundle: {path: b.tar.gz, public-key: key.pem, algorithm: es256"+more+"}, rules: {name: local, action: DENY, tools: y}", "b.tar.gz", archive, "key.pem", key.public)
	}
	s, err := load(key.buildBundle(t, "x", nil), "")
	if err != nil {
		t.Fatal(err)
	}
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "x", "{}"), "deny r")
	policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, "y", "{}"), "deny local")
	if !strings.HasPrefix(s.Revision(), "v-x+") || !slices.Contains(s.cfg.WatchedPaths(), string(s.cfg.Policy.Bundle.PublicKey)) {
		t.Errorf("the revision is %s and the files are %q", s.Revision(), s.cfg.WatchedPaths())
	}
	for _, c := range [][3]string{
		{newSigner(t).buildBundle(t, "x", nil), "", "verify"},
		{bundleSigner{}.buildBundle(t, "x", nil), "", "missing .signatures.json"},
		{key.buildBundle(t, "x", func(b *opabundle.Bundle) { b.Data["tool"] = "z" }), "", "digest mismatch"},
		{key.buildBundle(t, "x", func(b *opabundle.Bundle) { b.Modules = nil }), "", "not found in the target bundle"},
		{key.buildBundle(t, "x", nil), ", scope: production", "scope mismatch"},
		{key.buildBundle(t, strings.Repeat("x", 1<<20), nil), ", max-size: 64KiB", "more than max-size"},
		{"<html>", "", "not a .tar.gz"},
	} {
		_, err := load(c[0], c[1])
		expectError(t, err, "guardian.yaml:6: the bundle", "is refused", c[2])
	}
	_, err = loadStage(t, "bundle: {path: b.tar.gz}")
	expectError(t, err, "needs public-key")
	policytest.ExpectOutcome(t, newStage(t, "bundle: {path: b, insecure-unsigned: true}", "b", bundleSigner{}.buildBundle(t, "x", nil)), policytest.NewToolCall(alice, "x", "{}"), "deny r")
}

// A logLineChannel sends each log line to a waiting receiver, and drops it if there is none.
type logLineChannel chan string

func (l logLineChannel) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestPollingReplacesBundleOnlyWithValidOne(t *testing.T) {
	key := newSigner(t)
	var served atomic.Value
	unchanged := make(logLineChannel)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		archive := served.Load().(string)
		switch tag := fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(archive))); {
		case archive == "" || r.Header.Get("Authorization") != "Bearer t":
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.Header.Get("If-None-Match") == tag:
			_, _ = unchanged.Write(nil)
			w.WriteHeader(http.StatusNotModified)
		default:
			w.Header().Set("ETag", tag)
			_, _ = w.Write([]byte(archive))
		}
	}))
	defer server.Close()
	cfg, err := policytest.ParseConfig(t, `bundle: {url: "`+server.URL+`/b?sig=hunter2", headers: {Authorization: Bearer t}, poll-interval: 5ms, public-key: key.pem, algorithm: ES256}`, "key.pem", key.public)
	if err != nil {
		t.Fatal(err)
	}
	logged := make(logLineChannel)
	reload := func(denied string) *Stage {
		s, err := New(t.Context(), cfg, slog.New(slog.NewTextHandler(logged, nil)))
		if err != nil {
			t.Fatal(err)
		}
		policytest.ExpectOutcome(t, s, policytest.NewToolCall(alice, denied, "{}"), "deny r")
		return s
	}
	served.Store("")
	_, err = New(t.Context(), cfg, nil)
	expectError(t, err, "cannot be fetched", "503")

	served.Store(key.buildBundle(t, "one", nil))
	first, changes, done := reload("one"), make(chan bool, 9), make(chan bool)
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer close(done)
		bundle.PollBundle(ctx, cfg, first.log, first, func() { changes <- true })
	}()
	<-unchanged
	for cause, archive := range map[string]string{"503": "", "verify": newSigner(t).buildBundle(t, "two", nil), "input.role": key.buildBundle(t, "broken", nil)} {
		served.Store(archive)
		for line := ""; !strings.Contains(line, cause); {
			line = <-logged
			if strings.Contains(line, "hunter2") {
				t.Error("the log holds the URL's query")
			}
		}
		reload("one")
	}
	served.Store(key.buildBundle(t, "two", nil))
	<-changes
	stop()
	<-done
	server.Close()
	if reload("two"); len(changes) > 0 {
		t.Error("a bundle that was refused counted as a change")
	}
}
