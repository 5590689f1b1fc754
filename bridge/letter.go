package bridge

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// DeadLetter is a message that could not be delivered.
type DeadLetter struct {
	ID      string    `json:"id"`
	Queue   string    `json:"queue"`
	System  string    `json:"system"` // where it is parked, which is where it came from
	Reason  string    `json:"reason"`
	At      time.Time `json:"at"`
	Expired bool      `json:"expired"`

	Message *message.Message `json:"-"` // as it was taken
}

// letter is a DeadLetter, and what a replay needs to know.
type letter struct {
	DeadLetter
	bridge      string
	via         Role
	to          string // a topic's destination system, or a report's address
	route       string
	token       string
	addressedTo []string
	half        string
}

const viaReport Role = "report"

// A dead letter is the original, persistent and with no expiry, plus these headers.
// The format is specified in docs/state.md and pinned by testdata.
const (
	deadVersion = "1"

	deadPrefix        = "Qbridge-Dead-"
	headerVersion     = deadPrefix + "Version"
	headerLetterID    = deadPrefix + "Id"
	headerBridge      = deadPrefix + "Bridge"
	headerVia         = deadPrefix + "Via"
	headerTo          = deadPrefix + "To"
	headerRoute       = deadPrefix + "Route"
	headerToken       = deadPrefix + "Token"
	headerAddressedTo = deadPrefix + "Addressed-To"
	headerExpiresAt   = deadPrefix + "Expires-At"
	headerExpired     = deadPrefix + "Expired"
	headerTransient   = deadPrefix + "Transient"
	headerHalf        = deadPrefix + "Half"
	arrivalPrefix     = deadPrefix + "Arrival-"

	firstHalf, secondHalf = "first", "second"
)

func isDeadHeader(f message.Field) bool { return strings.HasPrefix(f.Name, deadPrefix) }

func (l *letter) seal() message.Message {
	m := l.Message.Clone()
	m.Headers = slices.DeleteFunc(m.Headers, isDeadHeader)
	add := func(name, text string, wanted bool) {
		if wanted && text != "" {
			m.Headers.Add(name, message.String(text))
		}
	}
	add(headerVersion, deadVersion, true)
	add(headerLetterID, l.ID, true)
	add(headerBridge, l.bridge, true)
	add(message.HeaderDeadQueue, l.Queue, true)
	add(message.HeaderDeadReason, l.Reason, true)
	add(message.HeaderDeadAt, l.At.UTC().Format(time.RFC3339), true)
	add(headerVia, string(l.via), true)
	add(headerTo, l.to, true)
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

// sealInHalves is for a message so near its system's limit that it does not fit
// with the headers. The second half is sent first, so a first half is always whole.
func (l *letter) sealInHalves() (first, second message.Message) {
	first = l.seal()
	middle := len(first.Body) / 2
	bare := *l
	bare.Message = &message.Message{Properties: message.Properties{Persistent: true}, Body: first.Body[middle:]}
	second = bare.seal()
	first.Body = first.Body[:middle]
	first.Headers.Add(headerHalf, message.String(firstHalf))
	second.Headers.Add(headerHalf, message.String(secondHalf))
	return first, second
}

// unseal returns nil for anything but a dead letter in a format that it knows.
func unseal(system string, d *connectors.Delivery) *letter {
	headers := d.Message.Headers
	if headers.Text(headerVersion) != deadVersion {
		return nil
	}
	m := d.Message.Clone()
	m.Headers, m.Arrival = slices.DeleteFunc(m.Headers, isDeadHeader), nil
	m.Persistent = headers.Text(headerTransient) == ""
	m.ExpiresAt, _ = time.Parse(time.RFC3339Nano, headers.Text(headerExpiresAt))
	for _, f := range headers {
		if name, ok := strings.CutPrefix(f.Name, arrivalPrefix); ok {
			m.Arrival.Add(name, f.Value)
		}
	}
	l := &letter{
		DeadLetter: DeadLetter{
			ID: headers.Text(headerLetterID), Queue: headers.Text(message.HeaderDeadQueue), System: system,
			Reason: headers.Text(message.HeaderDeadReason), Expired: headers.Text(headerExpired) != "", Message: &m,
		},
		bridge: headers.Text(headerBridge), via: Role(headers.Text(headerVia)), to: headers.Text(headerTo),
		route: headers.Text(headerRoute), token: headers.Text(headerToken), half: headers.Text(headerHalf),
	}
	l.At, _ = time.Parse(time.RFC3339, headers.Text(message.HeaderDeadAt))
	if keys := headers.Text(headerAddressedTo); keys != "" {
		l.addressedTo = strings.Split(keys, "\n")
	}
	return l
}

// oneLine makes a reason, which may quote a message, fit for a header and a log.
func oneLine(reason string) string {
	const limit = 1000
	return clip.Text(strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, reason)), limit)
}
