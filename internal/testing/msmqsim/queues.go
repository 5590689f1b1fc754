package msmqsim

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"
)

const systemDeadLetters = `.\system$;deadletter`

// Message has a message's properties. Its queues are format names, but for DeadLetterQueue.
type Message struct {
	ID, Correlation [20]byte
	Body, Extension []byte
	Transactional   bool

	Label, ResponseQueue, AdminQueue, Destination, DeadLetterQueue string

	Class, Priority, Delivery, Acknowledge, Journal, Trace, AppSpecific, BodyType uint64

	Expires, ReachBy time.Time // zero for never

	sent, arrived time.Time
	lookupID      uint64
	locked        bool // a transaction has received it
}

func (m *Message) numbers() map[string]*uint64 {
	return map[string]*uint64{
		"PROPID_M_CLASS": &m.Class, "PROPID_M_PRIORITY": &m.Priority, "PROPID_M_DELIVERY": &m.Delivery, "PROPID_M_ACKNOWLEDGE": &m.Acknowledge,
		"PROPID_M_JOURNAL": &m.Journal, "PROPID_M_TRACE": &m.Trace, "PROPID_M_APPSPECIFIC": &m.AppSpecific, "PROPID_M_BODY_TYPE": &m.BodyType,
	}
}

func (m *Message) texts() map[string]*string {
	return map[string]*string{
		"PROPID_M_LABEL": &m.Label, "PROPID_M_RESP_QUEUE": &m.ResponseQueue, "PROPID_M_ADMIN_QUEUE": &m.AdminQueue,
		"PROPID_M_DEST_QUEUE": &m.Destination, "PROPID_M_DEADLETTER_QUEUE": &m.DeadLetterQueue,
	}
}

// size is about that of the message's packet.
func (m *Message) size() uint64 {
	const headers = 200
	return uint64(headers + len(m.Body) + len(m.Extension) + 2*len(m.Label+m.ResponseQueue+m.AdminQueue+m.Destination+m.DeadLetterQueue))
}

type queue struct {
	Queue
	path     string
	number   uint64
	messages []*Message // by lookup id
	bytes    uint64
	deleted  bool
}

