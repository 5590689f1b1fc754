package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const twoSystemsAt = `version: 1
http: off
systems:
  here: {kind: nats, url: %q}
  there: {kind: nats, url: "nats://%s"}
queues:
  # The first.
  first:
    home: there
`

func TestQueueAddAndRemove(t *testing.T) {
	server := testbroker.StartNATS(t)
	original := fmt.Sprintf(twoSystemsAt, server.URL, testbroker.FreeAddr(t))
	path := writeConfig(t, original)
	add := []string{"queue", "add", "orders", "--home", "there", "--foreign-in", "here", "--address", "here=new.orders", "--set", "window=5", "-c", path}

	execute(t, append(add, "--dry-run")...).want(t, exitSuccess, "+  orders:")
	if got := fileText(t, path); got != original {
		t.Fatalf("a dry run wrote:\n%s", got)
	}
	execute(t, add...).want(t, exitSuccess, "added orders")
	added := original + "  orders:\n    home: there\n    foreign_in: [here]\n    addresses: {here: new.orders}\n    window: 5\n"
	if got := fileText(t, path); got != added {
		t.Fatalf("got:\n%s", got)
	}
	execute(t, add...).want(t, exitUsage, "defined already")

	_, js := server.Connect()
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"new.orders"}, Retention: jetstream.WorkQueuePolicy})
	if err == nil {
		_, err = js.Publish(t.Context(), "new.orders", []byte("waiting"))
	}
	if err != nil {
		t.Fatal(err)
	}
	execute(t, "queue", "remove", "orders", "-c", path).want(t, exitFailure, "the stand-in of orders on here holds 1 message", "--force")
	execute(t, "queue", "remove", "orders", "--force", "--dry-run", "--json", "-c", path).want(t, exitSuccess, `"written":false`)
	if got := fileText(t, path); got != added {
		t.Fatalf("the queue was removed:\n%s", got)
	}

	if err := stream.Purge(t.Context()); err != nil {
		t.Fatal(err)
	}
	execute(t, "queue", "remove", "orders", "-c", path).want(t, exitFailure, "had a message within 1h")
	execute(t, "queue", "remove", "orders", "--quiet-for", "0", "-c", path).want(t, exitSuccess, "removed orders")
	if got := fileText(t, path); got != original {
		t.Errorf("got:\n%s", got)
	}
}

func TestQueueEditsThatAreRefused(t *testing.T) {
	original := fmt.Sprintf(twoSystemsAt, "nats://"+testbroker.FreeAddr(t), testbroker.FreeAddr(t)) + "    foreign_in: [here]\n"
	path := writeConfig(t, original)
	run := func(args string) outcome { return execute(t, append(strings.Fields(args), "-c", path)...) }

	run("queue add q --home ther").want(t, exitUsage, "nothing was changed", `did you mean "there"?`)
	run("queue add q --home there --address first").want(t, exitUsage, "SYSTEM=ADDRESS")
	run("queue add q --home there --address there=first").want(t, exitUsage, "the same address")
	run("queue remove frist").want(t, exitUsage, `did you mean "first"?`)
	run("queue remove first").want(t, exitFailure, "cannot be asked")

	if err := os.Chmod(path, 0o400); err != nil {
		t.Fatal(err)
	}
	run("queue add q --home there").want(t, exitFailure, "read-only", "+  q:\n+    home: there\n")
	if got := fileText(t, path); got != original {
		t.Errorf("the file changed:\n%s", got)
	}
}
