package testbroker

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const artemisRelease = "2.40.0"

// StartArtemis starts ActiveMQ Artemis as "artemis create" sets it up, and returns its
// URL. Anyone may log in. Each property is a line of broker.properties.
//
// It needs Java, and Maven to fetch the release into the user's cache.
func StartArtemis(t TB, properties ...string) string {
	t.Helper()
	home, err := installArtemis()
	must(t, err, "install Artemis")
	dir, port := tempDir(t), FreePort(t)
	instance := filepath.Join(dir, "broker")
	_, err = run(dir, filepath.Join(home, "bin/artemis"), "create", instance, "--silent", "--user", "test", "--password", "test",
		"--allow-anonymous", "--host", "127.0.0.1", "--default-port", strconv.Itoa(port), "--no-web", "--no-autotune",
		"--no-amqp-acceptor", "--no-mqtt-acceptor", "--no-stomp-acceptor", "--no-hornetq-acceptor")
	must(t, err, "create an Artemis broker")
	writeFile(t, filepath.Join(instance, "etc/broker.properties"), "%s\n", strings.Join(properties, "\n"))

	env := append(os.Environ(), "JAVA_ARGS=-Xmx384M -XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
	p := startProcess(t, filepath.Join(dir, "artemis.log"), env, filepath.Join(instance, "bin/artemis"), "run")
	t.Cleanup(p.kill)
	p.await(t, func() error {
		conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(context.Background(), "tcp", loopback(port))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return "amqp://" + loopback(port)
}

func installArtemis() (home string, err error) {
	cache, unlock, err := lockCache("artemis")
	if err != nil {
		return "", err
	}
	defer unlock()
	const name = "apache-artemis-" + artemisRelease
	dir := filepath.Join(cache, "artemis-"+artemisRelease)
	return filepath.Join(dir, name), fillOnce(dir, func() error {
		_, err := run(cache, "mvn", "--batch-mode", "--quiet", "dependency:copy", "-DoutputDirectory="+dir,
			"-Dartifact=org.apache.activemq:apache-artemis:"+artemisRelease+":tar.gz:bin")
		if err != nil {
			return err
		}
		if _, err := run(dir, "tar", "-xzf", name+"-bin.tar.gz"); err != nil {
			return err
		}
		return os.Remove(filepath.Join(dir, name+"-bin.tar.gz"))
	})
}
