package msmq

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// Every record that the connector stores is in this file, and pinned by testdata.
const recordVersion = 1

// Prefixes of the keys in Env.Store.
const (
	keyIncoming  = "in/"        // then the sender's GUID, a digest of the URL that it posts to, and the queue
	keyOutgoing  = "out/"       // then the pipe and the queue's URL
	keyTemporary = "temporary/" // then the queue, and for a reply "/" and its place
	keyRequest   = "request/"   // then the day since 1970, and MSMQ's id of the message
)

type versioned struct {
	Version int `json:"version"`
}

func (v *versioned) version() *int { return &v.Version }

type record interface{ version() *int }

// An expiring record is swept away after a time.
type expiring struct {
	versioned
	Until time.Time `json:"until"`
}

// A temporaryRecord marks a temporary queue, or holds a reply in it.
type temporaryRecord struct {
	expiring
	Arrival []byte `json:"arrival,omitempty"`
}

// An arrival is a request as the listener took it. It is stored as a line of JSON
// and then the entity, byte for byte.
type arrival struct {
	versioned
	At          time.Time `json:"at"`
	ContentType string    `json:"content_type"`
	Token       string    `json:"token,omitempty"`
	ReceiptsTo  string    `json:"receipts_to,omitempty"` // of its stream

	entity []byte
	fault  error      // why the entity cannot be parsed
	sender netip.Addr // known only to the listener
}

// An incomingRecord says how far one sender's stream into one queue is spooled.
type incomingRecord struct {
	expiring
	Number     uint64 `json:"number,string"`
	Last       uint32 `json:"last"`
	ReceiptsTo string `json:"receipts_to"`
}

// An outgoingRecord is one pipe's stream into one queue.
type outgoingRecord struct {
	versioned
	Source     uuid.UUID `json:"source"`
	Number     uint64    `json:"number,string"`
	ReceiptsTo string    `json:"receipts_to"`
	Earlier    uint32    `json:"earlier"`   // message ids that earlier streams used
	Assigned   uint32    `json:"assigned"`  // the highest number given to a message
	Confirmed  uint32    `json:"confirmed"` // the highest number that a receipt covers

	Pending map[string]uint32 `json:"pending,omitempty"` // the numbers of unconfirmed messages, by Outgoing.DedupKey
	Stored  []string          `json:"stored,omitempty"`  // the keys of confirmed ones, oldest first
}

// A requestRecord says where the answers to a message belong.
type requestRecord struct {
	versioned
	Token       string            `json:"token,omitempty"`
	ReportsTo   string            `json:"reports_to,omitempty"`
	Acknowledge mqmsg.Acknowledge `json:"acknowledge,omitempty"` // what its sender asked for
}

// A ledgerRecord is the body of a message in the state queue.
type ledgerRecord struct {
	versioned
	Keys []string `json:"keys"` // oldest first
}

// A copyRecord has what a copy of a message cannot hold in its own properties.
type copyRecord struct {
	versioned
	To          string     `json:"to"`
	Class       srmp.Class `json:"class,omitempty"`   // why it was not delivered
	Partial     bool       `json:"partial,omitempty"` // it was made from a negative acknowledgment
	Correlation []byte     `json:"correlation"`
	Priority    uint8      `json:"priority"`
	ExpiresAt   time.Time  `json:"expires_at,omitzero"`
	Journal     bool       `json:"journal,omitempty"`
}

func marshalRecord(r record) []byte {
	*r.version() = recordVersion
	data, _ := json.Marshal(r) // the records hold nothing that JSON cannot
	return data
}

func unmarshalRecord(data []byte, r record) error {
	if err := json.Unmarshal(data, r); err != nil {
		return fmt.Errorf("the record is damaged: %w", err)
	}
	if v := *r.version(); v != recordVersion {
		return fmt.Errorf("the record has version %d, and this release reads only %d", v, recordVersion)
	}
	return nil
}

// loadRecord leaves r as it is if the key is absent.
func loadRecord(ctx context.Context, store connectors.Store, key string, r record) error {
	data, err := store.Get(ctx, key)
	if err == nil && data != nil {
		err = unmarshalRecord(data, r)
	}
	if err != nil {
		return fmt.Errorf("read the state record %s: %w", key, err)
	}
	return nil
}

func saveRecord(ctx context.Context, store connectors.Store, key string, r record) error {
	if err := store.Put(ctx, key, marshalRecord(r)); err != nil {
		return fmt.Errorf("save the state record %s: %w", key, err)
	}
	return nil
}

func (a *arrival) marshal() []byte {
	return append(append(marshalRecord(a), '\n'), a.entity...)
}

func unmarshalArrival(data []byte) (*arrival, *srmp.Message, error) {
	line, entity, _ := bytes.Cut(data, []byte("\n"))
	a := &arrival{entity: entity}
	if err := unmarshalRecord(line, a); err != nil {
		return nil, nil, err
	}
	return a, a.parse(), nil
}
