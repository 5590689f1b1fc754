package main

import (
	_ "embed"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const camelRelease = "4.22.3"

// camelHeaderID carries a message's id from Camel to RabbitMQ, since JMS lets no sender choose one.
const camelHeaderID = "message_id"

//go:embed testdata/CamelRelay.java
var camelSource []byte

// startCamel starts one JVM for all of Camel's turns, so that it stays warm. It returns nil if Camel is not wanted.
func (r *rig) startCamel() mover {
	if !r.camel {
		return nil
	}
	source, addr := filepath.Join(r.dir, "CamelRelay.java"), testbroker.FreeAddr(r)
	r.must(os.WriteFile(source, camelSource, 0o600))
	java := testbroker.Java(r, source, "org.apache.camel:camel-core:"+camelRelease, "org.apache.camel:camel-kafka:"+camelRelease,
		"org.apache.camel:camel-jms:"+camelRelease, "org.apache.qpid:qpid-jms-client:2.7.0", "org.slf4j:slf4j-simple:2.0.17")
	p := r.start(nil, append(testbroker.AtFullSpeed(java), addr)...)
	return func(l lane) (*process, func()) {
		var conn net.Conn
		testbroker.Eventually(r, func() (err error) {
			p.mustBeAlive()
			conn, err = net.Dial("tcp", addr)
			return err
		})
		_, err := fmt.Fprintln(conn, l.from.url(), l.source, l.to.url(), l.destination)
		r.must(err)
		return p, func() {
			defer conn.Close()
			_, err := fmt.Fprintln(conn, "stop")
			r.must(err)
			_, err = io.ReadAll(conn)
			r.must(err)
		}
	}
}
