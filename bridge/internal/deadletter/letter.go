// Package deadletter parks messages that cannot be delivered, and reads them back. letter.go and
// parts.go specify the formats, and testdata pins them.
package deadletter

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// Summary is a message that could not be delivered, as users see it.
type Summary struct {
	ID      string    `json:"id"`
	Queue   string    `json:"queue"`
	System  string    `json:"system"` // where it is parked, which is where it came from
	Reason  string    `json:"reason"`
	At      time.Time `json:"at"`
	Expired bool      `json:"expired"`

	Message *message.Message `json:"-"` // as it was taken
}

// Letter is a dead letter with all that a replay needs to know.
type Letter struct {
	Summary
	Via convert.Role
	To  string // a topic's destination system, or a report's address

	copyID      string // tells apart the letters of a message that was parked twice; "" if ID is random
	bridge      string
	route       string
	token       string
	addressedTo []string
	answer      *connectors.Answer
	fault       error
}

// key is what the letter's parts and its tombstone have in common, and no other letter's have.
func (l *Letter) key() string { return cmp.Or(l.copyID, l.ID) }

func keyOf(d *connectors.Delivery) string {
	return cmp.Or(d.Message.Headers.Text(headerCopy), d.Message.Headers.Text(headerID))
}

// markDamaged marks a letter that cannot be replayed. Its ID becomes its key, since an intact copy may have the same ID.
func (l *Letter) markDamaged(fault error) { l.ID, l.fault = l.key(), fault }

// letterFor returns a letter with a new key.
func (p *Parker) letterFor(t *convert.Transfer) *Letter {
	source, id := p.Source, make([]byte, 8)
	_, _ = rand.Read(id) // it never fails
	l := &Letter{
		Summary: Summary{
			ID: hex.EncodeToString(id), Queue: source.Name, System: source.System,
			Reason: t.Reason, At: time.Now(), Expired: t.Fate == convert.Expired, Message: t.In.Message,
		},
		Via: source.Role, bridge: p.Queue.system.Env.Bridge, route: t.In.Route, token: t.In.Token, addressedTo: t.In.AddressedTo,
	}
	if stable := source.LetterID(t); stable != "" {
		l.ID, l.copyID = stable, l.ID
	}
	switch {
	case t.ReportTo != "":
		l.Via, l.To = convert.RoleReport, t.ReportTo
	case source.Role == convert.RoleSubscription:
		l.To = source.Target.System
	case source.Role == convert.RoleConnectorQueue && t.Target != nil:
		l.Via, l.Queue, l.route = convert.RoleStandIn, t.Target.Name, "" // its route led only to the connector queue
	}
	return l
}

// Delivery returns the message as its source delivered it, without an expiry that has passed. Its Identity
// is the letter's id, so a destination deduplicates a replay only against earlier replays of this letter.
func (l *Letter) Delivery(now time.Time) connectors.Delivery {
	m := *l.Message
	if m.ExpiresAt.Before(now) {
		m.ExpiresAt = time.Time{}
	}
	return connectors.Delivery{
		Message: &m, Identity: "dead letter " + l.ID, Fault: l.fault, Answer: l.answer, Route: l.route, Token: l.token, AddressedTo: l.addressedTo,
	}
}

// A dead letter is the original, persistent and with no expiry, plus these headers.
const (
	letterVersion = "1"

	prefix            = "Qbridge-Dead-"
	headerVersion     = prefix + "Version"
	headerID          = prefix + "Id"
	headerCopy        = prefix + "Copy"
	headerBridge      = prefix + "Bridge"
	headerVia         = prefix + "Via" // how to replay it: a convert.Role
	headerTo          = prefix + "To"
	headerRoute       = prefix + "Route"        // its routing key
	headerToken       = prefix + "Token"        // a reply's return token
	headerAddressedTo = prefix + "Addressed-To" // what a transmission header named
	headerExpiresAt   = prefix + "Expires-At"
	headerExpired     = prefix + "Expired"
	headerTransient   = prefix + "Transient"
	arrivalPrefix     = prefix + "Arrival-" // the fields of its last hop, which rules may read on a replay
)

func isDeadHeader(f message.Field) bool { return strings.HasPrefix(f.Name, prefix) }

func (l *Letter) encode() message.Message {
	m := l.Message.Clone()
	m.Headers = slices.DeleteFunc(m.Headers, isDeadHeader)
	add := func(name, text string, wanted bool) {
		if wanted && text != "" {
			m.Headers.Add(name, message.String(text))
		}
	}
	add(headerVersion, letterVersion, true)
	add(headerID, l.ID, true)
	add(headerCopy, l.copyID, true)
	add(headerBridge, l.bridge, true)
	add(message.HeaderDeadQueue, l.Queue, true)
	add(message.HeaderDeadReason, l.Reason, true)
	add(message.HeaderDeadAt, l.At.UTC().Format(time.RFC3339), true)
	add(headerVia, string(l.Via), true)
	add(headerTo, l.To, true)
	add(headerRoute, l.route, true)
	add(headerToken, l.token, true)
	add(headerAddressedTo, strings.Join(l.addressedTo, "\n"), true)
	add(headerExpiresAt, m.ExpiresAt.UTC().Format(time.RFC3339Nano), !m.ExpiresAt.IsZero())
	add(headerExpired, "true", l.Expired)
	add(headerTransient, "true", !m.Persistent)
	for _, f := range m.Arrival {
		m.Headers.Add(arrivalPrefix+f.Name, f.Value)
	}
	m.ExpiresAt, m.Persistent, m.Route, m.Arrival = time.Time{}, true, "", nil
	return m
}

func decode(system string, d *connectors.Delivery) *Letter {
	headers := d.Message.Headers
	m := d.Message.Clone()
	m.Headers, m.Arrival = slices.DeleteFunc(m.Headers, isDeadHeader), nil
	m.Persistent = headers.Text(headerTransient) == ""
	m.ExpiresAt, _ = time.Parse(time.RFC3339Nano, headers.Text(headerExpiresAt))
	for _, f := range headers {
		if name, ok := strings.CutPrefix(f.Name, arrivalPrefix); ok {
			m.Arrival.Add(name, f.Value)
		}
	}
	l := &Letter{
		Summary: Summary{
			ID: headers.Text(headerID), Queue: headers.Text(message.HeaderDeadQueue), System: system,
			Reason: headers.Text(message.HeaderDeadReason), Expired: headers.Text(headerExpired) != "", Message: &m,
		},
		Via: convert.Role(headers.Text(headerVia)), To: headers.Text(headerTo),
		bridge: headers.Text(headerBridge), route: headers.Text(headerRoute), token: headers.Text(headerToken),
		copyID: headers.Text(headerCopy), answer: d.Answer, fault: d.Fault,
	}
	l.At, _ = time.Parse(time.RFC3339, headers.Text(message.HeaderDeadAt))
	if keys := headers.Text(headerAddressedTo); keys != "" {
		l.addressedTo = strings.Split(keys, "\n")
	}
	return l
}
