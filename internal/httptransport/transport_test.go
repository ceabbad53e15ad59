package httptransport

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestHTTP2IsNegotiatedUnlessDisabled(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()
	tlsConfig := &tls.Config{RootCAs: x509.NewCertPool()}
	tlsConfig.RootCAs.AddCert(server.Certificate())

	for isDisabled, expectedMajor := range map[bool]int{false: 2, true: 1} {
		client := &http.Client{Transport: New(Options{TLS: tlsConfig, DisableHTTP2: isDisabled})}
		resp, err := client.Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		client.CloseIdleConnections()
		if resp.ProtoMajor != expectedMajor {
			t.Errorf("DisableHTTP2=%v: got %s, expected HTTP/%d", isDisabled, resp.Proto, expectedMajor)
		}
	}
	if tlsConfig.NextProtos != nil {
		t.Errorf("Options.TLS.NextProtos was changed to %q", tlsConfig.NextProtos)
	}
}

func TestRefuseRedirectReturnsTheRedirectResponse(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("/target", http.StatusTemporaryRedirect))
	defer server.Close()
	client := &http.Client{Transport: New(Options{DisableKeepAlives: true}), CheckRedirect: RefuseRedirect}

	resp, err := client.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	if resp.StatusCode != http.StatusTemporaryRedirect || resp.Request.Response != nil {
		t.Errorf("got status %d from %s, expected 307 from the first request", resp.StatusCode, resp.Request.URL)
	}
}
