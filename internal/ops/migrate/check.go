package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
)

// Move is one queue's change of home, and what Check found out about it.
type Move struct {
	Queue string `json:"queue"`
	From  string `json:"from"` // the same as To if the file says so already
	To    string `json:"to"`

	Guarantee foreignq.Delivery `json:"guarantee,omitempty"` // from the old home to the new
	Backlog   int64             `json:"backlog"`             // at the old home, or connectors.Unknown

	HomeMissing bool     `json:"home_missing,omitempty"`
	Consumers   []string `json:"consumers,omitempty"`    // applications that still read the old home
	NotConsumed string   `json:"not_consumed,omitempty"` // why draining the old home would do harm
	Changes     []string `json:"changes,omitempty"`      // how the new home will not behave as the old one did
	Errors      []string `json:"errors,omitempty"`       // what no flag overrides
	Notes       []string `json:"notes,omitempty"`

	before, after *foreignq.Queue
	settings      connectors.Settings // of the new home's system
	adoption      connectors.Adoption
	oldHome       connectors.QueueInfo
	lastEmpty     time.Time // when the old home was last seen with nothing ready
	hadConsumers  bool      // at any check so far
	overlap       string    // why the new home's consumers may get messages that were carried already
}

// check asks the brokers about both homes of each move, and forgets earlier answers.
// The systems must be those of the configuration after the move.
func check(ctx context.Context, systems *bridge.Bridge, moves []*Move) {
	sweep(ctx, moves, func(ctx context.Context, m *Move) {
		*m = Move{
			Queue: m.Queue, From: m.From, To: m.To, Backlog: connectors.Unknown,
			before: m.before, after: m.after, settings: m.settings, adoption: m.adoption, lastEmpty: m.lastEmpty, hadConsumers: m.hadConsumers,
		}
		home := m.checkNewHome(ctx, systems.System(m.To))
		if m.From != m.To {
			m.checkOldHome(ctx, systems.System(m.From))
			m.checkFit(ctx, systems, home)
			m.checkBehaviour(home)
			m.checkGuarantee()
		}
		m.checkSeeding(ctx, systems.System(m.To))
		switch {
		case !m.after.Journal:
			m.note("it says journal: false, so verify will prove nothing")
		case !m.before.Journal:
			m.note("its journal is turned on, for verify")
		}
	})
}

func (m *Move) checkNewHome(ctx context.Context, system connectors.System) connectors.QueueInfo {
	info, err := examine(ctx, system, m.after.Addresses[m.To])
	switch {
	case errors.Is(err, connectors.ErrNoQueue):
		m.HomeMissing = true
	case errors.Is(err, errors.ErrUnsupported):
		m.note("%s cannot tell whether the new home exists: %v", m.To, err)
	case err != nil:
		m.Errors = append(m.Errors, fmt.Sprintf("the new home on %s: %v", m.To, err))
	case info.Limits == nil || info.Limits.Unseen != "":
		m.noteUnseen("the new home on "+m.To, info)
	}
	for _, warning := range info.Warnings {
		m.note("on %s, %s", m.To, warning)
	}
	if m.From != m.To && len(m.Errors) == 0 {
		ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		warnings, _ := connectors.Review(ctx, system, m.after.Addresses[m.To]) // a failure has shown above, or the home is missing
		for _, warning := range warnings {
			m.note("on %s, %s", m.To, warning)
		}
	}
	return info
}

func (m *Move) noteUnseen(what string, info connectors.QueueInfo) {
	unseen := "its settings"
	if info.Limits != nil {
		unseen = info.Limits.Unseen
	}
	m.note("%s", withAdvice(fmt.Sprintf("%s may have limits that are unknown, since %s cannot be read", what, unseen), info.Advice))
}

func (m *Move) checkOldHome(ctx context.Context, system connectors.System) {
	address := m.after.Addresses[m.From]
	if address.Traits().PushOnly {
		m.note("the bridge cannot read a queue that exists on %s: what waits there stays, and senders must send to %s",
			m.From, address)
		return
	}
	asked := time.Now()
	info, err := examine(ctx, system, address)
	switch {
	case errors.Is(err, connectors.ErrNoQueue):
		m.note("the old home does not exist on %s", m.From)
		return
	case err != nil:
		m.Errors = append(m.Errors, fmt.Sprintf("the old home on %s: %v", m.From, err))
		return
	case info.Consumers == connectors.Unknown:
		m.note("%s does not tell whether applications still consume there", m.From)
	}
	if info.Ready != connectors.Unknown && info.Unsettled != connectors.Unknown {
		m.Backlog = info.Ready + info.Unsettled
	}
	if info.Ready == 0 {
		m.lastEmpty = asked
	}
	m.oldHome, m.Consumers = info, info.ConsumerNames
	// A queue does not become a delay queue because its consumers have left, as --wait expects them to.
	m.hadConsumers = m.hadConsumers || info.Consumers > 0
	if !m.hadConsumers {
		m.NotConsumed = info.NotConsumed
		if info.MaybeNotConsumed != "" {
			m.note("on %s, %s", m.From, info.MaybeNotConsumed)
		}
	}
	if unnamed := info.Consumers - len(m.Consumers); unnamed > 0 {
		m.Consumers = append(m.Consumers, fmt.Sprintf("%d that %s does not name", unnamed, m.From))
	}
	if info.Limits != nil {
		for _, clause := range describeLimits(info.Limits) {
			m.note("the old home on %s %s", m.From, clause)
		}
	}
	if info.Limits == nil || info.Limits.Unseen != "" {
		m.noteUnseen("the old home on "+m.From, info)
	}
	if log := info.Log(); log != nil {
		m.checkOldLog(log)
	} else if info.Offsets != nil {
		m.noteOffsets(info.Offsets)
	} else if info.Counters == nil {
		m.note("%s", withAdvice(m.From+" does not count what it receives, so new messages can hide a purge during the move", info.Advice))
	}
}

