package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/kinds"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// wantNothingLeft gives the test a directory for temporary files, which must be empty when it ends.
func wantNothingLeft(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("the demo left %v, %v", left, err)
		}
	})
}

func TestDemo(t *testing.T) {
	wantNothingLeft(t)
	o := execute(t, "demo")
	o.want(t, exitSuccess, "shop → cloud", "cloud → shop", "windows → cloud", "cloud → windows", "label acme", "49 EUR", "parked", "All 7 checks passed")
	if o.stderr != "" || strings.Contains(o.stdout, "\x1b") {
		t.Errorf("the output is not plain:\n%q\n%s", o.stdout, o.stderr)
	}
}

func TestDemoOnRabbitMQTouchesOnlyItsOwnQueues(t *testing.T) {
	v := testbroker.NewVHost(t)
	v.Declare("orders", nil)
	wantNothingLeft(t)
	o := execute(t, "demo", "--rabbitmq", v.URL)
	o.want(t, exitSuccess, "RabbitMQ", "All 7 checks passed")
	if strings.Contains(o.stdout, "@") {
		t.Errorf("the login shows:\n%s", o.stdout)
	}
	var queues []struct{ Name string }
	if v.API("GET", "queues/{vhost}", "", &queues); len(queues) != 1 || queues[0].Name != "orders" {
		t.Errorf("the broker has the queues %v", queues)
	}
}

func TestDemoSaysWhatIsWrongWithRabbitMQ(t *testing.T) {
	free := testbroker.FreeAddr(t)
	wantNothingLeft(t)
	execute(t, "demo", "--rabbitmq", "broker").want(t, exitUsage, "takes a URL")
	for _, url := range []string{"amqp://me:hunter2@" + free, "amqp://me:hunter2%zz@" + free} {
		o := execute(t, "demo", "--rabbitmq", url)
		if o.want(t, exitFailure, "connect to RabbitMQ at amqp://"+free); strings.Contains(o.stdout+o.stderr, "hunter2") {
			t.Errorf("the password shows: %s", o.stderr)
		}
	}
}

func TestDemoServesLiveTrafficUntilInterrupted(t *testing.T) {
	wantNothingLeft(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	reader, writer := io.Pipe()
	exit, address := make(chan int, 1), testbroker.FreeAddr(t)
	go func() {
		exit <- Main(ctx, Process{Args: []string{"demo", "--serve", "--listen", address, "--json"}, Stdout: writer, Stderr: t.Output(), Kinds: kinds.All()})
		writer.Close()
	}()
	var where struct{ Console, Config string }
	for lines := bufio.NewScanner(reader); where.Console == ""; {
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &where) != nil {
			t.Fatalf("the demo printed %q, and no console", lines.Text())
		}
	}
	if where.Console != "http://"+address+"/" {
		t.Errorf("the console is at %s, want %s", where.Console, address)
	}
	testbroker.Eventually(t, func() error {
		o := execute(t, "status", "--json", "-c", where.Config)
		o.want(t, exitSuccess, "invoices")
		for line := range strings.Lines(o.stdout) {
			var pipe struct {
				Role      string
				Delivered int
			}
			if err := json.Unmarshal([]byte(line), &pipe); err != nil || pipe.Role == "stand-in" && pipe.Delivered < 2 {
				return fmt.Errorf("no traffic yet: %s", line)
			}
		}
		return nil
	})
	if interrupt(); <-exit != exitSuccess {
		t.Error("Ctrl-C is no success")
	}
}
