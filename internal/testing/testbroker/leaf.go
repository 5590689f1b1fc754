package testbroker

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// RequireMaxBytes is a configuration line that puts every client in an account that refuses a stream without
// max_bytes, as Synadia Cloud does. A client may log in as bridge, with the password right, or not at all.
const RequireMaxBytes = `accounts { APP { jetstream { max_bytes_required: true }, users: [{user: bridge, password: right}] } }
no_auth_user: bridge`

// The JetStream domains of a NATSLeaf.
const (
	HubDomain  = "hub"
	LeafDomain = "edge"
)

// NATSLeaf is a hub and a leaf node, each with JetStream in a domain of its own.
type NATSLeaf struct {
	Hub, Leaf *NATS
}

// StartNATSLeaf starts a hub of the given release (see StartNATSRelease) and a leaf of the newest, and waits until they
// are joined. The configuration lines are the leaf's, and the options are what a client needs to log in there.
func StartNATSLeaf(t TB, hub NATSRelease, config []string, login ...nats.Option) *NATSLeaf {
	t.Helper()
	link := FreeAddr(t)
	l := &NATSLeaf{Hub: StartNATSRelease(t, hub,
		"jetstream.domain: "+HubDomain, fmt.Sprintf("leafnodes { listen: %q, no_advertise: true, authorization { timeout: 30 } }", link))}
	l.Leaf = StartNATS(t, append([]string{
		"jetstream.domain: " + LeafDomain,
		fmt.Sprintf(`leafnodes { reconnect: 1, remotes: [{url: "nats://%s", first_info_timeout: "30s"}] }`, link),
	}, config...)...)
	l.AwaitLink(login...)
	return l
}

// AwaitLink waits until the hub's JetStream answers through the leaf.
func (l *NATSLeaf) AwaitLink(login ...nats.Option) {
	t := l.Leaf.t
	t.Helper()
	conn, _ := l.Leaf.Connect(login...)
	defer conn.Close()
	hub, err := jetstream.NewWithDomain(conn, HubDomain)
	must(t, err, "open the hub's JetStream")
	Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_, err := hub.AccountInfo(ctx)
		return err
	})
}
