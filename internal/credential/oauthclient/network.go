package oauthclient

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"syscall"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/httptransport"
)

const (
	maxRedirects           = 3
	maxResponseHeaderBytes = 64 << 10
)

// A Zone is a class of addresses. A server may name URLs in its own zone and in those before it.
type Zone uint8

// The zones. Stored grants hold these numbers.
const (
	PublicZone Zone = iota
	PrivateZone
	LoopbackZone
	reservedZone // such as link-local addresses, which no metadata may name
)

var (
	errAddress   = errors.New("its address is not public; if that is intended, set credential.issuer")
	errPlainHTTP = errors.New("it uses plain HTTP on a host that is not loopback")

	sharedAddressSpace = netip.MustParsePrefix("100.64.0.0/10") // overlay networks use it
)

func classifyAddress(address netip.Addr) Zone {
	switch address = address.Unmap(); {
	case httptransport.IsPublicAddress(address):
		return PublicZone
	case address.IsLoopback():
		return LoopbackZone
	case address.IsPrivate() || sharedAddressSpace.Contains(address):
		return PrivateZone
	}
	return reservedZone
}

// A guardedTransport sends requests to URLs that a server or its provider named. It checks each request, including
// a redirected one, and each address after resolution.
type guardedTransport struct {
	server *config.Server
	zone   Zone
}

func newHTTPClient(server *config.Server, zone Zone) *http.Client {
	return &http.Client{Transport: guardedTransport{server, zone}, CheckRedirect: checkRedirect}
}

// checkRedirect follows a few redirects of a GET. Any other request may carry a secret.
func checkRedirect(_ *http.Request, previous []*http.Request) error {
	if previous[0].Method != http.MethodGet || len(previous) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// checkURL returns an error unless address is an HTTP URL whose transport the settings allow.
func checkURL(address *url.URL, settings *config.Credential) error {
	switch {
	case address.Host == "" || address.User != nil || address.Scheme != "https" && address.Scheme != "http":
		return errors.New("it is not an HTTP URL")
	case address.Scheme == "http" && !settings.InsecureHTTP && !config.IsLoopbackHost(address.Host):
		return errPlainHTTP
	}
	return nil
}

func (t guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	settings := t.server.Credential
	if err := checkURL(request.URL, settings); err != nil {
		return nil, err
	}
	options := httptransport.Options{DisableKeepAlives: true, MaxResponseHeaderBytes: maxResponseHeaderBytes}
	tlsSettings := settings.TLS
	switch {
	case hasOrigin(request.URL, t.server.URL):
		tlsSettings = t.server.TLS
	case hasOrigin(request.URL, settings.Issuer):
	case usesProxy(request):
		if err := t.checkHost(request.Context(), request.URL.Hostname()); err != nil {
			return nil, err
		}
	default:
		options.Control = t.checkDialAddress
	}
	var err error
	if options.TLS, err = tlsSettings.LoadConfig(); err != nil {
		return nil, err
	}
	return httptransport.New(options).RoundTrip(request)
}

func hasOrigin(address *url.URL, configured config.URL) bool {
	return configured != "" && config.FormatOrigin(address) == config.FormatOrigin(configured.Parsed())
}

func usesProxy(request *http.Request) bool {
	proxy, _ := http.ProxyFromEnvironment(request) // the transport reports an invalid proxy
	return proxy != nil
}

func (t guardedTransport) checkDialAddress(_, address string, _ syscall.RawConn) error {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil || classifyAddress(parsed.Addr()) > t.zone {
		return errAddress
	}
	return nil
}

// checkHost checks a host that a proxy will resolve again. A name that only the proxy can resolve is left to it.
func (t guardedTransport) checkHost(ctx context.Context, host string) error {
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, address := range addresses {
		if classifyAddress(address) > t.zone {
			return errAddress
		}
	}
	return nil
}

// isPublicURL reports whether address uses HTTPS and its host resolves to a public address.
func isPublicURL(ctx context.Context, address config.URL) bool {
	parsed := address.Parsed()
	if parsed.Scheme != "https" {
		return false
	}
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", parsed.Hostname())
	return len(addresses) > 0 && classifyAddress(addresses[0]) == PublicZone
}
