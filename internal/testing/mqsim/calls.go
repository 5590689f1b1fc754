package mqsim

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"
	"time"

	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// The offsets in this file are those of IBM's cmqc.h and cmqxc.h.

type handle struct {
	route
	options int32
	created bool    // it made a temporary queue
	cursor  *stored // the last message browsed
}

func textAt(b []byte, offset, size int) string {
	if len(b) == 0 {
		return ""
	}
	return (&mqmd.Reader{Rest: b[offset:]}).Text(size)
}

func (s *session) connect(call frame) reason {
	name, cno, cd, sco, password := textAt(call[1], 0, 48), call[2], call[3], call[4], string(call[6])
	c := Connection{
		Options: intAt(cno, 8), Channel: textAt(cd, 0, 20), User: string(call[5]), CCDT: string(call[7]),
		CipherSpec: textAt(cd, 1688, 32), PeerName: string(call[8]),
		KeyRepository: textAt(sco, 8, 256), KeyPassword: string(call[9]), CertificateLabel: textAt(cd, 1920, 64),
	}
	s.maxLength = 100 << 20
	switch client := len(cd) > 0; {
	case s.qm.stopped:
		return managerNotAvailable
	case name != "" && name[0] != '*' && name != s.qm.Name:
		return managerNameError
	case client && (intAt(cd, 24) != 6 || intAt(cd, 28) != 2):
		return channelDefinitionError
	case client && c.Channel != Channel:
		return unknownChannel
	case (client || c.User != "") && (c.User != User || password != Password):
		return notAuthorized
	case client:
		s.maxLength = intAt(cd, 844)
	}
	s.qm.lastConnection = c
	return 0
}

func (s *session) open(od []byte, options int32) answer {
	const maxHandles = 256
	h, r := s.newHandle(od, options)
	if r != 0 {
		return answer{reason: r}
	}
	if len(s.handles) >= maxHandles {
		return answer{reason: handleNotAvailable}
	}
	if h.target.Model {
		q := s.qm.defineTemporary(textAt(od, 108, 48))
		h.route, h.created = route{opened: q, target: q}, true
		w := mqmd.Writer{Data: od[:12]}
		w.Text(q.Name, 48)
	}
	if q := h.target; options&openInput != 0 {
		if q.exclusive || options&openExclusive != 0 && q.readers > 0 {
			return answer{reason: objectInUse}
		}
		q.readers, q.exclusive = q.readers+1, options&openExclusive != 0
	}
	s.opened++
	s.handles[s.opened] = h
	return answer{result: s.opened, parts: frame{od}}
}

func (s *session) newHandle(od []byte, options int32) (*handle, reason) {
	switch {
	case len(od) == 0 || intAt(od, 8) != 1:
		return nil, objectDescriptorError
	case options&(openInput|openBrowse|openOutput|openInquire) == 0, bits.OnesCount32(uint32(options&openInput)) > 1,
		options&(setIdentity|setAll) != 0 && options&openOutput == 0:
		return nil, optionsError
	}
	manager := textAt(od, 60, 48)
	to, r := s.qm.resolve(textAt(od, 12, 48), manager)
	switch {
	case r != 0:
		return nil, r
	case to.remoteManager != "" && options&(openInput|openBrowse) != 0,
		manager != "" && manager != s.qm.Name && options&openInquire != 0:
		return nil, notValidForType
	case options&int32(s.qm.denied[to.opened.Name]) != 0:
		return nil, notAuthorized
	}
	return &handle{route: to, options: options}, 0
}

func (s *session) closeHandle(number int32) reason {
	h := s.handles[number]
	if h == nil {
		return objectHandleError
	}
	delete(s.handles, number)
	if h.options&openInput != 0 {
		h.target.readers, h.target.exclusive = h.target.readers-1, false
	}
	if h.created {
		s.qm.delete(h.target)
	}
	return 0
}

func (s *session) inquire(call frame) answer {
	h := s.handles[call.argument(0)]
	switch {
	case h == nil:
		return answer{reason: objectHandleError}
	case h.options&openInquire == 0:
		return answer{reason: notOpenForInquire}
	case h.opened.deleted:
		return answer{reason: queueDeleted}
	}
	const depth, defaultPersistence, maxLength, maxDepth, deliverySequence, openInputCount, backoutThreshold = 3, 5, 13, 15, 16, 17, 22
	q, a := h.opened, answer{parts: frame{nil}}
	ofLocalQueue := map[int32]int{
		depth: q.depth(), maxLength: q.MaxLength, maxDepth: q.MaxDepth, deliverySequence: 0, openInputCount: q.readers, backoutThreshold: q.BackoutThreshold,
	}
	for at := 0; at < len(call[1]); at += 4 {
		selector := intAt(call[1], at)
		value, known := ofLocalQueue[selector]
		switch {
		case selector == defaultPersistence && q.Persistent:
			value = 1
		case selector == defaultPersistence:
		case !known:
			return answer{reason: selectorError}
		case q.RemoteManager != "":
			value, a.warning, a.reason = -1, true, selectorNotForType
		}
		a.parts[0] = appendInts(a.parts[0], int32(value))
	}
	return a
}

// checkSyncpoint insists on a choice, because MQ's default differs by platform.
func (s *session) checkSyncpoint(options int32) reason {
	switch {
	case bits.OnesCount32(uint32(options&(syncpoint|noSyncpoint))) != 1:
		return optionsError
	case options&syncpoint != 0 && len(s.put)+len(s.got) >= s.qm.options.MaxUncommitted:
		return syncpointLimitReached
	}
	return 0
}

