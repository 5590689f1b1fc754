package replies

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// A forwarding queue has the token in its name, so a request that is given one keeps its ids.
//
// Most serve one reply address, and pass on whatever they get. Some requests need more: each has its own
// inbox, or its reply must have certain ids. Those are found again by the id that the reply echoes, so
// no two of them with the same id get the same queue. Callers that ask once and go share such a queue.
const (
	maxForwarders = 2000 // on one system, and as many shared ones and mirrors
	maxNewcomers  = 16   // callers that have a queue of their own after a single request
	maxRepeats    = 8    // queues of one caller, and so the live requests that can have the same id
)

// Forwarders are the forwarding queues of one bridge. The zero value is ready, and safe for concurrent use.
type Forwarders struct {
	index index

	mu      sync.Mutex
	open    map[forwarderKey]*forwarder
	all     []*forwarder         // also those that get no more requests, until their systems delete them
	seen    recent[uint64]       // by caller: its first request
	claims  recent[uint64]       // by queue and id: the request that it stands for, even once that has expired
	refused map[string]time.Time // by system: until when it is not asked for another
	warned  map[string]time.Time
}

// forwarderKey is what all the requests through one queue have in common.
type forwarderKey struct {
	replies *client.OwnQueue
	origin  string
	ttl     time.Duration
	kind    forwarderKind
	owner   string // the caller, or the catalog's queue for a shared one
	form    string // all else that the replies need
	repeat  int
}

type forwarderKind uint8

const (
	byAddress forwarderKind = iota
	byID
	shared // by id, among callers
	mirror
)

// pool is the same for the kinds that share a limit.
func (k forwarderKind) pool() forwarderKind { return max(k, byID) }

type forwarder struct {
	kind   forwarderKind
	system string
	name   string // see forwarderName
	queue  *client.OwnQueue

	// Guarded by Forwarders.mu.
	requests int
	gone     time.Time // when its system deletes it
	refused  bool
}

// forwarderName is how records name a queue. A mirror's token is unique only on its system.
func forwarderName(system, token string) string { return system + "\x00" + token }

// choose gives a request its forwarding queue, if it can have one.
func (fs *Forwarders) choose(q *request, now time.Time) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.open == nil {
		fs.open, fs.refused, fs.warned = map[forwarderKey]*forwarder{}, map[string]time.Time{}, map[string]time.Time{}
	}
	q.via, q.caller.keys, q.caller.forwarder = nil, nil, ""
	if q.mayMirror {
		q.via = fs.mirrorFor(q, now)
	}
	if q.via == nil && q.canKeepIDs() && !now.Before(fs.refused[q.responder.Name]) {
		q.via = fs.forwarderFor(q, now)
	}
	if f := q.via; f != nil {
		f.requests, f.gone, q.caller.forwarder = f.requests+1, now.Add(f.queue.Options.ExpireUnused), f.name
	}
}

func (fs *Forwarders) mirrorFor(q *request, now time.Time) *forwarder {
	who := q.caller
	other := fs.index.latestThrough(forwarderName(q.responder.Name, connectors.MirrorToken+who.replyTo))
	if other != nil && other.system != who.system && now.Before(other.expires) {
		fs.warn(q.responder, mirror, fmt.Errorf("a caller on %s has the address %q too", other.system, who.replyTo), now)
		return nil
	}
	f := fs.obtain(forwarderKey{replies: q.replies, origin: who.system, kind: mirror, owner: who.replyTo}, q, now)
	if f == nil || f.refused {
		return nil
	}
	return f
}

func (fs *Forwarders) forwarderFor(q *request, now time.Time) *forwarder {
	own, common := q.forwarderKeys()
	if own.kind == byID && q.ids() == nil {
		return nil // it has no ids to keep, so tokens will do
	}
	if !fs.deservesOwn(own, q, now) {
		return fs.claim(common, q, now, !q.Target.IsAnswer())
	}
	if own.kind == byAddress {
		if f := fs.obtain(own, q, now); f != nil {
			return f
		}
	}
	for next := own; own.kind == byID && next.repeat < maxRepeats; next.repeat++ {
		if f := fs.claim(next, q, now, false); f != nil {
			return f
		}
	}
	return fs.claim(common, q, now, !q.Target.IsAnswer()) // a reply must keep its correlation id
}

// deservesOwn reports whether a caller gets a forwarding queue of its own. Only maxNewcomers get
// one at their first request, since some applications make a new reply address for each request.
func (fs *Forwarders) deservesOwn(key forwarderKey, q *request, now time.Time) bool {
	if fs.live(key, now) != nil {
		return true
	}
	who := hashOf(q.responder.Name, key.origin, key.owner)
	if first, known := fs.seen.get(who); known && first != q.identity() {
		return true
	}
	fs.seen.put(who, q.identity())
	return fs.count(q.responder.Name, now, func(f *forwarder) bool { return f.kind.pool() == byID && f.requests == 1 }) < maxNewcomers
}

// claim returns a queue if the request's ids are free there. With partly, one free id is enough.
func (fs *Forwarders) claim(key forwarderKey, q *request, now time.Time, partly bool) *forwarder {
	ids := q.ids()
	if ids == nil {
		return nil
	}
	f := fs.obtain(key, q, now)
	if f == nil {
		return nil
	}
	mine := q.identity()
	free := slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		other, taken := fs.claims.get(hashOf(f.name, id))
		return taken && other != mine
	})
	if len(free) == 0 || len(free) < len(ids) && !partly {
		return nil
	}
	for _, id := range free {
		if forgot := fs.claims.put(hashOf(f.name, id), mine); forgot { // an id must never stand for two callers
			maps.DeleteFunc(fs.open, func(key forwarderKey, _ *forwarder) bool { return key.kind == shared })
		}
	}
	q.caller.keys = free
	return f
}

