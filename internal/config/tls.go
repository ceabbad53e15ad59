package config

import (
	"crypto/tls"
	"crypto/x509"
	"os"
)

// ListenerTLS is the certificate of a listener.
type ListenerTLS struct {
	Pos
	Cert Path `yaml:"cert" doc:"A PEM file with the certificate and its chain."`
	Key  Path `yaml:"key" doc:"A PEM file with the private key."`
}

// LoadConfig loads the certificate.
func (t *ListenerTLS) LoadConfig() (*tls.Config, error) {
	cert, err := loadKeyPair(t.Pos, t.Cert, t.Key)
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: cert}, err
}

// ClientTLS configures the TLS connection to a server.
type ClientTLS struct {
	Pos
	CA         Path   `yaml:"ca" doc:"A PEM file with the authorities to trust in place of the system's."`
	Cert       Path   `yaml:"cert" doc:"A PEM file with the gateway's client certificate."`
	Key        Path   `yaml:"key" doc:"A PEM file with that certificate's private key."`
	ServerName string `yaml:"server-name" doc:"The name in the server's certificate, if it is not the URL's host."`
}

// LoadConfig loads the certificates. A nil t gives the system's defaults.
func (t *ClientTLS) LoadConfig() (*tls.Config, error) {
	c := &tls.Config{MinVersion: tls.VersionTLS12}
	if t == nil {
		return c, nil
	}
	c.ServerName = t.ServerName
	if t.CA != "" {
		pem, err := os.ReadFile(string(t.CA))
		if err != nil {
			return nil, t.At("ca").wrapError(err)
		}
		if c.RootCAs = x509.NewCertPool(); !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, t.At("ca").Errorf("%s holds no PEM certificate", t.CA)
		}
	}
	var err error
	if t.Cert != "" || t.Key != "" {
		c.Certificates, err = loadKeyPair(t.Pos, t.Cert, t.Key)
	}
	return c, err
}

func loadKeyPair(at Pos, cert, key Path) ([]tls.Certificate, error) {
	if cert == "" || key == "" {
		return nil, at.Errorf("tls needs both cert and key")
	}
	pair, err := tls.LoadX509KeyPair(string(cert), string(key))
	return []tls.Certificate{pair}, at.At("cert").wrapError(err)
}
