package mqsim

import (
	"cmp"
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// getTimeout bounds a Get. It is long, for overloaded machines.
const getTimeout = 60 * time.Second

// Message is a message as an application sees it. Its Content describes Body,
// whatever headers come before that.
type Message struct {
	mqmd.Descriptor
	Body []byte

	// Properties are the usr folder as text. Folders are the MQRFH2's folders as
	// they are: after a get all of them, and so none if there was no MQRFH2.
	Properties map[string]string
	Folders    []string

	DeadLetter *DeadLetter // set by a get that found an MQDLH
}

// DeadLetter is part of an MQDLH.
type DeadLetter struct {
	Reason                  int32
	DestQName, DestQMgrName string
}

// Text returns a persistent datagram of UTF-8 text.
func Text(body string) Message {
	m := Message{Descriptor: mqmd.New(), Body: []byte(body)}
	m.Format, m.Persistence = mqmd.FormatString, 1
	return m
}

// Put puts a message on a queue, named as QUEUE or QUEUE@MANAGER, and returns it
// with its descriptor completed. Context fields that are set are kept.
func (qm *QueueManager) Put(queue string, m Message) Message {
	qm.t.Helper()
	m, err := qm.TryPut(queue, m)
	if err != nil {
		qm.t.Fatal(err)
	}
	return m
}

// TryPut is like Put, but returns a failure.
func (qm *QueueManager) TryPut(queue string, m Message) (Message, error) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	m.UserIdentifier = cmp.Or(m.UserIdentifier, "app")
	if m.PutApplType == 0 {
		m.PutApplType, m.PutApplName = applTypeUnix, cmp.Or(m.PutApplName, "application")
		m.PutDate, m.PutTime = mqmd.Stamp(time.Now())
	}
	d, data := m.wrap()
	name, manager := mqmd.SplitName(queue)
	if r := qm.putNow(name, manager, &d, data); r != 0 {
		return m, fmt.Errorf("a put to %s failed with reason %d", queue, r)
	}
	d.Content = m.Content
	m.Descriptor = d
	return m, nil
}

// Reply answers a request as a well-behaved responder does.
func (qm *QueueManager) Reply(request Message, body string) error {
	reply := Message{Descriptor: answering(&request.Descriptor), Body: []byte(body)}
	reply.Format = mqmd.FormatString
	_, err := qm.TryPut(mqmd.JoinName(request.ReplyToQ, request.ReplyToQMgr), reply)
	return err
}

// Get waits for a message and takes it.
func (qm *QueueManager) Get(queue string) Message {
	qm.t.Helper()
	m, ok := qm.TryGet(queue, getTimeout)
	if !ok {
		qm.t.Fatalf("no message came to %s", queue)
	}
	return m
}

// TryGet is like Get, but reports whether a message came in time, and before the
// test's end.
func (qm *QueueManager) TryGet(queue string, wait time.Duration) (Message, bool) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	q := qm.queues[queue]
	if q == nil {
		return Message{}, false
	}
	m := qm.await(q, nil, wait, qm.t.Context().Done(), func(*stored) bool { return true })
	if m == nil {
		return Message{}, false
	}
	qm.consume(m)
	return m.open(), true
}

// await lets go of the lock while it waits.
func (qm *QueueManager) await(q *queue, cursor *stored, wait time.Duration, gone <-chan struct{}, wanted func(*stored) bool) *stored {
	deadline := time.Now().Add(wait)
	for !q.deleted {
		if m := qm.find(q, cursor, wanted); m != nil || !time.Now().Before(deadline) {
			return m
		}
		arrival := q.arrival
		qm.mu.Unlock()
		select {
		case <-arrival:
		case <-time.After(time.Until(deadline)):
		case <-gone:
		}
		qm.mu.Lock()
		select {
		case <-gone:
			return nil
		default:
		}
	}
	return nil
}

// Browse returns the messages that are available, and leaves them.
func (qm *QueueManager) Browse(queue string) (messages []Message) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	if q := qm.queues[queue]; q != nil {
		qm.find(q, nil, func(m *stored) bool {
			messages = append(messages, m.open())
			return false
		})
	}
	return messages
}

