// Package bundle obtains the archive of an OPA bundle: it reads a local file, downloads a URL, caches the last
// valid download in data-dir, and polls for updates.
//
// The archive is opaque here. Package source verifies its signature and parses it.
package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/httptransport"
)

// downloadTimeout bounds one download, including its body.
const downloadTimeout = time.Minute

// IsRemote reports whether cfg sets policy.bundle.url.
func IsRemote(cfg *config.Config) bool {
	return cfg.Policy.Bundle != nil && cfg.Policy.Bundle.URL != ""
}

// ReadArchive returns the archive at policy.bundle.path or policy.bundle.url, or nil if cfg has no bundle.
// It neither reads nor writes the cache.
func ReadArchive(ctx context.Context, cfg *config.Config) ([]byte, error) {
	settings := cfg.Policy.Bundle
	if settings == nil {
		return nil, nil
	}
	if IsRemote(cfg) {
		archive, _, err := downloadArchive(ctx, cfg, "")
		return archive, err
	}
	archive, err := os.ReadFile(string(settings.Path))
	if err != nil {
		return nil, settings.At("path").Errorf("%v", err)
	}
	return archive, nil
}

// downloadArchive returns the archive at policy.bundle.url and its ETag. The archive is nil if cachedETag is
// still current. An error has the position of the url key and omits the URL's query, which may contain a secret.
func downloadArchive(ctx context.Context, cfg *config.Config, cachedETag string) ([]byte, string, error) {
	archive, etag, err := sendRequest(ctx, cfg, cachedETag)
	if err == nil {
		return archive, etag, nil
	}
	if urlError, ok := errors.AsType[*url.Error](err); ok {
		err = urlError.Err
	}
	settings := cfg.Policy.Bundle
	return nil, "", settings.At("url").Errorf("the bundle cannot be fetched from %s: %v", settings.URL.Redacted(), err)
}

func sendRequest(ctx context.Context, cfg *config.Config, cachedETag string) (archive []byte, etag string, err error) {
	settings := cfg.Policy.Bundle
	client, err := newClient(cfg)
	if err != nil {
		return nil, "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(settings.URL), nil)
	if err != nil {
		return nil, "", err
	}
	for name, value := range settings.Headers {
		request.Header.Set(name, string(value))
	}
	if cachedETag != "" {
		request.Header.Set("If-None-Match", cachedETag)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotModified && cachedETag != "":
		return nil, cachedETag, nil
	case response.StatusCode != http.StatusOK:
		return nil, "", fmt.Errorf("unexpected HTTP status %d", response.StatusCode)
	}
	archive, err = io.ReadAll(io.LimitReader(response.Body, int64(settings.MaxSize)+1))
	if len(archive) > int(settings.MaxSize) {
		return nil, "", fmt.Errorf("the response body exceeds policy.bundle.max-size (%v)", settings.MaxSize)
	}
	return archive, response.Header.Get("ETag"), err
}

// newClient returns a client for one download. The CA and client certificate files are read on each call.
func newClient(cfg *config.Config) (*http.Client, error) {
	tlsConfig, err := cfg.Policy.Bundle.TLS.LoadConfig()
	if err != nil {
		return nil, err
	}
	return &http.Client{
		Timeout: downloadTimeout,
		Transport: httptransport.New(httptransport.Options{
			TLS:                   tlsConfig,
			ConnectTimeout:        cfg.Limits.ConnectTimeout,
			ResponseHeaderTimeout: cfg.Limits.ConnectTimeout,
			DisableKeepAlives:     true,
			DisableCompression:    true,
			DisableHTTP2:          true,
		}),
		// A redirect could send policy.bundle.headers to another host.
		CheckRedirect: httptransport.RefuseRedirect,
	}, nil
}
