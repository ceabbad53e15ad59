package bundle

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"time"

	"mcp-guardian/internal/config"
)

// A Policy is the compiled policy whose bundle is polled.
type Policy interface {
	// BundleDigest returns the SHA-256 digest of the archive that the policy was compiled from.
	BundleDigest() [sha256.Size]byte
	// ValidateBundle returns an error if archive fails signature verification or compilation.
	ValidateBundle(archive []byte) error
}

// PollBundle downloads the remote bundle every policy.bundle.poll-interval until ctx is done. When the archive changes and
// active accepts it, Poll caches it and calls onChange. A failed download or an invalid archive is logged and leaves
// the cache unchanged. If cfg has no remote bundle, Poll returns at once.
func PollBundle(ctx context.Context, cfg *config.Config, log *slog.Logger, active Policy, onChange func()) {
	if !IsRemote(cfg) {
		return
	}
	p := poller{cfg: cfg, policy: active, onChange: onChange, cachedDigest: active.BundleDigest()}
	for {
		err := p.updateCache(ctx)
		if err != nil && ctx.Err() == nil {
			log.Error("policy bundle update failed; the last valid bundle remains active", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(cfg.Policy.Bundle.PollInterval):
		}
	}
}

type poller struct {
	cfg          *config.Config
	policy       Policy
	onChange     func()
	cachedDigest [sha256.Size]byte
	cachedETag   string
}

// updateCache polls once. It stores the ETag only of a valid archive, so an invalid one is reported on every poll.
func (p *poller) updateCache(ctx context.Context) error {
	archive, etag, err := downloadArchive(ctx, p.cfg, p.cachedETag)
	if err != nil {
		return err
	}
	if digest := sha256.Sum256(archive); archive != nil && digest != p.cachedDigest {
		if err := p.policy.ValidateBundle(archive); err != nil {
			return err
		}
		if err := writeCache(p.cfg, archive); err != nil {
			return err
		}
		p.cachedDigest = digest
		p.onChange()
	}
	p.cachedETag = etag
	return nil
}
