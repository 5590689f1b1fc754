package migrate

import (
	"errors"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// weighUnknownFates is for messages that the bridge took, and of which it has no confirmation on record. A crash
// can keep that from the journal, so they count as lost only if their stand-in was deleted with them.
func (a *audit) weighUnknownFates() {
	const settle = "only the consumers' own records can settle it"
	for _, account := range a.Routes {
		from, to := a.place(account.From), a.place(account.To)
		var guarantee foreignq.Delivery
		if from != nil && to != nil {
			guarantee = foreignq.Guarantee(a.queue.Delivery, from.address.Traits(), to.address.Traits())
		}
		mayLose := guarantee == foreignq.AtMostOnce || guarantee == foreignq.BestEffort
		if unsent := a.history.route(account.From, account.To).unsent; mayLose && unsent > 0 {
			a.doubt("%d from %s were dropped with no confirmation, as %s allows, and may not have arrived: %s", unsent, account.From, guarantee, settle)
		}
		switch n := account.Unaccounted; {
		case n == 0:
		case mayLose:
			from.unjournaled = true
			a.doubt("%d unaccounted for: cut off by a crash after they had left %s, as %s allows, and may not have arrived: %s", n, from, guarantee, settle)
		case from != nil && (errors.Is(from.err, connectors.ErrNoQueue) || a.history.wasFoundMissing(from.name)):
			a.problem("%d unaccounted for: taken and not settled, and %s was deleted", n, from)
		default:
			a.doubt("%d unaccounted for: taken from %s and no longer there, and a crash or a stop came before any confirmation: %s", n, account.From, settle)
		}
	}
}
