package testbroker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// endpoints says how to reach a RabbitMQ node. AMQP 0-9-1 and 1.0 share the listeners.
type endpoints struct {
	Addr    string // host:port
	TLSAddr string // demands a client certificate, which also logs in as guest through SASL EXTERNAL
	Certs   Certs

	managementAddr string
	user, password string
}

// VHost is a RabbitMQ virtual host, with a native client's view of it. Its methods fail the test on any error.
type VHost struct {
	endpoints
	Name          string // an AMQP 1.0 client selects it with the host name "vhost:" + Name
	URL           string
	TLSURL        string
	ManagementURL string // takes the login in URL

	t TB
}

func (e endpoints) vhost(t TB, name string) *VHost {
	login := url.UserPassword(e.user, e.password)
	return &VHost{
		endpoints: e, Name: name, t: t,
		URL:           fmt.Sprintf("amqp://%s@%s/%s", login, e.Addr, url.PathEscape(name)),
		TLSURL:        fmt.Sprintf("amqps://%s@%s/%s", login, e.TLSAddr, url.PathEscape(name)),
		ManagementURL: "http://" + e.managementAddr,
	}
}

func (e endpoints) newVHost(t TB) *VHost {
	t.Helper()
	v := e.vhost(t, uniqueName("test-"))
	v.API(http.MethodPut, "vhosts/{vhost}", "{}", nil)
	t.Cleanup(func() { _ = v.call(http.MethodDelete, "vhosts/{vhost}", "", nil) }) // a private node may be down by now
	v.grant(e.user, ".*", ".*", ".*")
	return v
}

// API calls the management API at a path such as "queues/{vhost}/orders". It sends the JSON text body, and decodes
// the answer into result unless that is nil.
func (v *VHost) API(method, path, body string, result any) {
	v.t.Helper()
	must(v.t, v.call(method, path, body, result), method+" "+path)
}

func (v *VHost) call(method, path, body string, result any) error {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	path = strings.ReplaceAll(path, "{vhost}", url.PathEscape(v.Name))
	request, err := http.NewRequestWithContext(ctx, method, v.ManagementURL+"/api/"+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Close = true
	request.SetBasicAuth(v.user, v.password)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(answer))
	case result == nil:
		return nil
	}
	return json.Unmarshal(answer, result)
}

// Version is the release that the node really runs, which is Debian's choice where conda-forge cannot be had.
func (v *VHost) Version() string {
	v.t.Helper()
	conn := v.dial()
	defer hangUp(conn)
	return fmt.Sprint(conn.Properties["version"])
}

// AwaitStatistics returns once the management plugin has collected the count of every message published so far.
func (v *VHost) AwaitStatistics() {
	v.t.Helper()
	other := v.newVHost(v.t)
	other.Declare("marker", nil)
	must(v.t, other.Channel().Publish("", "marker", false, false, amqp.Publishing{}), "publish a marker")
	Eventually(v.t, func() error {
		var queue struct {
			Stats struct{ Publish int } `json:"message_stats"`
		}
		other.API(http.MethodGet, "queues/{vhost}/marker", "", &queue)
		if queue.Stats.Publish == 0 {
			return errors.New("RabbitMQ has not counted the marker")
		}
		return nil
	})
}

// NewUser adds a user whose rights here are the three regular expressions, and returns a URL that logs in as it.
func (v *VHost) NewUser(configure, write, read string) string {
	v.t.Helper()
	user, password := uniqueName("user-"), uniqueName("secret-")
	v.API(http.MethodPut, "users/"+user, fmt.Sprintf(`{"password": %q, "tags": ""}`, password), nil)
	v.t.Cleanup(func() { _ = v.call(http.MethodDelete, "users/"+user, "", nil) })
	v.grant(user, configure, write, read)
	return fmt.Sprintf("amqp://%s:%s@%s/%s", user, password, v.Addr, url.PathEscape(v.Name))
}

func (v *VHost) grant(user, configure, write, read string) {
	v.t.Helper()
	rights := fmt.Sprintf(`{"configure": %q, "write": %q, "read": %q}`, configure, write, read)
	v.API(http.MethodPut, "permissions/{vhost}/"+user, rights, nil)
}

func (v *VHost) dial() *amqp.Connection {
	v.t.Helper()
	conn, err := amqp.DialConfig(v.URL, amqp.Config{Heartbeat: time.Minute})
	must(v.t, err, "connect to RabbitMQ")
	return conn
}

