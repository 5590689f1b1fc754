package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
)

// relay passes requests on to the broker, and hangs up at one that it is to refuse. It returns its address.
func (b *bench) relay(refuses func(key kmsg.Key, request []byte) bool) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	b.t.Cleanup(func() { _ = listener.Close() })
	serve := func(client net.Conn) {
		defer client.Close()
		broker, err := net.Dial("tcp", b.Brokers[0])
		if err != nil {
			return
		}
		defer broker.Close()
		go func() { _, _ = io.Copy(client, broker) }()
		for size := make([]byte, 4); ; {
			if _, err := io.ReadFull(client, size); err != nil {
				return
			}
			request := make([]byte, binary.BigEndian.Uint32(size))
			if _, err := io.ReadFull(client, request); err != nil || refuses(kmsg.Key(binary.BigEndian.Uint16(request)), request) {
				return
			}
			_, _ = broker.Write(slices.Concat(size, request)) // a failure shows as a missing answer
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client)
		}
	}()
	return listener.Addr().String()
}

// A load balancer or a port forwarder accepts connections for a broker that is dead.
func TestABrokerThatHangsUpIsPassedOver(t *testing.T) {
	b := newBench(t)
	b.CreateTopic(b.topic, 1)
	b.settings = valid(t, &settings{Brokers: []string{b.relay(func(kmsg.Key, []byte) bool { return true }), b.Brokers[0]}})
	for range 3 {
		client := must(b.restarted().system.control())
		request := kmsg.NewPtrFindCoordinatorRequest() // it is tried for longer than metadata, as a busy machine may need
		request.CoordinatorKey = b.topic
		_, err := request.RequestWith(b.ctx, client)
		b.check(err)
	}
}

// During a failover, the coordinator may answer while a request for metadata fails.
func TestOffsetsAreFoundWhileMetadataFails(t *testing.T) {
	b := newBench(t)
	at := b.address(address{})
	_, err := b.system.Provision(b.ctx, at, connectors.ProvisionOptions{})
	b.check(err)
	topic := must(b.system.topic(b.ctx, b.topic, 0))

	failing := *b.settings
	failing.proxy = b.relay(func(key kmsg.Key, request []byte) bool {
		return key == kmsg.Metadata && (bytes.Contains(request, topic.id[:]) || bytes.Contains(request, []byte(b.topic)))
	})
	b.settings = &failing
	s, group := b.restarted().system, at.group(b.env.Bridge)
	if found, err := s.positions(b.ctx, group, topic, 0); err != nil || len(found) != 1 {
		t.Errorf("found the offsets %v and the error %v", found, err)
	}
	if _, err := s.positions(b.ctx, b.Name("stranger"), topic, 0); errors.Is(err, connectors.ErrNoQueue) {
		t.Errorf("a group with no offsets gives the error %v", err)
	}
	if all, err := fetchOffsets(b.ctx, must(s.admin()), []string{group}); err == nil && len(all[group].Fetched[b.topic]) == 0 {
		t.Errorf("the group seems not to read the topic: %v", all)
	}
}
