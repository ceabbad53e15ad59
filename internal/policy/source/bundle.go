package source

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"github.com/open-policy-agent/opa/v1/bundle"

	"mcp-guardian/internal/config"
)

// addBundle verifies an OPA bundle and adds its modules and data.
func (s *CompiledPolicy) addBundle(archive []byte) error {
	b := s.cfg.Policy.Bundle
	name := shortenPath(string(b.Path))
	if b.URL != "" {
		name = b.URL.Redacted()
	}
	content, err := readBundle(b, archive)
	if err != nil {
		return b.Errorf("the bundle %s is refused: %v", name, err)
	}
	for _, m := range content.Modules {
		if err := s.addModule(name+path.Join("/", m.Path), string(m.Raw), m.Parsed.RegoVersionSpan().Min()); err != nil {
			return err
		}
	}
	if len(s.Modules) == 0 && len(content.Data) == 0 {
		return b.Errorf("the bundle %s contains no Rego and no data", name)
	}
	s.bundleRevision = content.Manifest.Revision
	return s.addData(b.Pos, nil, content.Data)
}

func readBundle(b *config.Bundle, archive []byte) (*bundle.Bundle, error) {
	// OPA limits the size of each file, but not the total size.
	unpacked, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, errors.New(`not a .tar.gz file: expected the output of "opa build"`)
	}
	if size, _ := io.CopyN(io.Discard, unpacked, int64(b.MaxSize)+1); size > int64(b.MaxSize) {
		return nil, fmt.Errorf("uncompressed size is more than max-size (%v)", b.MaxSize)
	}
	reader := bundle.NewReader(bytes.NewReader(archive)).WithSizeLimitBytes(int64(b.MaxSize)).WithSkipBundleVerification(b.Unsigned)
	if !b.Unsigned {
		key, err := os.ReadFile(string(b.PublicKey))
		if err != nil {
			return nil, err
		}
		// When a key id is set, OPA also rejects an unsigned bundle.
		keys := map[string]*bundle.KeyConfig{"default": {Key: string(bytes.TrimPrefix(key, []byte("\uFEFF"))), Algorithm: string(b.Algorithm)}}
		reader = reader.WithBundleVerificationConfig(bundle.NewVerificationConfig(keys, "default", b.Scope, nil))
	}
	content, err := reader.Read()
	if err == nil && content.Type() != bundle.SnapshotBundleType {
		err = errors.New("delta bundles are not supported: expected a snapshot bundle")
	}
	return &content, err
}
