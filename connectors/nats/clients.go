package nats

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
)

// connectionsSubject has each server list the asking account's connections.
const connectionsSubject = "$SYS.REQ.ACCOUNT.PING.CONNZ"

type connectionList struct {
	Data struct {
		Connections []struct {
			CID           uint64
			Name, IP      string
			Sent          int64     `json:"in_msgs"`
			LastActivity  time.Time `json:"last_activity"`
			Subscriptions []string  `json:"subscriptions_list"`
		}
	}
	Error *struct{ Description string }
}

// clients lists the applications' connections. The server tells only when each was last active, not whether it was publishing.
func (s *system) clients(ctx context.Context, l *link) (clients []connectors.Client, err error) {
	answers, err := l.askEveryServer(ctx, connectionsSubject, []byte(`{"subscriptions": true, "limit": 100000}`))
	for _, answer := range answers {
		var list connectionList
		switch err := json.Unmarshal(answer, &list); {
		case err != nil:
			return nil, err
		case list.Error != nil:
			return nil, errors.New(list.Error.Description)
		}
		for _, c := range list.Data.Connections {
			if connectors.IsBridgeConnectionName(s.env.Bridge, c.Name) {
				continue
			}
			client := connectors.Client{
				Name:          fmt.Sprintf("%s (from %s)", cmp.Or(c.Name, fmt.Sprint("connection ", c.CID)), c.IP),
				Subscriptions: slices.DeleteFunc(c.Subscriptions, func(subject string) bool { return strings.HasPrefix(subject, "_INBOX") }),
			}
			if c.Sent > 0 {
				client.Published.QuietSince = c.LastActivity
			}
			clients = append(clients, client)
		}
	}
	return clients, err
}

// askEveryServer collects answers until they stop coming, since nothing says how many servers there are.
func (l *link) askEveryServer(ctx context.Context, subject string, body []byte) ([][]byte, error) {
	const straggling = 500 * time.Millisecond
	return exchange(ctx, l, subject, requestTimeout, func(ctx context.Context) (answers [][]byte, err error) {
		inbox, err := l.conn.SubscribeSync(l.conn.NewInbox())
		if err != nil {
			return nil, err
		}
		defer func() { _ = inbox.Unsubscribe() }() // it fails only on a connection that is gone
		if err := l.conn.PublishRequest(subject, inbox.Subject, body); err != nil {
			return nil, err
		}
		answer, err := inbox.NextMsgWithContext(ctx)
		for ; err == nil; answer, err = inbox.NextMsg(straggling) {
			answers = append(answers, answer.Data)
		}
		if errors.Is(err, nats.ErrTimeout) {
			err = nil
		}
		return answers, err
	})
}