func (fs *Forwarders) live(key forwarderKey, now time.Time) *forwarder {
	if f := fs.open[key]; f != nil && now.Before(f.gone) {
		return f
	}
	return nil
}

// count also forgets the queues that are gone.
func (fs *Forwarders) count(system string, now time.Time, test func(*forwarder) bool) (n int) {
	before := len(fs.all)
	fs.all = slices.DeleteFunc(fs.all, func(f *forwarder) bool { return !now.Before(f.gone) })
	if len(fs.all) < before {
		maps.DeleteFunc(fs.open, func(_ forwarderKey, f *forwarder) bool { return !now.Before(f.gone) })
	}
	for _, f := range fs.all {
		if f.system == system && test(f) {
			n++
		}
	}
	return n
}

// obtain returns nil if there is no such queue, and there can be none. It does not ask the system.
func (fs *Forwarders) obtain(key forwarderKey, q *request, now time.Time) *forwarder {
	if f := fs.live(key, now); f != nil {
		return f
	}
	on := q.responder
	if fs.count(on.Name, now, func(f *forwarder) bool { return f.kind.pool() == key.kind.pool() }) >= maxForwarders {
		fs.warn(on, key.kind, fmt.Errorf("it has %d already: a shorter reply_ttl frees them sooner", maxForwarders), now)
		return nil
	}
	token := connectors.MirrorToken + key.owner
	if key.kind != mirror {
		token = newForwarderToken()
	}
	settings, _ := on.Settings.(connectors.Forwarder)
	address, err := settings.ForwardingQueue(connectors.Forwarding{Bridge: on.Env.Bridge, To: key.replies.Address, Token: token})
	if err == nil && key.kind == mirror && q.inCatalog(on.Name, address) {
		err = fmt.Errorf("%s is the address of a queue of the catalog", address)
	}
	if err != nil {
		fs.warn(on, key.kind, err, now)
		return nil
	}
	life := max(2*q.ttl, 4*client.ProvisionInterval) // it outlasts its return addresses, so that a late reply is parked
	if address.String() == key.owner {
		life = max(life, mirrorLife(on))
	}
	f := &forwarder{
		kind: key.kind, system: on.Name, name: forwarderName(on.Name, token), gone: now.Add(life),
		queue: on.NewOwnQueue(address, connectors.ProvisionOptions{ExpireUnused: life}),
	}
	fs.open[key], fs.all = f, append(fs.all, f)
	return f
}

// mirrorLife is the same for all queues, since the next run must declare a mirror alike, whichever needs it first.
func mirrorLife(on *client.System) time.Duration { return 2 * max(on.ReplyTTL, DefaultTTL) }

// noteRefusal makes choose do without a queue that its system would not provide.
func (fs *Forwarders) noteRefusal(f *forwarder, on *client.System, cause error, now time.Time) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.warn(on, f.kind, cause, now)
	later := now.Add(client.ProvisionInterval)
	if f.kind == mirror {
		f.refused, f.gone = true, later
	} else {
		f.gone, fs.refused[on.Name] = now, later
	}
}

func (fs *Forwarders) warn(on *client.System, kind forwarderKind, cause error, now time.Time) {
	text := "some requests get tokens in the place of their ids, since the system has no forwarding queue for them"
	if kind == mirror {
		text = "a reply address is translated, since it can have no mirror"
	}
	if key := on.Name + text; now.Sub(fs.warned[key]) > time.Hour {
		fs.warned[key] = now
		on.Env.Log.Warn(text, "error", cause)
	}
}

func newForwarderToken() string {
	var token [tokenSize]byte
	_, _ = rand.Read(token[:]) // it never fails
	token[0] = returnsVersion<<4 | byte(inQueueName)
	return hex.EncodeToString(token[:])
}

// forwarderKeys returns the key of the caller's own queue, and of the one that it could share.
func (q *request) forwarderKeys() (own, common forwarderKey) {
	who := q.caller
	common = forwarderKey{replies: q.replies, origin: who.system, ttl: q.ttl}
	own = common
	common.kind, common.owner = shared, q.Target.Name
	own.owner = cmp.Or(q.from.Caller, who.replyTo)
	switch {
	case q.from.Caller != "", who.answer.ID != "", who.answer.CorrelationID != "", who.seenID != who.id, who.seenCorrelationID != who.correlationID:
		own.kind = byID
	case len(who.answer.Native) > 0 || who.reportsTo != "":
		form, _ := message.Array(message.Table(who.answer.Native...), message.String(who.reportsTo)).MarshalBinary()
		own.form = string(form)
	}
	return own, common
}

// identity stays the same when a request is sent again.
func (q *request) identity() uint64 {
	who := q.caller
	if q.ids() == nil {
		return uint64(q.TakenAt.UnixNano())
	}
	return hashOf(who.replyTo, who.reportsTo, who.id, who.correlationID, who.seenID, who.seenCorrelationID)
}

// ids returns those that the responder is to see, or nil.
func (q *request) ids() (ids []string) {
	for _, id := range [...]string{q.caller.seenID, q.caller.seenCorrelationID} {
		if id != "" && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// canKeepIDs is false for ids that a responder could not echo: many clients take them for text.
func (q *request) canKeepIDs() bool {
	ids := q.ids()
	return q.sameKind || ids != nil && !slices.ContainsFunc(ids, func(id string) bool {
		return len(id) > connectors.MaxForwardedID || !utf8.ValidString(id)
	})
}