// Depth counts a queue's messages, those of open units of work included.
func (qm *QueueManager) Depth(queue string) int {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	if q := qm.queues[queue]; q != nil {
		return q.messages.Len()
	}
	return 0
}

func (m *stored) open() Message {
	opened, _ := unwrap(m.Content, m.data)
	content := opened.Content
	opened.Descriptor = m.descriptor()
	opened.Content = content
	return opened
}

// wrap writes the MQRFH2 big-endian, as IBM's JMS client does.
func (m *Message) wrap() (mqmd.Descriptor, []byte) {
	folders := slices.Clone(m.Folders)
	if len(m.Properties) > 0 && !slices.ContainsFunc(folders, func(f string) bool { return strings.HasPrefix(f, "<usr>") }) {
		var usr strings.Builder
		for _, name := range slices.Sorted(maps.Keys(m.Properties)) {
			usr.WriteString("<" + name + ">")
			_ = xml.EscapeText(&usr, []byte(m.Properties[name])) // a Builder takes any write
			usr.WriteString("</" + name + ">")
		}
		folders = append(folders, "<usr>"+usr.String()+"</usr>")
	}
	if len(folders) == 0 {
		return m.Descriptor, m.Body
	}
	w := mqmd.Writer{Layout: mqmd.Layout{BigEndian: true}, Data: []byte("RFH ")}
	w.Int(2, 0)
	m.Write(&w)
	w.Int(0, 1208)
	for _, folder := range folders {
		folder += strings.Repeat(" ", -len(folder)&3)
		w.Int(int32(len(folder)))
		w.Bytes([]byte(folder))
	}
	binary.BigEndian.PutUint32(w.Data[8:], uint32(len(w.Data)))
	d := m.Descriptor
	d.Content = mqmd.Content{Encoding: 273, CCSID: 1208, Format: mqmd.FormatRFH2}
	return d, append(w.Data, m.Body...)
}

// unwrap reads the ASCII MQDLH and MQRFH2 headers before a body. It shares no code
// with the connector's reader, and unlike that, it insists on the stated byte
// order, on padding, and on folders that are XML.
func unwrap(content mqmd.Content, data []byte) (Message, reason) {
	m := Message{Body: data}
	m.Content = content
	for {
		r := mqmd.Reader{Layout: mqmd.Layout{BigEndian: m.Encoding&15 == 1}, Rest: m.Body}
		switch m.Format {
		case mqmd.FormatDead:
			if len(m.Body) < 172 || r.Text(4) != "DLH" || r.Int() != 1 {
				return m, deadLetterHeaderError
			}
			m.DeadLetter = &DeadLetter{r.Int(), r.Text(48), r.Text(48)}
			m.Content, m.Body = mqmd.ReadContent(&r), m.Body[172:]
		case mqmd.FormatRFH2:
			if len(m.Body) < 36 || r.Text(4) != "RFH" || r.Int() != 2 {
				return m, rfhError
			}
			size := int(r.Int())
			if size < 36 || size%4 != 0 || size > len(m.Body) {
				return m, rfhError
			}
			m.Content, r.Rest, m.Body = mqmd.ReadContent(&r), m.Body[36:size], m.Body[size:]
			if failure := m.readFolders(&r); failure != 0 {
				return m, failure
			}
		default:
			return m, 0
		}
	}
}

func (m *Message) readFolders(r *mqmd.Reader) reason {
	for len(r.Rest) > 0 {
		size := int(r.Int())
		if size < 0 || size%4 != 0 || size > len(r.Rest) {
			return rfhError
		}
		text := r.Text(size)
		var folder struct {
			XMLName    xml.Name
			Properties []struct {
				XMLName xml.Name
				Value   string `xml:",chardata"`
			} `xml:",any"`
		}
		if xml.Unmarshal([]byte(text), &folder) != nil {
			return rfhFormatError
		}
		m.Folders = append(m.Folders, text)
		if folder.XMLName.Local != "usr" {
			continue
		}
		m.Properties = map[string]string{}
		for _, p := range folder.Properties {
			m.Properties[p.XMLName.Local] = p.Value
		}
	}
	return 0
}
