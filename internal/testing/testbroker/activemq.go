package testbroker

import (
	"bytes"
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// The releases of ActiveMQ that the tests run.
const (
	ArtemisRelease = "2.40.0"
	ClassicRelease = "6.3.3"
)

//go:embed testdata/Classic.java
var classicSource string

// ActiveMQ is an Artemis or a Classic broker, to which anyone may log in. Starting one needs Java, and Maven to fetch
// the release into the user's cache.
type ActiveMQ struct {
	URL       string // for AMQP 1.0
	Addr      string // its host:port
	NativeURL string // for the broker's own JMS client

	t       TB
	log     string
	argv    []string
	started string // what the log says once the broker serves
	process *process
}

// StartArtemis starts ActiveMQ Artemis as "artemis create" sets it up. Each property is a line of broker.properties.
func StartArtemis(t TB, properties ...string) *ActiveMQ {
	t.Helper()
	dir, port := tempDir(t), FreePort(t)
	instance := filepath.Join(dir, "broker")
	_, err := run(dir, "env", "JAVA_ARGS="+quickJVM, filepath.Join(installArtemis(t), "bin/artemis"), "create", instance, "--silent",
		"--user", "test", "--password", "test", "--allow-anonymous", "--host", "127.0.0.1", "--default-port", strconv.Itoa(port),
		"--no-web", "--no-autotune", "--no-amqp-acceptor", "--no-mqtt-acceptor", "--no-stomp-acceptor", "--no-hornetq-acceptor")
	must(t, err, "create an Artemis broker")
	writeFile(t, filepath.Join(instance, "etc/broker.properties"), "%s\n", strings.Join(properties, "\n"))
	return startActiveMQ(t, dir, loopback(port), loopback(port), "Server is now active",
		"env", "JAVA_ARGS="+quickJVM, filepath.Join(instance, "bin/artemis"), "run")
}

func installArtemis(t TB) (home string) {
	t.Helper()
	const name = "apache-artemis-" + ArtemisRelease
	return filepath.Join(Cached(t, "artemis-"+ArtemisRelease, func(dir string) error {
		if err := maven(dir, "dependency:copy", "-Dartifact=org.apache.activemq:apache-artemis:"+ArtemisRelease+":tar.gz:bin"); err != nil {
			return err
		}
		if _, err := run(dir, "tar", "-xzf", name+"-bin.tar.gz"); err != nil {
			return err
		}
		return os.Remove(filepath.Join(dir, name+"-bin.tar.gz"))
	}), name)
}

// ConvertToJMS is the option without which Classic gives its own clients each AMQP message as its encoded bytes.
const ConvertToJMS = "transport.transformer=jms"

// StartClassic starts ActiveMQ Classic at its defaults, with one connector for OpenWire, and one for AMQP that has the options.
func StartClassic(t TB, options ...string) *ActiveMQ {
	t.Helper()
	dir, amqp, openWire := tempDir(t), FreeAddr(t), FreeAddr(t)
	source := filepath.Join(dir, "Classic.java")
	writeFile(t, source, "%s", classicSource)
	java := Java(t, source, "org.apache.activemq:activemq-amqp:"+ClassicRelease,
		"org.apache.activemq:activemq-kahadb-store:"+ClassicRelease, "org.slf4j:slf4j-simple:2.0.17")
	connector := strings.TrimSuffix("amqp://"+amqp+"?"+strings.Join(options, "&"), "?")
	return startActiveMQ(t, dir, amqp, openWire, "The broker is active", append(java, dir, connector, "tcp://"+openWire)...)
}

func startActiveMQ(t TB, dir, amqp, native, started string, argv ...string) *ActiveMQ {
	t.Helper()
	a := &ActiveMQ{
		URL: "amqp://" + amqp, Addr: amqp, NativeURL: "tcp://" + native,
		t: t, log: filepath.Join(dir, "log"), argv: argv, started: started,
	}
	t.Cleanup(a.Kill)
	a.Start()
	return a
}

// Start starts a broker that was killed, and waits until it serves.
func (a *ActiveMQ) Start() {
	a.t.Helper()
	writeFile(a.t, a.log, "")
	a.process = startProcess(a.t, a.log, os.Environ(), a.argv...)
	a.process.await(a.t, func() error {
		if log, _ := os.ReadFile(a.log); !bytes.Contains(log, []byte(a.started)) {
			return errors.New("the broker is still starting")
		}
		return nil
	})
}

// Kill ends the broker with SIGKILL.
func (a *ActiveMQ) Kill() {
	if a.process != nil {
		a.process.kill()
	}
}
