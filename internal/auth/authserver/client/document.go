package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/httptransport"
)

// Limits of the metadata document fetch, which any caller can trigger.
const (
	maxDocumentURLSize   = 256
	maxDocumentSize      = 16 << 10 // also bounds the response header
	documentFetchTimeout = 5 * time.Second
	maxCachedDocuments   = 1000
	minDocumentTTL       = time.Minute
	maxDocumentTTL       = time.Hour
	maxFetchesPerSecond  = 10 // with documentFetchTimeout, this bounds concurrent fetches too
	maxFetchBurst        = 20
	failureLogInterval   = 10 * time.Second // minimum interval between two logged fetch failures
)

// A documentFetcher fetches and caches Client ID Metadata Documents.
type documentFetcher struct {
	settings    *config.MetadataDocuments
	schemes     []string
	client      *http.Client
	log         *slog.Logger
	logThrottle rate.Sometimes
	limiter     *rate.Limiter
	fetches     singleflight.Group
	cache       *lru.Cache[string, cachedDocument]
}

type cachedDocument struct {
	client    *Client
	expiresAt time.Time
}

func newDocumentFetcher(settings *config.MetadataDocuments, schemes []string, log *slog.Logger) (*documentFetcher, error) {
	tlsConfig, err := settings.TLS.LoadConfig()
	if err != nil {
		return nil, err
	}
	f := &documentFetcher{
		settings: settings, schemes: schemes, log: log,
		logThrottle: rate.Sometimes{Interval: failureLogInterval},
		limiter:     rate.NewLimiter(maxFetchesPerSecond, maxFetchBurst),
	}
	f.cache, _ = lru.New[string, cachedDocument](maxCachedDocuments) // fails only for a size below 1
	transport := httptransport.New(httptransport.Options{
		TLS: tlsConfig, MaxResponseHeaderBytes: maxDocumentSize, ConnectTimeout: documentFetchTimeout,
		DisableKeepAlives: true, DisableCompression: true, Control: f.checkDialAddress,
	})
	// A proxy would resolve the name itself, after the address check.
	transport.Proxy = nil
	f.client = &http.Client{Transport: transport, Timeout: documentFetchTimeout, CheckRedirect: httptransport.RefuseRedirect}
	return f, nil
}

// checkDialAddress is a net.Dialer.Control function. It runs on each resolved address just before the connection,
// so a second DNS answer cannot bypass it.
func (f *documentFetcher) checkDialAddress(_, hostPort string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(hostPort)
	if err != nil {
		return err
	}
	isAllowed := func(network config.Network) bool { return network.Contains(target.Addr().Unmap()) }
	if !httptransport.IsPublicAddress(target.Addr()) && !slices.ContainsFunc(f.settings.PrivateNetworks, isAllowed) {
		return fmt.Errorf("%s is not a public address, and is not in metadata-documents.private-networks", target.Addr())
	}
	return nil
}

func (f *documentFetcher) resolveClient(ctx context.Context, clientID string, isSignedIn bool) (*Client, error) {
	host, err := parseDocumentHost(clientID)
	if err != nil {
		return nil, err
	}
	isHost := func(allowed string) bool { return strings.EqualFold(allowed, host) }
	if len(f.settings.Hosts) > 0 && !slices.ContainsFunc(f.settings.Hosts, isHost) {
		return nil, errors.New("the host of client_id is not in metadata-documents.hosts")
	}
	cached, isKnown := f.cache.Get(clientID)
	if isKnown && time.Now().Before(cached.expiresAt) {
		return cached.client, nil
	}
	// A flood of new URLs must not block a client that is in use.
	if !isKnown && !isSignedIn && !f.limiter.Allow() {
		return nil, fmt.Errorf("%w: more than %d fetches a second", ErrUnavailable, maxFetchesPerSecond)
	}
	result, err, _ := f.fetches.Do(clientID, func() (any, error) {
		c, err := f.fetchDocument(context.WithoutCancel(ctx), clientID, host)
		if err != nil {
			f.cache.Remove(clientID)
		}
		return c, err
	})
	c, _ := result.(*Client)
	return c, err
}

