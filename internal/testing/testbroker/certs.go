package testbroker

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certs names the PEM files of a throwaway authority, a server certificate for localhost and 127.0.0.1, and a client
// certificate whose common name is "guest".
type Certs struct {
	Dir                   string
	CA                    string
	ServerCert, ServerKey string
	ClientCert, ClientKey string
}

// NewCerts makes a new authority and its two certificates.
func NewCerts(t TB) Certs {
	t.Helper()
	c := certsIn(tempDir(t))
	ca := issue(t, c.CA, filepath.Join(c.Dir, "ca.key"), nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "qbridge test authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	issue(t, c.ServerCert, c.ServerKey, ca, &x509.Certificate{
		Subject:  pkix.Name{CommonName: "localhost"},
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	issue(t, c.ClientCert, c.ClientKey, ca, &x509.Certificate{
		Subject:  pkix.Name{CommonName: "guest"},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return c
}

func certsIn(dir string) Certs {
	in := func(name string) string { return filepath.Join(dir, name) }
	return Certs{
		Dir: dir, CA: in("ca.pem"),
		ServerCert: in("server.pem"), ServerKey: in("server.key"),
		ClientCert: in("client.pem"), ClientKey: in("client.key"),
	}
}

type authority struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// issue writes a certificate signed by parent, or by itself if parent is nil.
func issue(t TB, certFile, keyFile string, parent *authority, cert *x509.Certificate) *authority {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err, "generate a key")
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	self := &authority{cert, key}
	if parent == nil {
		parent = self
	}
	der, err := x509.CreateCertificate(rand.Reader, cert, parent.cert, &key.PublicKey, parent.key)
	must(t, err, "sign a certificate")
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err, "encode a key")
	writeFile(t, certFile, "%s", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	writeFile(t, keyFile, "%s", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	return self
}

// ClientTLS trusts the authority and presents the client certificate.
func (c Certs) ClientTLS(t TB) *tls.Config {
	t.Helper()
	return c.config(t, c.ClientCert, c.ClientKey)
}

// ServerTLS presents the server certificate and verifies a client's, if it has one.
func (c Certs) ServerTLS(t TB) *tls.Config {
	t.Helper()
	config := c.config(t, c.ServerCert, c.ServerKey)
	config.ClientCAs, config.ClientAuth = config.RootCAs, tls.VerifyClientCertIfGiven
	return config
}

func (c Certs) config(t TB, certFile, keyFile string) *tls.Config {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	must(t, err, "load a certificate")
	ca, err := os.ReadFile(c.CA)
	must(t, err, "load the authority")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
}
