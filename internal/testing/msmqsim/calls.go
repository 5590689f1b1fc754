package msmqsim

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// A call is one request, and is made with the service's lock held. Its function returns "" or the name of an error.
type call struct {
	*Service
	process *process
	in, out fields
}

var calls = map[string]func(*call) string{
	"MQCreateQueue":                   (*call).createQueue,
	"MQDeleteQueue":                   (*call).deleteQueue,
	"MQGetQueueProperties":            (*call).queueProperties,
	"MQPathNameToFormatName":          (*call).formatName,
	"MQGetPrivateComputerInformation": (*call).computerInformation,
	"MQMgmtGetInfo":                   (*call).managementInformation,
	"MQLocateBegin":                   (*call).locateBegin,
	"MQLocateNext":                    (*call).locateNext,
	"MQLocateEnd":                     (*call).close,
	"MQOpenQueue":                     (*call).openQueue,
	"MQCloseQueue":                    (*call).close,
	"MQCreateCursor":                  (*call).createCursor,
	"MQCloseCursor":                   (*call).close,
	"MQSendMessage":                   (*call).send,
	"MQReceiveMessage":                (*call).peek,
	"MQReceiveMessageByLookupId":      (*call).lookUp,
	"MQBeginTransaction":              (*call).begin,
	"Commit":                          (*call).commit,
	"Abort":                           (*call).close,
}

var freeing = map[string]bool{"MQLocateEnd": true, "MQCloseQueue": true, "MQCloseCursor": true, "Commit": true, "Abort": true}

// A handle is an open queue, a cursor, a transaction or a query.
type handle struct {
	kind    string
	process *process
	stale   bool

	name                       string
	queue                      *queue // nil if it is on another computer
	sends, receives, exclusive bool

	position uint64 // the lookup id that a cursor has reached

	sent     []*Message
	received map[*Message]*queue

	paths []string // that a query has yet to give
}

func (h *handle) abort() {
	for m := range h.received {
		m.locked = false
	}
	h.sent, h.received = nil, nil
}

func (s *Service) register(h *handle) uint64 {
	id := s.next()
	s.handles[id] = h
	return id
}

func (s *Service) closeAll(p *process) {
	for id, h := range s.handles {
		if h.process == p {
			h.abort()
			delete(s.handles, id)
		}
	}
	s.announce()
}

func (c *call) give(h *handle) string {
	h.process = c.process
	c.out.setNumber("handle", c.register(h))
	return ""
}

func (c *call) handle(field, kind string) (*handle, string) {
	switch h := c.handles[c.in.number(field)]; {
	case h == nil || h.process != c.process || h.kind != kind:
		return nil, "MQ_ERROR_INVALID_HANDLE"
	case h.stale:
		return nil, "MQ_ERROR_STALE_HANDLE"
	case h.queue != nil && h.queue.deleted:
		return nil, "MQ_ERROR_QUEUE_DELETED"
	default:
		return h, ""
	}
}

// target returns a call's queue, and its transaction or nil.
func (c *call) target(sending bool) (h, transaction *handle, failure string) {
	h, failure = c.handle("handle", "queue")
	if failure == "" && h.sends != sending {
		failure = "MQ_ERROR_ACCESS_DENIED"
	}
	if failure == "" && c.in["transaction"] != nil {
		transaction, failure = c.handle("transaction", "transaction")
	}
	return h, transaction, failure
}

func (c *call) close() string {
	h := c.handles[c.in.number("handle")]
	if h == nil || h.process != c.process {
		return "MQ_ERROR_INVALID_HANDLE"
	}
	h.abort()
	delete(c.handles, c.in.number("handle"))
	c.announce()
	return ""
}

func (c *call) begin() string {
	return c.give(&handle{kind: "transaction", received: map[*Message]*queue{}})
}

func (c *call) commit() string {
	defer c.close()
	t, failure := c.handle("handle", "transaction")
	if failure != "" {
		return failure
	}
	for m, q := range t.received {
		c.consume(q, m)
	}
	for _, m := range t.sent {
		m.Expires, m.ReachBy = t.sent[0].Expires, t.sent[0].ReachBy
		c.route(m)
	}
	return ""
}

