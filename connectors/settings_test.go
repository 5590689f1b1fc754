package connectors_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestSecretsAreNeverPrinted(t *testing.T) {
	secret, url := connectors.Secret("hunter2"), connectors.URL("amqp://me:hunter2@host/")
	settings := struct {
		connectors.Login
		URLs []connectors.URL
	}{connectors.Login{Password: secret}, []connectors.URL{url}}
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		fmt.Fprintf(&out, verb+verb+verb+"\n", secret, url, settings)
	}
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "secret", secret, "url", url, "settings", settings)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "secret", secret, "url", url)
	if strings.Contains(out.String(), "hunter2") || !strings.Contains(out.String(), "amqp://host/") {
		t.Error(out.String())
	}
}

func TestURLPrintsWithoutItsLogin(t *testing.T) {
	for url, want := range map[connectors.URL]string{
		"amqp://host:5672/vhost":          "amqp://host:5672/vhost",
		"amqp://me:p@ss#:/?w@host:5672/v": "amqp://host:5672/v",
		"nats://token@host":               "nats://host",
		"me:secret@host:4222":             "host:4222",
		"https://host/msmq?token=secret":  "https://host/msmq",
		"":                                "",
	} {
		if got := url.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPasswordFileIsReadEachTime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "password")
	login := connectors.Login{PasswordFile: connectors.Path(path)}
	if _, err := login.ReadPassword(); !errors.Is(err, os.ErrNotExist) || !strings.Contains(err.Error(), "password_file") {
		t.Errorf("a missing file gives %v", err)
	}
	for saved, want := range map[string]string{"one\n": "one", "\uFEFFtwo\r\n": "two", "th ree \n": "th ree "} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := login.ReadPassword(); err != nil || string(got) != want {
			t.Errorf("%q reads as %q, %v", saved, string(got), err)
		}
	}
}

func TestKeysThatGoTogetherOrApart(t *testing.T) {
	var none *connectors.TLS
	for name, c := range map[string]struct {
		problems []connectors.Problem
		want     int
	}{
		"a password":            {connectors.Login{Password: "a"}.Problems(), 0},
		"a password and a file": {connectors.Login{Password: "a", PasswordFile: "b"}.Problems(), 1},
		"no tls":                {none.Problems(), 0},
		"a pair":                {(&connectors.TLS{CertFile: "a", KeyFile: "b"}).Problems(), 0},
		"a key alone":           {(&connectors.TLS{KeyFile: "b"}).Problems(), 1},
	} {
		if len(c.problems) != c.want {
			t.Errorf("%s: %v", name, c.problems)
		}
	}
}

func files(ca, cert, key string) *connectors.TLS {
	return &connectors.TLS{CAFile: connectors.Path(ca), CertFile: connectors.Path(cert), KeyFile: connectors.Path(key), ServerName: "localhost"}
}

// handshake returns the errors of both ends.
func handshake(t *testing.T, server *tls.Config, client *connectors.TLS) error {
	t.Helper()
	config, err := client.Client()
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	served := make(chan error, 1)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			err = tls.Server(conn, server).Handshake()
		}
		served <- err
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), config)
	if err == nil {
		defer conn.Close()
		_, _ = io.Copy(io.Discard, conn) // until the server has decided
	}
	return errors.Join(err, <-served)
}

func TestTLSVerifiesBothEnds(t *testing.T) {
	ours, theirs := testbroker.NewCerts(t), testbroker.NewCerts(t)
	server, err := files(ours.CA, ours.ServerCert, ours.ServerKey).Server()
	if err != nil {
		t.Fatal(err)
	}
	trusted, misnamed := files(ours.CA, ours.ClientCert, ours.ClientKey), files(ours.CA, ours.ClientCert, ours.ClientKey)
	misnamed.ServerName = "other.invalid"
	if err := handshake(t, server, trusted); err != nil {
		t.Fatal(err)
	}
	for name, client := range map[string]*connectors.TLS{
		"no client certificate":        files(ours.CA, "", ""),
		"a stranger's certificate":     files(ours.CA, theirs.ClientCert, theirs.ClientKey),
		"a server that is not trusted": files(theirs.CA, ours.ClientCert, ours.ClientKey),
		"another server's name":        misnamed,
	} {
		if handshake(t, server, client) == nil {
			t.Errorf("connected with %s", name)
		}
	}
}

func TestServerPicksUpARenewedCertificate(t *testing.T) {
	old, renewed := testbroker.NewCerts(t), testbroker.NewCerts(t)
	server, err := files("", old.ServerCert, old.ServerKey).Server()
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(os.Rename(renewed.ServerCert, old.ServerCert), os.Rename(renewed.ServerKey, old.ServerKey)); err != nil {
		t.Fatal(err)
	}
	if err := handshake(t, server, files(renewed.CA, "", "")); err != nil {
		t.Error(err)
	}
}

func TestBadTLSFilesAreNamed(t *testing.T) {
	certs := testbroker.NewCerts(t)
	for want, settings := range map[string]*connectors.TLS{
		"tls.ca_file: open":          files(filepath.Join(certs.Dir, "absent"), "", ""),
		"holds no PEM certificate":   files(certs.ClientKey, "", ""),
		"tls.cert_file and key_file": files("", certs.ClientCert, certs.ServerKey),
	} {
		if _, err := settings.Server(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
