package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// windowsApplication plays an application and its computer's MSMQ, which talks to the bridge over HTTP.
// It has two queues in memory, and does not retry.
type windowsApplication struct {
	url       string // of its MSMQ
	bridgeURL string
	guid      uuid.UUID
	sent      atomic.Uint32
	queues    map[string]chan *srmp.Message
	seen      sync.Map // of srmp.ID, since the bridge posts again if a receipt is late
}

func (d *Demo) startWindows(bridge string) (*windowsApplication, error) {
	const queueLength = 1000
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	a := &windowsApplication{
		url: msmqURL(listener.Addr().String()), bridgeURL: msmqURL(bridge), guid: uuid.New(),
		queues: map[string]chan *srmp.Message{"invoices": make(chan *srmp.Message, queueLength), "answers": make(chan *srmp.Message, queueLength)},
	}
	server := &http.Server{ReadHeaderTimeout: Timeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := a.accept(r); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	d.cleanups = append(d.cleanups, server.Close)
	return a, nil
}

func msmqURL(hostPort string) string    { return "http://" + hostPort + "/msmq" }
func queueURL(msmq, name string) string { return msmq + "/private$/" + name }

// accept stores a message from the bridge, and sends the receipt that it asks for.
func (a *windowsApplication) accept(r *http.Request) error {
	entity, err := io.ReadAll(io.LimitReader(r.Body, srmp.MaxSize))
	if err != nil {
		return err
	}
	m, err := srmp.Parse(r.Header.Get("Content-Type"), entity)
	if err != nil || m.StreamReceipt != nil {
		return err
	}
	to, err := srmp.ParseQueueURL(m.To)
	if err != nil {
		return err
	}
	if _, repeated := a.seen.LoadOrStore(m.ID, true); !repeated {
		select {
		case a.queues[to.Name] <- m:
		default:
			a.seen.Delete(m.ID)
			return fmt.Errorf("the queue %s is missing or full", to.Name)
		}
	}
	switch {
	case m.Stream != nil:
		return a.post(r.Context(), srmp.NewStreamReceipt(queueURL(a.bridgeURL, srmp.OrderQueue), m.To, m.Stream.ID, m.Stream.Current))
	case m.Requests.DeliveryTo != "":
		receipt := &srmp.Message{To: m.Requests.DeliveryTo, ResponseQueue: m.To}
		receipt.Acknowledge(m.ID, srmp.ClassReachedQueue, time.Now())
		return a.post(r.Context(), receipt)
	default:
		return nil
	}
}

// post gives m its id and times, and returns once the bridge has taken it.
func (a *windowsApplication) post(ctx context.Context, m *srmp.Message) error {
	to, err := srmp.ParseQueueURL(m.To)
	if err != nil {
		return err
	}
	m.ID, m.SentAt, m.ReachBy = srmp.ID{Source: a.guid, Number: a.sent.Add(1)}, time.Now(), time.Now().Add(time.Hour)
	contentType, entity := m.Marshal()
	response, err := http.DefaultClient.Do(srmp.NewRequest(ctx, to, contentType, entity))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the bridge answered %s", response.Status)
	}
	return nil
}

func (a *windowsApplication) send(ctx context.Context, queue string, n appMessage) error {
	return a.post(ctx, &srmp.Message{To: queueURL(a.bridgeURL, queue), Body: []byte(n.body), Label: n.label, Durable: true, Priority: srmp.DefaultPriority})
}

func (a *windowsApplication) next(ctx context.Context, queue string) (*srmp.Message, error) {
	select {
	case m := <-a.queues[queue]:
		return m, nil
	case <-ctx.Done():
		return &srmp.Message{}, fmt.Errorf("receive from the MSMQ queue %s: %w", queue, ctx.Err())
	}
}

func (a *windowsApplication) receive(ctx context.Context, queue string) (appMessage, error) {
	m, err := a.next(ctx, queue)
	return appMessage{body: string(m.Body), label: m.Label}, err
}

// ask sends a request, and waits in its response queue for the answer to it.
func (a *windowsApplication) ask(ctx context.Context, queue, question string) (answer string, err error) {
	request := &srmp.Message{To: queueURL(a.bridgeURL, queue), Body: []byte(question), ResponseQueue: queueURL(a.url, "answers"), Priority: srmp.DefaultPriority}
	if err := a.post(ctx, request); err != nil {
		return "", err
	}
	reply, err := a.next(ctx, "answers")
	if err == nil && reply.Correlation != request.ID.Bytes() {
		err = errors.New("the reply's correlation id is not the request's id")
	}
	return string(reply.Body), err
}