func (c *call) createQueue() string {
	path := c.localise(c.in.text("PROPID_Q_PATHNAME"))
	name := path[strings.LastIndex(path, `\`)+1:]
	switch {
	case !isLocal(path) || name == "" || len([]rune(name)) > 124 || strings.ContainsAny(name, `;+,"`):
		return "MQ_ERROR_ILLEGAL_QUEUE_PATHNAME"
	case c.workgroup && !isPrivate(path):
		return "MQ_ERROR_UNSUPPORTED_OPERATION"
	case c.queues[strings.ToLower(path)] != nil:
		return "MQ_ERROR_QUEUE_EXISTS"
	}
	q := c.create(path)
	q.Transactional, q.Label = c.in.number("PROPID_Q_TRANSACTION") == c.constant("MQ_TRANSACTIONAL"), c.in.text("PROPID_Q_LABEL")
	q.AnyoneSends = c.in.number("anyone sends") != 0
	copy(q.Type[:], c.in["PROPID_Q_TYPE"])
	if quota := c.in.number("PROPID_Q_QUOTA"); quota != c.constant("INFINITE") {
		q.QuotaKB = quota
	}
	c.out.setText("name", q.formatName())
	return ""
}

// managed finds a queue whose properties this computer can reach.
func (c *call) managed() (*queue, string) {
	name := c.in.text("name")
	path, direct := c.pathOf(name), strings.HasPrefix(strings.ToUpper(name), "DIRECT=")
	switch q := c.queues[path]; {
	case path == "":
		return nil, "MQ_ERROR_ILLEGAL_FORMATNAME"
	case direct && !isPrivate(path), !isLocal(path) && isPrivate(path), strings.HasPrefix(path, "unreachable"):
		return nil, "MQ_ERROR_UNSUPPORTED_FORMATNAME_OPERATION"
	case q == nil:
		return nil, "MQ_ERROR_QUEUE_NOT_FOUND"
	default:
		return q, ""
	}
}

func (c *call) deleteQueue() string {
	q, failure := c.managed()
	if failure == "" {
		c.delete(q)
	}
	return failure
}

func (s *Service) fullPath(q *queue) string {
	if isLocal(q.path) {
		return s.computer + q.path[1:]
	}
	return q.path
}

func (c *call) queueProperties() string {
	q, failure := c.managed()
	if failure != "" {
		return failure
	}
	c.out.setText("PROPID_Q_PATHNAME", c.fullPath(q))
	c.out.setText("PROPID_Q_LABEL", q.Label)
	c.out["PROPID_Q_TYPE"] = slices.Clone(q.Type[:])
	c.out.setNumber("PROPID_Q_PRIV_LEVEL", c.constant("MQ_PRIV_LEVEL_OPTIONAL"))
	c.out.setNumber("PROPID_Q_QUOTA", q.QuotaKB)
	if q.QuotaKB == 0 {
		c.out.setNumber("PROPID_Q_QUOTA", c.constant("INFINITE"))
	}
	if q.Transactional {
		c.out.setNumber("PROPID_Q_TRANSACTION", c.constant("MQ_TRANSACTIONAL"))
	}
	if q.NeedsSignature {
		c.out.setNumber("PROPID_Q_AUTHENTICATE", c.constant("MQ_AUTHENTICATE"))
	}
	return ""
}

func (c *call) formatName() string {
	path := strings.ToLower(c.localise(c.in.text("name")))
	switch q := c.queues[path]; {
	case !strings.Contains(path, `\`) || !isLocal(path) && isPrivate(path):
		return "MQ_ERROR_ILLEGAL_QUEUE_PATHNAME"
	case c.workgroup && !isPrivate(path):
		return "MQ_ERROR_UNSUPPORTED_OPERATION"
	case q == nil:
		return "MQ_ERROR_QUEUE_NOT_FOUND"
	default:
		c.out.setText("name", q.formatName())
		return ""
	}
}

func (c *call) computerInformation() string {
	if !c.workgroup {
		c.out.setNumber("PROPID_PC_DS_ENABLED", 1)
	}
	return ""
}

func (s *Service) isActive(q *queue) bool {
	return isLocal(q.path) && (len(q.messages) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(s.handles)), func(h *handle) bool { return h.queue == q }))
}

func (c *call) managementInformation() string {
	outgoing := map[string]uint64{}
	for _, m := range c.outgoing {
		outgoing[m.Destination]++
	}
	name := c.in.text("name")
	switch q := c.queues[c.pathOf(name)]; {
	case name == "":
		c.listQueues(slices.Sorted(maps.Keys(outgoing)))
	case outgoing[name] > 0:
		c.out.setText("PROPID_MGMT_QUEUE_LOCATION", "REMOTE")
		c.out.setNumber("PROPID_MGMT_QUEUE_MESSAGE_COUNT", outgoing[name])
	case q == nil || !c.isActive(q):
		return "MQ_ERROR"
	default:
		kind, _, _ := strings.Cut(q.formatName(), "=")
		c.out.setText("PROPID_MGMT_QUEUE_TYPE", kind)
		c.out.setText("PROPID_MGMT_QUEUE_LOCATION", "LOCAL")
		c.out.setNumber("PROPID_MGMT_QUEUE_MESSAGE_COUNT", uint64(len(q.messages)))
		c.out.setNumber("PROPID_MGMT_QUEUE_BYTES_IN_QUEUE", q.bytes)
	}
	return ""
}

func (c *call) listQueues(outgoing []string) {
	var active, private strings.Builder
	for _, name := range outgoing {
		active.WriteString(name + "\x00")
	}
	for _, q := range c.queues {
		if c.isActive(q) {
			active.WriteString(q.formatName() + "\x00")
		}
		if isLocal(q.path) && isPrivate(q.path) && !q.isSubqueue() {
			private.WriteString(c.fullPath(q) + "\x00")
		}
	}
	c.out.setText("PROPID_MGMT_MSMQ_ACTIVEQUEUES", active.String())
	c.out.setText("PROPID_MGMT_MSMQ_PRIVATEQ", private.String())
}

func (c *call) locateBegin() string {
	if c.workgroup {
		return "MQ_ERROR_UNSUPPORTED_OPERATION"
	}
	query := &handle{kind: "query"}
	for _, q := range c.queues {
		if q.isPublic() {
			query.paths = append(query.paths, c.fullPath(q))
		}
	}
	return c.give(query)
}

func (c *call) locateNext() string {
	query, failure := c.handle("handle", "query")
	if failure == "" && len(query.paths) > 0 {
		c.out.setText("PROPID_Q_PATHNAME", query.paths[0])
		query.paths = query.paths[1:]
	}
	return failure
}

// which returns the name, among some, whose constant a field has, or "".
func (c *call) which(field string, names ...string) string {
	for _, name := range names {
		if c.constant(name) == c.in.number(field) {
			return name
		}
	}
	return ""
}

func (c *call) openQueue() string {
	access, share := c.which("access", "MQ_SEND_ACCESS", "MQ_RECEIVE_ACCESS", "MQ_PEEK_ACCESS"), c.which("share", "MQ_DENY_NONE", "MQ_DENY_RECEIVE_SHARE")
	h := &handle{
		kind: "queue", name: c.in.text("name"),
		sends: access == "MQ_SEND_ACCESS", receives: access == "MQ_RECEIVE_ACCESS", exclusive: share == "MQ_DENY_RECEIVE_SHARE",
	}
	path := c.pathOf(h.name)
	switch {
	case access == "" || share == "" || h.sends && h.exclusive:
		return "MQ_ERROR_UNSUPPORTED_ACCESS_MODE"
	case path == "":
		return "MQ_ERROR_ILLEGAL_FORMATNAME"
	case !isLocal(path) && h.sends:
		return c.give(h)
	case !isLocal(path):
		return "MQ_ERROR_UNSUPPORTED_FORMATNAME_OPERATION"
	}
	h.queue = c.queues[path]
	if h.queue == nil {
		return "MQ_ERROR_QUEUE_NOT_FOUND"
	}
	if slices.Contains(h.queue.Denied, access) {
		return "MQ_ERROR_ACCESS_DENIED"
	}
	for _, other := range c.handles {
		// The reference for MQOpenQueue has an exclusive receiver keep out peekers too, though [MS-MQDMPR] 3.1.7.1.5 lets them in.
		keptOut := other.exclusive && (h.receives || other.receives && !h.sends)
		if other.queue == h.queue && !other.stale && (keptOut || other.receives && h.exclusive) {
			return "MQ_ERROR_SHARING_VIOLATION"
		}
	}
	return c.give(h)
}

func (c *call) createCursor() string {
	h, _, failure := c.target(false)
	if failure != "" {
		return failure
	}
	return c.give(&handle{kind: "cursor", name: h.name, queue: h.queue})
}

func (c *call) deadline(name string) time.Time {
	if seconds := c.in.number(name); c.in[name] != nil && seconds != c.constant("INFINITE") {
		return time.Now().Add(time.Duration(seconds) * time.Second)
	}
	return time.Time{}
}

func (c *call) send() string {
	h, t, failure := c.target(true)
	if failure != "" {
		return failure
	}
	m := &Message{
		Body: c.in["PROPID_M_BODY"], Extension: c.in["PROPID_M_EXTENSION"], Transactional: t != nil,
		Expires: c.deadline("PROPID_M_TIME_TO_BE_RECEIVED"), ReachBy: c.deadline("PROPID_M_TIME_TO_REACH_QUEUE"),
	}
	copy(m.Correlation[:], c.in["PROPID_M_CORRELATIONID"])
	for name, n := range m.numbers() {
		*n = c.in.number(name)
	}
	for name, text := range m.texts() {
		*text = c.in.text(name)
	}
	m.Destination = h.name
	if failure := c.checkMessage(m); failure != "" {
		return failure
	}
	c.stamp(m)
	c.out["PROPID_M_MSGID"] = slices.Clone(m.ID[:])
	if t != nil {
		t.sent = append(t.sent, m)
	} else {
		c.route(m)
	}
	return ""
}

func (c *call) checkMessage(m *Message) string {
	const largest = 4 << 20
	switch own := m.DeadLetterQueue != ""; {
	case m.Priority > c.constant("MQ_MAX_PRIORITY") || m.Delivery > c.constant("MQMSG_DELIVERY_RECOVERABLE"):
		return "MQ_ERROR_ILLEGAL_PROPERTY_VALUE"
	case m.ResponseQueue != "" && c.pathOf(m.ResponseQueue) == "", m.AdminQueue != "" && c.pathOf(m.AdminQueue) == "":
		return "MQ_ERROR_ILLEGAL_FORMATNAME"
	case m.Acknowledge != 0 && m.AdminQueue == "", own && m.Journal&c.constant("MQMSG_DEADLETTER") == 0:
		return "MQ_ERROR_INSUFFICIENT_PROPERTIES"
	case own && !isLocal(c.localise(m.DeadLetterQueue)):
		return "MQ_ERROR_PROPERTY"
	case own && !m.Transactional:
		return "MQ_ERROR_INVALID_PARAMETER"
	case m.size() > largest:
		return "MQ_ERROR_INSUFFICIENT_RESOURCES"
	default:
		return ""
	}
}

func (c *call) show(m *Message) string {
	for name, n := range m.numbers() {
		c.out.setNumber(name, *n)
	}
	c.out["PROPID_M_MSGID"], c.out["PROPID_M_CORRELATIONID"] = m.ID[:], m.Correlation[:]
	c.out.setNumber("PROPID_M_LOOKUPID", m.lookupID)
	c.out.setNumber("PROPID_M_SENTTIME", uint64(m.sent.Unix()))
	c.out.setNumber("PROPID_M_ARRIVEDTIME", uint64(m.arrived.Unix()))
	c.out.setNumber("PROPID_M_TIME_TO_BE_RECEIVED", c.constant("INFINITE"))
	if !m.Expires.IsZero() {
		c.out.setNumber("PROPID_M_TIME_TO_BE_RECEIVED", uint64(max(time.Until(m.Expires), 0)/time.Second))
	}
	if c.in["whole"] != nil {
		c.out["PROPID_M_BODY"], c.out["PROPID_M_EXTENSION"] = m.Body, m.Extension
		for name, text := range m.texts() {
			c.out.setText(name, *text)
		}
	}
	return ""
}

// peek is MQReceiveMessage, which the bridge never receives with.
func (c *call) peek() string {
	limit := time.After(time.Duration(c.in.number("timeout")) * time.Millisecond)
	for {
		if failure := c.peekNow(); failure != "MQ_ERROR_IO_TIMEOUT" {
			return failure
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
			c.mu.Lock()
		case <-limit:
			c.mu.Lock()
			return c.peekNow()
		}
	}
}

func (c *call) peekNow() string {
	h, t, failure := c.target(false)
	cursor := new(handle)
	if failure == "" && c.in.number("cursor") != 0 {
		cursor, failure = c.handle("cursor", "cursor")
	}
	if failure != "" {
		return failure
	}
	i, found := h.queue.search(cursor.position)
	switch action := c.which("action", "MQ_ACTION_PEEK_CURRENT", "MQ_ACTION_PEEK_NEXT"); {
	case t != nil:
		return "MQ_ERROR_TRANSACTION_USAGE"
	case action == "":
		return "MQ_ERROR_INVALID_PARAMETER"
	case action == "MQ_ACTION_PEEK_NEXT" && cursor.position == 0:
		return "MQ_ERROR_ILLEGAL_CURSOR_ACTION"
	case action == "MQ_ACTION_PEEK_NEXT" && found:
		i++
	case action == "MQ_ACTION_PEEK_CURRENT" && cursor.position != 0 && (!found || h.queue.messages[i].locked):
		return "MQ_ERROR_MESSAGE_ALREADY_RECEIVED"
	}
	m := h.queue.available(i, 1)
	if m == nil {
		return "MQ_ERROR_IO_TIMEOUT"
	}
	cursor.position = m.lookupID
	return c.show(m)
}

func (c *call) lookUp() string {
	h, t, failure := c.target(false)
	if failure != "" {
		return failure
	}
	q, id := h.queue, c.in.number("id")
	action := strings.TrimPrefix(c.which("action", "MQ_LOOKUP_PEEK_FIRST", "MQ_LOOKUP_PEEK_LAST", "MQ_LOOKUP_PEEK_CURRENT",
		"MQ_LOOKUP_PEEK_NEXT", "MQ_LOOKUP_PEEK_PREV", "MQ_LOOKUP_RECEIVE_CURRENT"), "MQ_LOOKUP_")
	receives, atAnEnd := action == "RECEIVE_CURRENT", action == "PEEK_FIRST" || action == "PEEK_LAST"
	switch {
	case action == "" || atAnEnd != (id == 0):
		return "MQ_ERROR_INVALID_PARAMETER"
	case receives && !h.receives:
		return "MQ_ERROR_ACCESS_DENIED"
	case t != nil && (!receives || !q.Transactional):
		return "MQ_ERROR_TRANSACTION_USAGE"
	}
	m := q.seek(action, id)
	switch {
	case m == nil:
		return "MQ_ERROR_MESSAGE_NOT_FOUND"
	case m.locked:
		return "MQ_ERROR_MESSAGE_ALREADY_RECEIVED"
	case t != nil:
		m.locked, t.received[m] = true, q
	case receives:
		c.consume(q, m)
	}
	return c.show(m)
}

func (q *queue) seek(action string, id uint64) *Message {
	switch i, found := q.search(id); {
	case action == "PEEK_FIRST":
		return q.available(0, 1)
	case action == "PEEK_LAST":
		return q.available(len(q.messages)-1, -1)
	case !found:
		return nil
	case action == "PEEK_NEXT":
		return q.available(i+1, 1)
	case action == "PEEK_PREV":
		return q.available(i-1, -1)
	default:
		return q.messages[i]
	}
}
