package connectors

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/qbridge/qbridge/internal/text"
)

const hidden = "***"

// Secret is a password or token. It prints as asterisks; convert it to use it.
type Secret string

func (Secret) String() string { return hidden }

// GoString hides the secret from the %#v verb.
func (Secret) GoString() string { return hidden }

// LogValue hides the secret from logs.
func (Secret) LogValue() slog.Value { return slog.StringValue(hidden) }

// URL may hold a login. It prints without one; convert it to use it.
type URL string

func (u URL) String() string {
	text := string(u)
	start := 0
	if i := strings.Index(text, "://"); i >= 0 {
		start = i + len("://")
	}
	if at := strings.LastIndex(text, "@"); at >= start {
		text = text[:start] + text[at+1:]
	}
	text, _, _ = strings.Cut(text, "?")
	return text
}

// GoString hides the login from the %#v verb.
func (u URL) GoString() string { return u.String() }

// LogValue hides the login from logs.
func (u URL) LogValue() slog.Value { return slog.StringValue(u.String()) }

// Path names a file. The loader resolves it against the configuration's directory.
type Path string

// ByteSize is written in a configuration as 1048576, 512KiB or 1GB.
type ByteSize int64

// Login holds the keys that every system accepts. They outrank a login in a URL.
type Login struct {
	User         string `yaml:"user" doc:"The user to log in as."`
	Password     Secret `yaml:"password" doc:"The user's password."`
	PasswordFile Path   `yaml:"password_file" doc:"A file that holds the password, read at each connection."`
}

// Problems returns the mistakes in l.
func (l Login) Problems() []Problem {
	if l.Password != "" && l.PasswordFile != "" {
		return []Problem{{Key: "password_file", Message: "give password or password_file, not both"}}
	}
	return nil
}

// ReadPassword returns the password as it is now.
func (l Login) ReadPassword() (Secret, error) {
	if l.PasswordFile == "" {
		return l.Password, nil
	}
	data, err := os.ReadFile(string(l.PasswordFile))
	if err != nil {
		return "", fmt.Errorf("password_file: %w", err)
	}
	return Secret(strings.TrimRight(text.Decode(data), "\r\n")), nil
}

// TLS holds the keys under "tls". Its methods accept a nil TLS.
type TLS struct {
	CAFile     Path   `yaml:"ca_file" doc:"The authorities that the other side's certificate must come from, in PEM."`
	CertFile   Path   `yaml:"cert_file" doc:"The bridge's own certificate, in PEM."`
	KeyFile    Path   `yaml:"key_file" doc:"That certificate's private key, in PEM."`
	ServerName string `yaml:"server_name" doc:"The name to expect in the server's certificate, if not the host's."`
}

// Problems returns the mistakes in t.
func (t *TLS) Problems() []Problem {
	if t != nil && (t.CertFile == "") != (t.KeyFile == "") {
		return []Problem{{Key: "tls", Message: "cert_file and key_file go together"}}
	}
	return nil
}

// Client reads the files as they are now, for one connection to a server.
func (t *TLS) Client() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t == nil {
		return config, nil
	}
	config.ServerName = t.ServerName
	if t.CAFile != "" {
		pem, err := os.ReadFile(string(t.CAFile))
		if err != nil {
			return nil, fmt.Errorf("tls.ca_file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls.ca_file: %s holds no PEM certificate", t.CAFile)
		}
	}
	if t.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(string(t.CertFile), string(t.KeyFile))
		if err != nil {
			return nil, fmt.Errorf("tls.cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// Server returns a listener's configuration, which reads the files at each
// handshake so that renewed ones take effect. With CAFile, clients must present a
// certificate.
func (t *TLS) Server() (*tls.Config, error) {
	current := func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config, err := t.Client()
		if err == nil && config.RootCAs != nil {
			config.ClientCAs, config.ClientAuth = config.RootCAs, tls.RequireAndVerifyClientCert
		}
		return config, err
	}
	config, err := current(nil)
	if err != nil {
		return nil, err
	}
	config.GetConfigForClient = current
	return config, nil
}