func (s *session) put1(call frame) answer {
	if len(call[2]) == 0 {
		return answer{reason: putOptionsError}
	}
	h, r := s.newHandle(call[4], openOutput|intAt(call[2], 8)&(setIdentity|setAll))
	if r != 0 {
		return answer{reason: r}
	}
	return s.putTo(h, call)
}

func (s *session) putTo(h *handle, call frame) answer {
	md, pmo, data := call[1], call[2], call[3]
	d, err := mqmd.Parse(md, 0)
	switch {
	case h == nil:
		return answer{reason: objectHandleError}
	case err != nil:
		return answer{reason: descriptorError}
	case len(pmo) == 0:
		return answer{reason: putOptionsError}
	case len(data) > int(s.maxLength):
		return answer{reason: dataLengthError}
	case s.qm.refuses != nil && s.qm.refuses(data):
		return answer{reason: s.qm.refusal}
	}
	if bytes.IndexByte(md[32:40], 0) >= 0 {
		d.Format = "" // MQ recognises no format that is padded with zero bytes
	}
	options := intAt(pmo, 8)
	if r := cmp.Or(h.applyContext(&d, options), s.checkSyncpoint(options)); r != 0 {
		return answer{reason: r}
	}
	m, r := s.qm.accept(h.route, &d, data)
	switch {
	case r != 0:
		return answer{reason: r}
	case options&syncpoint != 0:
		s.put = append(s.put, m)
	default:
		s.qm.publish(m)
	}
	return answer{parts: frame{d.Append(nil, mqmd.Layout{}, intAt(md, 4))}}
}

// applyContext overwrites, with no error, the fields that the options do not set.
func (h *handle) applyContext(d *mqmd.Descriptor, options int32) reason {
	switch context := options & (setIdentity | setAll); {
	case h.options&openOutput == 0:
		return notOpenForOutput
	case context == setIdentity|setAll:
		return optionsError
	case context == setAll && h.options&setAll == 0:
		return notOpenForSetAll
	case context == setIdentity && h.options&(setIdentity|setAll) == 0:
		return notOpenForSetIdentity
	case context == 0:
		setIdentityOf(d, User)
		fallthrough
	case context == setIdentity:
		setOriginOf(d, applTypeUnix, "client")
	}
	return 0
}

func (s *session) checkGet(h *handle, options, room int32) reason {
	switch browsing := options&(browseFirst|browseNext) != 0; {
	case h == nil:
		return objectHandleError
	case browsing && options&syncpoint != 0:
		return optionsError
	case browsing && h.options&openBrowse == 0:
		return notOpenForBrowse
	case !browsing && h.options&openInput == 0:
		return notOpenForInput
	case room > s.maxLength:
		return dataLengthError
	}
	return s.checkSyncpoint(options)
}

func (s *session) get(call frame) answer {
	h, room, md, gmo := s.handles[call.argument(0)], call.argument(1), call[1], call[2]
	asked, err := mqmd.Parse(md, 0)
	switch {
	case err != nil:
		return answer{reason: descriptorError}
	case len(gmo) == 0:
		return answer{reason: getOptionsError}
	}
	options := intAt(gmo, 8)
	if r := s.checkGet(h, options, room); r != 0 {
		return answer{reason: r}
	}
	if options&browseFirst != 0 {
		h.cursor = nil
	}
	wait := time.Duration(options&getWait) * time.Duration(uint32(intAt(gmo, 12))) * time.Millisecond
	var cursor *stored
	if options&browseNext != 0 {
		cursor = h.cursor
	}
	m := s.qm.await(h.target, cursor, wait, s.gone, h.selection(&asked, gmo))
	switch {
	case h.target.deleted:
		return answer{reason: queueDeleted}
	case m == nil:
		return answer{reason: noMessage}
	}
	if intAt(gmo, 4) >= 3 {
		copy(gmo[80:], m.token())
	}
	d := m.descriptor()
	a := answer{result: int32(len(m.data)), parts: frame{d.Append(nil, mqmd.Layout{}, intAt(md, 4)), gmo, m.data[:min(len(m.data), int(room))]}}
	a.warning = len(m.data) > int(room)
	if a.warning {
		if options&acceptTruncated == 0 {
			a.reason = truncationRefused
			return a
		}
		a.reason = truncationAccepted
	}
	s.take(h, m, options)
	return a
}

func (s *session) take(h *handle, m *stored, options int32) {
	switch {
	case options&(browseFirst|browseNext) != 0:
		h.cursor = m
	case options&syncpoint != 0:
		m.hidden = true
		m.queue.taken++
		s.got = append(s.got, m)
	default:
		s.qm.consume(m)
	}
}

func (m *stored) token() []byte { return binary.BigEndian.AppendUint64([]byte("MQSIMTOK"), m.serial) }

func (h *handle) selection(asked *mqmd.Descriptor, gmo []byte) func(*stored) bool {
	version, match := intAt(gmo, 4), int32(matchMsgID|matchCorrelID)
	if version >= 2 {
		match = intAt(gmo, 72)
	}
	matches := func(option int32, want, got mqmd.ID) bool {
		return match&option == 0 || want == mqmd.ID{} || want == got
	}
	return func(m *stored) bool {
		if c := h.cursor; intAt(gmo, 8)&browseNext != 0 && c != nil && (m.Priority > c.Priority || m.Priority == c.Priority && m.serial <= c.serial) {
			return false
		}
		return matches(matchMsgID, asked.MsgID, m.MsgID) && matches(matchCorrelID, asked.CorrelID, m.CorrelID) &&
			(version < 3 || match&matchToken == 0 || bytes.Equal(gmo[80:96], m.token()))
	}
}
