package replies

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// Log keeps the records behind return addresses.
type Log interface {
	// Append stores a record for at least the given time, and returns its position,
	// which is below 1<<48, once it would survive a crash.
	Append(ctx context.Context, record []byte, keep time.Duration) (position uint64, err error)

	// Read returns nil, and no error, if there is no record at the position.
	Read(ctx context.Context, position uint64) ([]byte, error)
}

// caller is all that the bridge must remember to pass answers back to a sender.
type caller struct {
	place     uint64 // in the Log, once it has been read from there
	system    string
	replyTo   string
	reportsTo string
	expires   time.Time

	id, correlationID         string // as the caller sent them
	seenID, seenCorrelationID string // as the responder gets them, unless tokens replace them
	answer                    connectors.Answer
	repliesByID               bool // see connectors.Traits

	forwarder string   // see forwarderName; "" if the request was given no forwarding queue
	keys      []string // the ids that tell it from other requests there; none if that queue serves one address
}

// A token names one caller in the Log and proves that the bridge issued it.
// It has 24 bytes, to fit an IBM MQ message id, and is written in hexadecimal:
//
//	1 byte    the format's version in the high four bits, its slot in the low
//	6 bytes   the record's position
//	2 bytes   the caller's index in the record
//	15 bytes  the start of SHA-256 over the record's secret and the 9 bytes above
//
// The token in the name of a forwarding queue is random after its first byte.
//
// A record is a version byte and then a message.Value: an array of the secret and
// one array for each caller, in the order of caller.value.
const (
	returnsVersion = 1
	tokenSize      = 24
	tokenClaim     = 9
	secretSize     = 16
)

// slot is the place in a request where a token was put.
type slot byte

const (
	inAddress slot = iota
	inID
	inCorrelationID
	inQueueName
)

// record is the callers of one batch, which share one write to the log.
type record struct {
	position uint64
	secret   []byte
	callers  []*caller
}

func placeOf(position uint64, index int) uint64 { return position<<16 | uint64(index) }

func (r *record) token(index int, where slot) string {
	token := r.tokenBytes(index, where)
	return hex.EncodeToString(token[:])
}

func (r *record) tokenBytes(index int, where slot) (token [tokenSize]byte) {
	binary.BigEndian.PutUint64(token[1:], placeOf(r.position, index))
	token[0] = returnsVersion<<4 | byte(where)
	proof := sha256.Sum256(append(r.secret[:len(r.secret):len(r.secret)], token[:tokenClaim]...))
	copy(token[tokenClaim:], proof[:])
	return token
}

func (r *record) encode() []byte {
	items := []message.Value{message.Bytes(r.secret)}
	for _, c := range r.callers {
		items = append(items, c.value())
	}
	encoded, _ := message.Array(items...).MarshalBinary()
	return append([]byte{returnsVersion}, encoded...)
}

func (c *caller) texts() []*string {
	return []*string{
		&c.system, &c.replyTo, &c.reportsTo, &c.id, &c.correlationID, &c.seenID, &c.seenCorrelationID,
		&c.answer.ID, &c.answer.CorrelationID,
	}
}

func (c *caller) value() message.Value {
	items := []message.Value{message.Timestamp(c.expires), message.Bool(c.repliesByID), message.Table(c.answer.Native...)}
	for _, text := range c.texts() {
		items = append(items, message.String(*text))
	}
	if c.forwarder != "" {
		items = append(items, message.String(c.forwarder))
	}
	for _, key := range c.keys {
		items = append(items, message.String(key))
	}
	return message.Array(items...)
}

var errUnreadableRecord = errors.New("the record is damaged, or a later release wrote it")

