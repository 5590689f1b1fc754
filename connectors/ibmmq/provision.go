package ibmmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
)

// Provision creates nothing: queues are the administrator's to define. It returns
// the MQSC for what is missing, and in a dry run also for what it could not check.
func (s *system) Provision(ctx context.Context, queue connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	a := queue.(*address)
	change, err := s.plan(ctx, a, options)
	if a.role == roleDead && options.DryRun {
		// No address stands for the state queue, so it is offered with the bridge's other own queue.
		state, _ := s.plan(ctx, s.stateQueue, options)
		change = connectors.Change{
			Description: cmp.Or(change.Description, state.Description), Script: change.Script + state.Script, Grants: change.Grants + state.Grants,
		}
	}
	if options.DryRun {
		return change, nil
	}
	return change, err
}

func (s *system) plan(ctx context.Context, a *address, options connectors.ProvisionOptions) (connectors.Change, error) {
	_, err := query(ctx, s.pool, func(c *connection) (struct{}, error) {
		name := a.name()
		if a.QueueManager != "" {
			name = mqi.Name{Queue: a.QueueManager} // its alias, or its transmission queue
		}
		if err := c.try(name, mqi.Inquire); mqi.ReasonOf(err) != mqi.NotAuthorized {
			return struct{}{}, queueError(a, "", err)
		}
		return struct{}{}, nil // MQ checks authority only on what exists
	})
	if err == nil {
		return connectors.Change{}, nil
	}
	script := script{system: s, persistence: "DEFPSIST(YES)"}
	if options.Memory {
		script.persistence = "DEFPSIST(NO)"
	}
	description := script.define(a)
	change := connectors.Change{Description: description, Script: script.definitions.String()}
	if script.authorities.Len() > 0 {
		change.Grants = "* Authorities. On z/OS, grant these through the security manager instead.\n" + script.authorities.String()
	}
	if !errors.Is(err, connectors.ErrNoQueue) {
		change.Description += fmt.Sprintf(", unless it exists (%v)", err)
		return change, err
	}
	return change, fmt.Errorf("%w: qbridge provision --dry-run prints the MQSC that defines it", err)
}

// script collects MQSC. Names are quoted, or MQSC would fold them to upper case.
type script struct {
	system                   *system
	persistence              string
	definitions, authorities strings.Builder
}

const (
	greatestDepth = "MAXDEPTH(999999999)"
	toRead        = "GET,BROWSE,INQ"
	toWrite       = "PUT,INQ"
)

func (s *script) define(a *address) (description string) {
	transmission := s.system.settings.TransmissionQueues
	// Applications see the bridge as a queue manager with its name.
	bridge := strings.ToUpper(s.system.settings.LegalName(s.system.bridge))
	switch {
	case a == s.system.stateQueue:
		s.definitions.WriteString("* Only exactly-once delivery needs this queue.\n")
		s.local(a.Queue, "DEFPSIST(YES) SHARE "+greatestDepth)
		s.grant(a.Queue, toRead+",PUT")
		return "state queue " + a.Queue
	case a.role == roleTransmission:
		s.local(a.Queue, "USAGE(XMITQ) NOTRIGGER DEFPSIST(YES) "+greatestDepth)
		s.grant(a.Queue, toRead)
		if a.Queue == transmission[0] && a.Queue != bridge {
			s.remote(bridge, " ", bridge, a.Queue)
		}
		return "transmission queue " + a.Queue
	case a.role == roleStandIn && len(transmission) > 0:
		s.remote(a.Queue, a.Queue, cmp.Or(a.QueueManager, bridge), transmission[0])
		if a.QueueManager != "" && a.QueueManager != bridge {
			s.remote(a.QueueManager, " ", a.QueueManager, transmission[0])
		}
		return "remote queue definition " + a.Queue
	case a.QueueManager != "":
		fmt.Fprintf(&s.definitions, "* Define a route to queue manager %s, and queue %s there.\n", a.QueueManager, a.Queue)
		if a.role == roleHome {
			s.authorities.WriteString("* The next profile is the route's alias or transmission queue. In a cluster, use OBJTYPE(RQMNAME).\n")
			s.grantPuts(a.QueueManager, a.context())
		}
		return "a route to queue manager " + a.QueueManager
	case a.role == roleDead:
		s.definitions.WriteString("* A dead letter is longer than its original. Raise MAXMSGL on the\n* queue manager and the channel too.\n")
		s.local(a.Queue, fmt.Sprintf("DEFPSIST(YES) %s MAXMSGL(%d)", greatestDepth, mqi.MaxMessageLength))
		s.grant(a.Queue, toRead+",PUT,SETALL")
		s.grantOnManager("SETALL")
		// No address stands for the model queue either.
		s.authorities.WriteString("* Only qbridge request needs the model queue.\n")
		s.grant(s.system.settings.ModelQueue, "GET,PUT,DSP")
	case a.role == roleHome:
		s.local(a.Queue, s.persistence+" "+greatestDepth)
		s.grantPuts(a.Queue, a.context())
	case a.role == roleReplies:
		// The queue manager puts a report with the authority of the original's user, who is the bridge.
		s.local(a.Queue, s.persistence+" "+greatestDepth)
		s.grant(a.Queue, toRead+",PUT,PASSID")
		s.grantOnManager("PASSID")
	default:
		s.local(a.Queue, s.persistence+" "+greatestDepth)
		s.grant(a.Queue, toRead)
	}
	return "local queue " + a.Queue
}

// Definitions are broken with "+", because z/OS reads only 72 columns.

func (s *script) local(name, attributes string) {
	fmt.Fprintf(&s.definitions, "DEFINE QLOCAL('%s') +\n  %s\n", name, attributes)
}

func (s *script) grantPuts(name string, context mqi.Context) {
	right := map[mqi.Context]string{mqi.IdentityContext: "SETID", mqi.AllContext: "SETALL"}[context]
	if right == "" {
		s.grant(name, toWrite)
		return
	}
	s.grant(name, toWrite+","+right)
	s.grantOnManager(right)
}

func (s *script) grant(name, rights string) {
	fmt.Fprintf(&s.authorities, "SET AUTHREC PROFILE('%s') OBJTYPE(QUEUE) PRINCIPAL('%s') AUTHADD(%s)\n", name, s.principal(), rights)
}

func (s *script) remote(name, remoteName, manager, transmission string) {
	fmt.Fprintf(&s.definitions, "DEFINE QREMOTE('%s') +\n  RNAME('%s') +\n  RQMNAME('%s') +\n  XMITQ('%s') %s\n",
		name, remoteName, manager, transmission, s.persistence)
}

func (s *script) grantOnManager(right string) {
	fmt.Fprintf(&s.authorities, "SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('%s') AUTHADD(CONNECT,%s)\n", s.principal(), right)
}

func (s *script) principal() string {
	return strings.ReplaceAll(s.system.settings.ownUser(), "'", "''")
}
