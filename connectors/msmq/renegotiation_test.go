package msmq

import (
	"bufio"
	"context"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// IIS asks for a client certificate by renegotiating, once it has read the request. Go's server cannot, and OpenSSL's can.
func TestAppOpenSSLAsksForTheCertificateAsIISDoes(t *testing.T) {
	testapps.Need(t)
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	defer cancel()
	certs, addr := testbroker.NewCerts(t), testbroker.FreeAddr(t)
	server := exec.CommandContext(ctx, "openssl", "s_server", "-tls1_2", "-state", "-accept", addr, "-cert", certs.ServerCert, "-key", certs.ServerKey, "-CAfile", certs.CA)
	commands, _ := server.StdinPipe()
	output, _ := server.StdoutPipe()
	server.Stderr = server.Stdout
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { cancel(); _ = server.Wait() }()
	lines := bufio.NewScanner(output)
	await := func(fragment string) bool {
		for lines.Scan() && !strings.Contains(lines.Text(), fragment) {
		}
		return strings.Contains(lines.Text(), fragment)
	}
	await("ACCEPT")
	go func() {
		await("POST /msmq")
		_, _ = io.WriteString(commands, "R\n") // renegotiate, and demand a certificate
		if await("read certificate verify") && await("write finished") {
			_, _ = io.WriteString(commands, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
		}
	}()
	files := &connectors.TLS{CAFile: connectors.Path(certs.CA), CertFile: connectors.Path(certs.ClientCert), KeyFile: connectors.Path(certs.ClientKey)}
	queue := "https://" + addr + "/msmq/private$/orders"
	if err := newClient(&settings{PostTLS: files}).post(ctx, queue, &srmp.Message{To: queue}); err != nil {
		t.Error(err)
	}
}