// checkFit refuses a new home that would destroy what it holds, or what is to come from any stand-in.
func (m *Move) checkFit(ctx context.Context, systems *bridge.Bridge, home connectors.QueueInfo) {
	var backlog load
	backlog.add(m.oldHome)
	for _, system := range m.after.ForeignIn {
		if system != m.From && discards(home.Limits) {
			info, err := examine(ctx, systems.System(system), m.after.Addresses[system])
			backlog.add(info)
			backlog.uncounted = backlog.uncounted || err != nil && !errors.Is(err, connectors.ErrNoQueue)
		}
	}
	// Where consumers have no names, the one on a stand-in is the bridge.
	wasStandIn := slices.Contains(m.before.ForeignIn, m.To)
	hasConsumers := len(home.ConsumerNames) > 0 || home.Consumers > 1 || home.Consumers == 1 && !wasStandIn
	var oldMaxAge time.Duration
	if m.oldHome.Limits != nil {
		oldMaxAge = m.oldHome.Limits.MaxAge
	}
	if how := destruction(home, backlog, hasConsumers, oldMaxAge); how != "" {
		m.Errors = append(m.Errors, fmt.Sprintf("that would destroy messages, since the new home on %s %s", m.To, how))
	}
}

func (m *Move) checkGuarantee() {
	between := func(q *foreignq.Queue, from string) foreignq.Delivery {
		return foreignq.Guarantee(q.Delivery, q.Addresses[from].Traits(), q.Addresses[q.Home].Traits())
	}
	m.Guarantee = between(m.after, m.From)
	for _, from := range m.before.ForeignIn {
		if from != m.To && between(m.before, from) != between(m.after, from) {
			m.note("from %s, %s becomes %s", from, between(m.before, from), between(m.after, from))
		}
	}
}

func (m *Move) note(format string, args ...any) {
	m.Notes = append(m.Notes, fmt.Sprintf(format, args...))
}

// Allowed says which of a move's obstacles the user has taken care of.
type Allowed struct {
	Provision, Wait bool
	AcceptChanges   bool // the new home may behave differently, and the old one have no consumer by design
	Force           bool // the same, and it may have consumers, and the new home's may get copies
}

// refusals returns why the move must not go ahead.
func (m *Move) refusals(allowed Allowed) []string {
	refusals := slices.Clone(m.Errors)
	if m.HomeMissing && !allowed.Provision {
		refusals = append(refusals, fmt.Sprintf("%s does not exist on %s; --provision creates it", m.after.Addresses[m.To], m.To))
	}
	// The bridge keeps an auto-delete queue alive only if it reads beside the last consumer.
	autoDelete := m.oldHome.Limits != nil && m.oldHome.Limits.AutoDelete
	if len(m.Consumers) > 0 && autoDelete && (allowed.Wait || !allowed.Force || !m.oldHome.Shared) {
		refusals = append(refusals, fmt.Sprintf("the old home on %s is auto-delete, so stopping its consumers (%s) would delete it with its messages;"+
			" stop the producers and let it empty first", m.From, strings.Join(m.Consumers, ", ")))
	} else if len(m.Consumers) > 0 && !allowed.Wait && !allowed.Force {
		refusals = append(refusals, fmt.Sprintf("it still has consumers on %s (%s); stop them, or use --wait or --force",
			m.From, strings.Join(m.Consumers, ", ")))
	}
	if m.overlap != "" && !allowed.Force {
		refusals = append(refusals, m.overlap+"; run the bridge until it has passed them, or use --force")
	}
	if m.NotConsumed != "" && !allowed.AcceptChanges && !allowed.Force {
		refusals = append(refusals, fmt.Sprintf("it has no consumer by design, and draining it would break that: %s; --accept-changes moves it anyway",
			m.NotConsumed))
	}
	if len(m.Changes) > 0 && !allowed.AcceptChanges && !allowed.Force {
		refusals = append(refusals, fmt.Sprintf("it will not behave on %s as it does on %s (%s); --accept-changes moves it anyway",
			m.To, m.From, strings.Join(m.Changes, "; and ")))
	}
	return refusals
}

// provision creates the new homes that are missing, and notes each failure in its move's Errors.
func provision(ctx context.Context, b *bridge.Bridge, moves []*Move) {
	homes := homesOf(b)
	each(moves, func(m *Move) {
		if !m.HomeMissing {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		home := homes[m.Queue]
		if _, err := connectors.Provision(ctx, b.System(m.To), home.Address, home.Options); err != nil {
			m.Errors = append(m.Errors, fmt.Sprintf("cannot create %s on %s: %v", home.Address, m.To, err))
		}
	})
}

// describe gives the new homes a home's metadata and limits, where those can change. The running
// bridge sees to the stand-ins. The move does not depend on it, and a connector logs what it could not set.
func describe(ctx context.Context, b *bridge.Bridge, moves []*Move) {
	homes := homesOf(b)
	each(moves, func(m *Move) {
		ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		system, home := b.System(m.To), homes[m.Queue]
		if _, err := connectors.Inspect(ctx, system, home.Address); err == nil { // so that nothing is created
			_, _ = connectors.Provision(ctx, system, home.Address, home.Options)
		}
	})
}

func homesOf(b *bridge.Bridge) map[string]bridge.Place {
	homes := map[string]bridge.Place{}
	for _, place := range b.Places() {
		if place.Role == bridge.RoleHome {
			homes[place.Queue] = place
		}
	}
	return homes
}