// parseDocumentHost validates clientID as the URL of a metadata document, and returns its host name.
func parseDocumentHost(clientID string) (string, error) {
	parsed, err := url.Parse(clientID)
	switch {
	case len(clientID) > maxDocumentURLSize:
		return "", fmt.Errorf("client_id is longer than %d bytes", maxDocumentURLSize)
	case err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || !config.IsURIText(clientID):
		return "", errors.New("client_id is not a valid HTTPS URL")
	case parsed.User != nil || strings.Contains(clientID, "#"):
		return "", errors.New("client_id must not have a user name or a fragment")
	case parsed.Path == "" || strings.Contains(parsed.Path+"/", "/./") || strings.Contains(parsed.Path+"/", "/../"):
		return "", errors.New("client_id must have a path without dot segments")
	}
	return parsed.Hostname(), nil
}

// fetchDocument fetches, validates and caches the document at clientID.
func (f *documentFetcher) fetchDocument(ctx context.Context, clientID, host string) (*Client, error) {
	body, header, err := f.downloadDocument(ctx, clientID)
	if err != nil {
		// The cause would tell the caller which internal names resolve, so only the log has it.
		f.logThrottle.Do(func() { f.log.Warn("cannot fetch a client's metadata document", "host", host, "error", err) })
		return nil, fmt.Errorf("%w; the gateway's log has the cause", ErrUnavailable)
	}
	c, err := parseDocument(body, clientID, f.schemes)
	if err != nil {
		return nil, fmt.Errorf("the client's metadata document is invalid: %w", err)
	}
	f.cache.Add(strings.Clone(clientID), cachedDocument{c, time.Now().Add(getDocumentTTL(header))})
	return c, nil
}

func (f *documentFetcher) downloadDocument(ctx context.Context, address string) ([]byte, http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, nil, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := f.client.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, nil, fmt.Errorf("HTTP status %d, expected 200; redirects are not followed", response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocumentSize+1))
	if len(body) > maxDocumentSize {
		err = fmt.Errorf("the document is larger than %d bytes", maxDocumentSize)
	}
	return body, response.Header, err
}

// parseDocument validates body as the metadata document at clientID.
func parseDocument(body []byte, clientID string, schemes []string) (*Client, error) {
	var document struct {
		Metadata
		Secret      string   `json:"client_secret"`
		AuthMethods []string `json:"token_endpoint_auth_methods_supported"`
	}
	switch err := json.Unmarshal(body, &document); {
	case err != nil:
		return nil, errors.New("expected a JSON object with the fields of RFC 7591")
	case document.ClientID != clientID:
		return nil, errors.New("its client_id must equal its URL")
	case document.Secret != "":
		return nil, errors.New("a public document must not have client_secret")
	case document.AuthMethod != "" && document.AuthMethod != "none" && !slices.Contains(document.AuthMethods, "none"):
		return nil, errors.New("token_endpoint_auth_method must be none")
	}
	redirectURIs, err := document.selectRedirectURIs(schemes)
	if err != nil {
		return nil, err
	}
	name := formatName(document.Name, unnamedClient)
	return &Client{ID: document.ClientID, Name: name, Source: Document, RedirectURIs: redirectURIs}, nil
}

// getDocumentTTL returns the max-age of header, clamped to minDocumentTTL and maxDocumentTTL.
func getDocumentTTL(header http.Header) time.Duration {
	for directive := range strings.SplitSeq(strings.ToLower(header.Get("Cache-Control")), ",") {
		if value, found := strings.CutPrefix(strings.TrimSpace(directive), "max-age="); found {
			seconds, _ := strconv.ParseInt(value, 10, 32) // 0 if invalid, and the nearest limit on overflow
			return min(max(time.Duration(seconds)*time.Second, minDocumentTTL), maxDocumentTTL)
		}
	}
	return minDocumentTTL
}