// hangUp does not wait long, because a node under an alarm never answers.
func hangUp(conn *amqp.Connection) { _ = conn.CloseDeadline(time.Now().Add(5 * time.Second)) }

// Channel opens a channel on a connection of its own, which closes with the test.
func (v *VHost) Channel() *amqp.Channel {
	v.t.Helper()
	conn := v.dial()
	v.t.Cleanup(func() { hangUp(conn) })
	ch, err := conn.Channel()
	must(v.t, err, "open a channel")
	return ch
}

// do runs f on a connection that lasts no longer, so the helpers work across a restart.
func (v *VHost) do(what string, f func(*amqp.Channel) error) {
	v.t.Helper()
	conn := v.dial()
	defer hangUp(conn)
	ch, err := conn.Channel()
	must(v.t, err, "open a channel")
	must(v.t, f(ch), what)
}

// Declare declares a durable queue.
func (v *VHost) Declare(queue string, arguments amqp.Table) {
	v.t.Helper()
	v.do("declare "+queue, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, arguments)
		return err
	})
}

// Delete deletes a queue and its messages.
func (v *VHost) Delete(queue string) {
	v.t.Helper()
	v.do("delete "+queue, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(queue, false, false, false)
		return err
	})
}

// Inspect counts a queue's ready messages and its consumers.
func (v *VHost) Inspect(queue string) (state amqp.Queue) {
	v.t.Helper()
	v.do("inspect "+queue, func(ch *amqp.Channel) (err error) {
		Eventually(v.t, func() error {
			if state, err = InspectOn(ch, queue); errors.Is(err, errSlowCount) {
				return err
			}
			return nil
		})
		return err
	})
	return state
}

var errSlowCount = errors.New("the queue was too slow to count its messages")

// InspectOn is one attempt of Inspect. It refuses the zeros that RabbitMQ gives for a quorum queue whose leader is slow.
func InspectOn(ch *amqp.Channel, queue string) (amqp.Queue, error) {
	const countTimeout = 250 * time.Millisecond // the broker's
	began := time.Now()
	state, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	if err == nil && state.Messages+state.Consumers == 0 && time.Since(began) >= countTimeout {
		err = errSlowCount
	}
	return state, err
}

// Publish sends messages to a queue, and waits until the broker has confirmed them all.
func (v *VHost) Publish(queue string, messages ...amqp.Publishing) {
	v.t.Helper()
	v.PublishTo("", queue, messages...)
}

// PublishTo is Publish through an exchange. A message that reaches no queue fails the test.
func (v *VHost) PublishTo(exchange, key string, messages ...amqp.Publishing) {
	v.t.Helper()
	v.do("publish to "+key, func(ch *amqp.Channel) (err error) {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		if err := ch.Confirm(false); err != nil {
			return err
		}
		returned := ch.NotifyReturn(make(chan amqp.Return, len(messages)))
		confirms := make([]*amqp.DeferredConfirmation, len(messages))
		for i, m := range messages {
			if confirms[i], err = ch.PublishWithDeferredConfirm(exchange, key, true, false, m); err != nil {
				return err
			}
		}
		for i, confirm := range confirms {
			if ok, _ := confirm.WaitContext(ctx); !ok {
				return fmt.Errorf("message %d was not confirmed", i+1)
			}
		}
		if len(returned) > 0 {
			return fmt.Errorf("%d messages reached no queue", len(returned))
		}
		return nil
	})
}

// Take waits for the next n messages of a queue, which must exist, and removes them.
func (v *VHost) Take(queue string, n int) []amqp.Delivery {
	v.t.Helper()
	taken := make([]amqp.Delivery, 0, n)
	v.do("take from "+queue, func(ch *amqp.Channel) error {
		if err := ch.Qos(min(n, 1000), 0, false); err != nil {
			return err
		}
		deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
		for deadline := time.After(Patience); err == nil && len(taken) < n; {
			select {
			case d, ok := <-deliveries:
				if !ok {
					return fmt.Errorf("the consumer was cancelled after %d of %d messages", len(taken), n)
				}
				taken, err = append(taken, d), d.Ack(false)
			case <-deadline:
				return fmt.Errorf("only %d of %d messages arrived", len(taken), n)
			}
		}
		if err != nil {
			return err
		}
		return ch.Close() // unlike closing the connection, this waits for the acknowledgements to be handled
	})
	return taken
}