func isLocal(path string) bool   { return strings.HasPrefix(path, `.\`) }
func isPrivate(path string) bool { return strings.Contains(strings.ToLower(path), `\private$\`) }

func (q *queue) isPublic() bool { return !isPrivate(q.path) && q.path != systemDeadLetters }

// isSubqueue is true of a path such as `.\private$\orders;poison`, which only the list of active queues shows.
func (q *queue) isSubqueue() bool { return strings.Contains(q.path, ";") && isPrivate(q.path) }

func (q *queue) formatName() string {
	switch {
	case q.path == systemDeadLetters:
		return "MACHINE=00000000-0000-0000-0000-000000000001;DEADLETTER"
	case q.isSubqueue():
		return "DIRECT=OS:" + q.path
	case q.isPublic():
		return fmt.Sprintf("PUBLIC=00000000-0000-0000-0000-%012x", q.number)
	default:
		return fmt.Sprintf(`PRIVATE=00000000-0000-0000-0000-000000000001\%08x`, q.number)
	}
}

func (q *queue) search(lookupID uint64) (index int, found bool) {
	return slices.BinarySearchFunc(q.messages, lookupID, func(m *Message, id uint64) int { return cmp.Compare(m.lookupID, id) })
}

// available returns the first message that can be read, from an index on in steps of 1 or -1.
func (q *queue) available(from, step int) *Message {
	for i := from; i >= 0 && i < len(q.messages); i += step {
		if !q.messages[i].locked {
			return q.messages[i]
		}
	}
	return nil
}

func (q *queue) remove(m *Message) {
	if i, found := q.search(m.lookupID); found {
		q.messages, q.bytes = slices.Delete(q.messages, i, i+1), q.bytes-m.size()
	}
}

func (s *Service) create(path string) *queue {
	key := strings.ToLower(path)
	if s.queues[key] == nil {
		s.queues[key] = &queue{path: path, number: s.next()}
	}
	return s.queues[key]
}

func (s *Service) delete(q *queue) {
	delete(s.queues, strings.ToLower(q.path))
	q.deleted = true
	s.discardAll(q, "MQMSG_CLASS_NACK_Q_DELETED")
	s.announce()
}

func (s *Service) discardAll(q *queue, class string) {
	for _, m := range slices.Clone(q.messages) {
		q.remove(m)
		s.giveUp(m, class, isLocal(q.path))
	}
}

// localise writes this computer's name in a path as a dot.
func (s *Service) localise(path string) string {
	if host, rest, _ := strings.Cut(path, `\`); strings.EqualFold(host, s.computer) {
		return `.\` + rest
	}
	return path
}

// pathOf returns "" for what is no format name. One that leads to no simulated computer gets a path on "unreachable".
func (s *Service) pathOf(formatName string) string {
	name := strings.ToLower(formatName)
	switch kind, rest, _ := strings.Cut(name, "="); {
	case strings.Contains(name, ","), kind == "multicast", kind == "dl", kind == "direct" && strings.HasPrefix(rest, "http"):
		return `unreachable\` + name
	case kind == "direct":
		if protocol, path, _ := strings.Cut(rest, ":"); (protocol == "os" || protocol == "tcp") && strings.Contains(path, `\`) {
			return s.localise(path)
		}
	case kind == "public", kind == "private", kind == "machine":
		for path, q := range s.queues {
			if strings.EqualFold(q.formatName(), name) {
				return path
			}
		}
		return `.\` + name
	}
	return ""
}

func (s *Service) stamp(m *Message) {
	copy(m.ID[:], "\x01\x02simulated MSMQ")
	binary.LittleEndian.PutUint32(m.ID[16:], uint32(s.next()))
	m.sent = time.Now()
	if m.Transactional {
		m.Priority = 0
	}
}

// route takes a message to its queue, or as far as it can go.
func (s *Service) route(m *Message) {
	path := s.pathOf(m.Destination)
	host, _, _ := strings.Cut(path, `\`)
	refusal := ""
	switch q := s.queues[path]; {
	case s.offline[host] || host == "unreachable":
		s.outgoing = append(s.outgoing, m)
	case q == nil:
		refusal = "MQMSG_CLASS_NACK_BAD_DST_Q"
	case q.NeedsSignature:
		refusal = "MQMSG_CLASS_NACK_BAD_SIGNATURE"
	case m.Transactional && !q.Transactional:
		refusal = "MQMSG_CLASS_NACK_NOT_TRANSACTIONAL_Q"
	case !m.Transactional && q.Transactional:
		refusal = "MQMSG_CLASS_NACK_NOT_TRANSACTIONAL_MSG"
	case q.QuotaKB > 0 && q.bytes+m.size() > q.QuotaKB*1024:
		refusal = "MQMSG_CLASS_NACK_Q_EXCEED_QUOTA"
	default:
		s.store(q, m)
		s.acknowledge(m, "MQMSG_ACKNOWLEDGMENT_POS_ARRIVAL", "MQMSG_CLASS_ACK_REACH_QUEUE")
	}
	if refusal != "" {
		s.giveUp(m, refusal, isLocal(path))
	}
}

func (s *Service) store(q *queue, m *Message) {
	const highest = 7
	m.lookupID, m.arrived, m.locked = (highest-m.Priority)<<56|s.next(), time.Now(), false
	i, _ := q.search(m.lookupID)
	q.messages, q.bytes = slices.Insert(q.messages, i, m), q.bytes+m.size()
	s.announce()
}

func (s *Service) consume(q *queue, m *Message) {
	q.remove(m)
	s.acknowledge(m, "MQMSG_ACKNOWLEDGMENT_POS_RECEIVE", "MQMSG_CLASS_ACK_RECEIVE")
}

// acknowledge keeps only the properties that Microsoft lists for an acknowledgment.
func (s *Service) acknowledge(m *Message, request, class string) {
	if m.Acknowledge&s.constant(request) == 0 {
		return
	}
	ack := &Message{
		Class: s.constant(class), Correlation: m.ID, Destination: m.AdminQueue, ResponseQueue: m.Destination,
		Label: m.Label, Extension: m.Extension, AppSpecific: m.AppSpecific, Priority: m.Priority, Delivery: m.Delivery,
	}
	if strings.Contains(class, "NACK") {
		ack.Body = m.Body
	}
	s.stamp(ack)
	s.route(ack)
}

// giveUp discards a message on this computer or another. By default, MSMQ sends no acknowledgment that would tell a
// stranger which queues exist or who may use them.
func (s *Service) giveUp(m *Message, class string, here bool) {
	switch class {
	case "MQMSG_CLASS_NACK_BAD_DST_Q", "MQMSG_CLASS_NACK_BAD_SIGNATURE":
	case "MQMSG_CLASS_NACK_Q_DELETED", "MQMSG_CLASS_NACK_Q_PURGED", "MQMSG_CLASS_NACK_RECEIVE_TIMEOUT":
		s.acknowledge(m, "MQMSG_ACKNOWLEDGMENT_NEG_RECEIVE", class)
	default:
		s.acknowledge(m, "MQMSG_ACKNOWLEDGMENT_NEG_ARRIVAL", class)
	}
	if m.Journal&s.constant("MQMSG_DEADLETTER") == 0 || !here && !m.Transactional {
		return
	}
	letter := *m
	letter.Class, letter.Journal, letter.Acknowledge, letter.Expires = s.constant(class), 0, 0, time.Time{}
	q := s.queues[strings.ToLower(s.localise(m.DeadLetterQueue))]
	if q == nil || !q.Transactional {
		q = s.queues[systemDeadLetters]
	}
	s.store(q, &letter)
}

func (s *Service) expire() {
	now := time.Now()
	passed := func(t time.Time) bool { return !t.IsZero() && t.Before(now) }
	for _, q := range s.queues {
		for _, m := range slices.Clone(q.messages) {
			if passed(m.Expires) && !m.locked {
				q.remove(m)
				s.giveUp(m, "MQMSG_CLASS_NACK_RECEIVE_TIMEOUT", isLocal(q.path))
			}
		}
	}
	waiting := s.outgoing
	s.outgoing = nil
	for _, m := range waiting {
		if passed(m.Expires) || passed(m.ReachBy) {
			s.giveUp(m, "MQMSG_CLASS_NACK_REACH_QUEUE_TIMEOUT", true)
		} else {
			s.outgoing = append(s.outgoing, m)
		}
	}
}