func decodeRecord(position uint64, encoded []byte) (*record, error) {
	const beforeTexts = 3
	var value message.Value
	if len(encoded) == 0 || encoded[0] != returnsVersion || value.UnmarshalBinary(encoded[1:]) != nil || len(value.Items()) == 0 {
		return nil, errUnreadableRecord
	}
	entries := value.Items()
	r := &record{position: position, secret: entries[0].Bytes()}
	for _, entry := range entries[1:] {
		c, items := &caller{place: placeOf(position, len(r.callers))}, entry.Items()
		texts := c.texts()
		if len(items) < beforeTexts+len(texts) {
			return nil, errUnreadableRecord
		}
		c.expires, c.repliesByID, c.answer.Native = items[0].Time(), items[1].Bool(), items[2].Fields()
		for i, text := range texts {
			*text = items[beforeTexts+i].Text()
		}
		if more := items[beforeTexts+len(texts):]; len(more) > 0 {
			c.forwarder = more[0].Text()
			for _, key := range more[1:] {
				c.keys = append(c.keys, key.Text())
			}
		}
		r.callers = append(r.callers, c)
	}
	return r, nil
}

// store writes and reads the Log for one goroutine.
type store struct {
	log     Log
	timeout time.Duration
	uuids   bool               // see connectors.Traits.TokensAsUUIDs
	recent  map[uint64]*record // replies tend to come in the order of their requests

	searchedTo uint64 // where the last search that found its request ended
}

func (s *store) write(ctx context.Context, callers []*caller, keep time.Duration) (*record, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	r := &record{secret: make([]byte, secretSize), callers: callers}
	_, _ = rand.Read(r.secret) // it never fails
	position, err := s.log.Append(ctx, r.encode(), keep)
	if err != nil {
		return nil, client.StateError("keep a return address", err)
	}
	r.position = position
	return r, nil
}

// find returns nil if text is not a token that this bridge issued and still honours.
func (s *store) find(ctx context.Context, text string, now time.Time) (*caller, slot, error) {
	if place, ok := s.uuidPlace(text); ok && s.log != nil {
		who, err := s.findUUID(ctx, text, place, now)
		return who, inID, err
	}
	if s.log == nil || len(text) != 2*tokenSize {
		return nil, 0, nil
	}
	token, notHex := hex.DecodeString(text)
	if notHex != nil || token[0]>>4 != returnsVersion {
		return nil, 0, nil //nolint:nilerr // text that is no token is not a failure
	}
	place, where := binary.BigEndian.Uint64(token[1:]), slot(token[0]&0xf)
	who, err := s.at(ctx, place, now, func(r *record, _ *caller) bool {
		return subtle.ConstantTimeCompare([]byte(r.token(int(place&0xffff), where)), []byte(hex.EncodeToString(token))) == 1
	})
	return who, where, err
}

// at returns the caller at a place, if its return address is still valid and it passes the test.
func (s *store) at(ctx context.Context, place uint64, now time.Time, test func(*record, *caller) bool) (*caller, error) {
	position, index := place>>16, int(place&0xffff)
	// A log that was lost starts again at its first position, so a recent record may be stale.
	for _, fresh := range []bool{false, true} {
		r, err := s.read(ctx, position, fresh)
		if r == nil {
			return nil, err
		}
		if index < len(r.callers) && now.Before(r.callers[index].expires) && test(r, r.callers[index]) {
			return r.callers[index], nil
		}
	}
	return nil, nil //nolint:nilnil // its replies are parked
}

// tokenIn reports whether id is a token for who. A request that went through a forwarding queue
// kept its ids, so another caller's token there counts as an ordinary id.
func (s *store) tokenIn(ctx context.Context, id string, who *caller, now time.Time) (isToken bool, where slot, err error) {
	if place, ok := s.uuidPlace(id); ok && place != who.place {
		return false, 0, nil // a responder's own id is often a UUID, and must not cost a read
	}
	holder, where, err := s.find(ctx, id, now)
	return holder != nil && (who.forwarder == "" || holder.place == who.place), where, err
}

func (s *store) read(ctx context.Context, position uint64, fresh bool) (*record, error) {
	const maxRecent = 64
	if r := s.recent[position]; r != nil && !fresh {
		return r, nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	encoded, err := s.log.Read(ctx, position)
	if err != nil {
		return nil, client.StateError("read a return address", err)
	}
	r, unreadable := decodeRecord(position, encoded)
	if unreadable != nil {
		return nil, nil //nolint:nilerr,nilnil // its replies are parked, where they block nothing
	}
	if s.recent == nil || len(s.recent) == maxRecent {
		s.recent = make(map[uint64]*record)
	}
	s.recent[position] = r
	return r, nil
}
