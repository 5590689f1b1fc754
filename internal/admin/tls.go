package admin

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	"github.com/qbridge/qbridge/connectors"
)

// serverTLS reads the files at each handshake. With a ca_file, a client needs a certificate from that authority, or
// the server's own, which is the one that the commands have.
func serverTLS(files *connectors.TLS) (*tls.Config, error) {
	current := func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config, err := files.Client()
		if err != nil || config.RootCAs == nil {
			return config, err
		}
		config.ClientAuth = tls.RequireAnyClientCert
		config.VerifyConnection = func(state tls.ConnectionState) error {
			leaf := state.PeerCertificates[0]
			if bytes.Equal(leaf.Raw, config.Certificates[0].Certificate[0]) {
				return nil
			}
			intermediates := x509.NewCertPool()
			for _, certificate := range state.PeerCertificates[1:] {
				intermediates.AddCert(certificate)
			}
			_, err := leaf.Verify(x509.VerifyOptions{
				Roots: config.RootCAs, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
			})
			return err
		}
		return config, nil
	}
	config, err := current(nil)
	if err != nil {
		return nil, fmt.Errorf("http.%w", err)
	}
	if len(config.Certificates) == 0 {
		return nil, errors.New("http.tls needs cert_file and key_file")
	}
	config.GetConfigForClient = current
	return config, nil
}

// clientTLS trusts the very certificate that the configuration gives the server. It may be for a public name, while
// the commands connect to the listening address.
func clientTLS(files *connectors.TLS) (*tls.Config, error) {
	text, err := os.ReadFile(string(files.CertFile))
	if err != nil {
		return nil, fmt.Errorf("http.tls.cert_file: %w", err)
	}
	expected, rest := pem.Decode(text)
	for expected != nil && expected.Type != "CERTIFICATE" {
		expected, rest = pem.Decode(rest)
	}
	if expected == nil {
		return nil, fmt.Errorf("http.tls.cert_file: %s holds no PEM certificate", files.CertFile)
	}
	return &tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: true, // VerifyConnection is stricter
		VerifyConnection: func(state tls.ConnectionState) error {
			if !bytes.Equal(state.PeerCertificates[0].Raw, expected.Bytes) {
				return fmt.Errorf("the server's certificate is not the one in %s", files.CertFile)
			}
			return nil
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(string(files.CertFile), string(files.KeyFile))
			return &pair, err
		},
	}, nil
}
