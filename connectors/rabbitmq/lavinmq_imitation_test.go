package rabbitmq

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// lavinMQ is a proxy that makes RabbitMQ answer as the source of LavinMQ 2.9.1 does, where the two are known to
// differ (src/lavinmq/amqp/client.cr and channel.cr). Storage, ordering and the management API stay RabbitMQ's.
type lavinMQ struct {
	*testbroker.VHost // the broker behind it
	addr, url         string
	lowOnDisk         atomic.Bool
}

func imitateLavinMQ(t *testing.T) *lavinMQ {
	t.Helper()
	l := &lavinMQ{VHost: newVHost(t)}
	l.addr = changeFrames(t, l.Addr, func() (request, answer frameChange) {
		c := &lavinConn{broker: l, confirming: map[uint16]*lavinChannel{}}
		return c.request, c.answer
	})
	l.url = strings.Replace(l.URL, l.Addr, l.addr, 1)
	return l
}

func reply(method uint32, code uint16, text string) []byte {
	return appendShort(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(nil, method), code), text)
}

type lavinConn struct {
	broker     *lavinMQ
	confirming map[uint16]*lavinChannel
}

// lavinChannel has, by its tag less one, the frames that would return each unconfirmed message.
type lavinChannel struct{ returns [][]frame }

// ignoredArguments mean nothing to an ordinary queue of LavinMQ. Under another name, they mean nothing to RabbitMQ.
var ignoredArguments = regexp.MustCompile(`x(-max-age|-queue-type|-stream-offset)`)

// request spoils what LavinMQ would refuse, so that RabbitMQ refuses it too.
func (c *lavinConn) request(f frame) []frame {
	ch := c.confirming[f.channel]
	switch f.method() {
	case channelOpen:
		delete(c.confirming, f.channel)
	case confirmSelect:
		c.confirming[f.channel] = &lavinChannel{}
	case queueDeclare, basicConsume:
		f.payload = ignoredArguments.ReplaceAll(f.payload, []byte("y$1"))
	case basicPublish:
		route, mandatory := f.payload[6:len(f.payload)-1], f.payload[len(f.payload)-1]&1 != 0
		if ch != nil {
			ch.returns = append(ch.returns, nil)
		}
		if ch != nil && mandatory {
			ch.returns[len(ch.returns)-1] = []frame{{methodFrame, f.channel, append(reply(basicReturn, amqp.NoRoute, "NO_ROUTE"), route...)}}
		}
		if c.broker.lowOnDisk.Load() {
			f.payload = append(appendShort(slices.Clone(f.payload[:6]), "low-on-disk"), 0, 0)
		}
	}
	if f.kind == headerFrame {
		var n native
		_ = n.parse(string(f.payload[12:]))
		if _, err := strconv.ParseInt(n.expiration, 10, 32); err != nil && n.expiration != "" {
			f.payload = bytes.Replace(f.payload, appendShort(nil, n.expiration), appendShort(nil, "never"), 1)
		}
	}
	if (f.kind == headerFrame || f.kind == bodyFrame) && ch != nil {
		if last := &ch.returns[len(ch.returns)-1]; *last != nil {
			*last = append(*last, f)
		}
	}
	return []frame{f}
}

var lavinRefusals = []struct {
	rabbitMQ *regexp.Regexp
	code     uint16
	text     string
}{
	{regexp.MustCompile(`no exchange 'low-on-disk'`), amqp.PreconditionFailed, "PRECONDITION_FAILED - Server low on disk space"},
	{regexp.MustCompile(`invalid expiration`), amqp.PreconditionFailed, "PRECONDITION_FAILED - Expiration not a number"},
	{regexp.MustCompile(`inequivalent arg .* for queue ('.*?')`), amqp.PreconditionFailed, "PRECONDITION_FAILED - Existing queue $1 declared with other arguments"},
	{regexp.MustCompile(`(?s)no queue ('.*?') .*\x00\x32\x00\x0a$`), amqp.NotFound, "NOT_FOUND - Queue $1 doesn't exists"},
	{regexp.MustCompile(`(?s)no queue ('.*?') .*\x00\x32\x00\x14$`), amqp.NotFound, "NOT_FOUND - Queue $1 not found"},
	{regexp.MustCompile(`(?s)no queue ('.*?') .*\x00\x3c\x00\x14$`), amqp.NotFound, "NOT_FOUND - Queue $1 not declared"},
	{regexp.MustCompile(`(?s)no exchange ('.*?') .*\x00\x28\x00\x0a$`), amqp.NotFound, "NOT_FOUND - Exchange $1 doesn't exists"},
}

func (c *lavinConn) answer(f frame) (frames []frame) {
	switch method := f.method(); method {
	case connectionStart:
		f.payload = bytes.Replace(f.payload, []byte("productS\x00\x00\x00\x08RabbitMQ"), []byte("productS\x00\x00\x00\x07LavinMQ"), 1)
		binary.BigEndian.PutUint32(f.payload[6:], binary.BigEndian.Uint32(f.payload[6:])-1)
	case channelClose:
		for _, r := range lavinRefusals {
			if match := r.rabbitMQ.FindSubmatchIndex(f.payload); match != nil {
				text := r.rabbitMQ.Expand(nil, []byte(r.text), f.payload, match)
				f.payload = append(reply(channelClose, r.code, string(text)), f.payload[len(f.payload)-4:]...)
				break
			}
		}
	case basicAck, basicNack: // a message that only a full queue would take is returned, and then refused
		covered := c.confirming[f.channel].returns[:binary.BigEndian.Uint64(f.payload[4:])]
		if multiple := f.payload[12]&1 != 0; !multiple {
			covered = covered[len(covered)-1:]
		}
		if method == basicNack {
			frames = slices.Concat(covered...)
		}
		clear(covered)
	}
	return append(frames, f)
}
