package amqp1

import (
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/message"
)

// product is the kind of broker, where that changes what the bridge must do.
type product uint8

const (
	otherProduct product = iota
	rabbitMQ
	artemis
	activeMQClassic
)

func (p product) isActiveMQ() bool { return p == artemis || p == activeMQClassic }

// productOf reads the properties of a broker's open frame.
func productOf(properties map[string]any) (p product, version string) {
	name, _ := properties["product"].(string)
	version, _ = properties["version"].(string)
	switch {
	case strings.Contains(name, "RabbitMQ"):
		p = rabbitMQ
	case strings.Contains(name, "artemis"):
		p = artemis
	case name == "ActiveMQ":
		p = activeMQClassic
	}
	return p, version
}

// deliveryLimit is how many deliveries a broker allows a message. 0 means any number.
type deliveryLimit int64

// defaultLimit stands in for a queue's own limit, which the protocol does not tell.
func (p product) defaultLimit() deliveryLimit {
	switch p {
	case rabbitMQ:
		return 20
	case activeMQClassic:
		return 6
	default:
		return 10 // Artemis and Service Bus
	}
}

// near returns a Delivery's NearLimit.
func (l deliveryLimit) near(used int64) string {
	if l <= 0 || used == 0 || used < int64(l-max(l/4, 3)) {
		return ""
	}
	return fmt.Sprintf("it has used %d of its %d deliveries", used, l)
}

// history is what a broker says of a message's earlier deliveries.
type history struct {
	used     int64 // those that count toward the limit
	acquired int64 // on RabbitMQ, all of them; 1 on a classic queue, which does not count
	requeued bool  // a RabbitMQ quorum queue has taken it back before
	locked   bool  // its lock expires, as on Service Bus
}

// historyOf reads the sections before the properties of a message that is still sealed.
func (p product) historyOf(m *amqp.Message) (h history) {
	var header [headerFields]message.Value
	for rest := m.GetData(); len(rest) > 0; {
		section, value, next, err := cutDescribed(rest)
		if err != nil || section > sectionAnnotations {
			break
		}
		rest = next
		switch {
		case section == sectionHeader && value.isList():
			_ = readFields(value, header[:]) // decode reports a malformed header
			if p != rabbitMQ {
				h.used = int64(header[headerDeliveryCount].Uint())
			} else if !header[headerFirstAcquirer].Bool() {
				h.acquired = 1
			}
		case section == sectionAnnotations && value.code == codeMap8 && !header[headerFirstAcquirer].Bool():
			h.readAnnotations(value, p)
		}
	}
	return h
}

// readAnnotations takes RabbitMQ's count from here, because its header leaves out
// deliveries that count on 4.2 and before.
func (h *history) readAnnotations(section item, p product) {
	for entries := section.members(); entries.more(); {
		key, it := entries.next(), entries.next()
		switch name := key.data; {
		case p == rabbitMQ && string(name) == "x-delivery-count":
			h.used, h.requeued = int64(it.unsigned()), true
		case p == rabbitMQ && string(name) == "x-acquired-count":
			h.acquired, h.requeued = int64(it.unsigned()), true
		case p == otherProduct && string(name) == "x-opt-locked-until":
			h.locked = true
		}
	}
}
