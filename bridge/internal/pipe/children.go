package pipe

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// startChild runs a pipe that stops with this one. Asked again, it starts none that is running.
func (r *run) startChild(plan Plan) (child *Pipe) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.children, func(c *Pipe) bool { return c.ID() == plan.ID() }); i >= 0 {
		child = r.children[i]
	} else {
		child = New(r.env, plan, r.former[plan.ID()])
		delete(r.former, plan.ID())
		r.children = append(r.children, child)
	}
	if r.ctx.Err() == nil {
		child.Start()
	}
	return child
}

func (p *Pipe) childPipes() []*Pipe {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.children)
}

// dropChildrenBut stops the pipes of partitions that are gone, as when a queue is made anew with fewer.
func (r *run) dropChildrenBut(partitions []connectors.Address) {
	children := r.childPipes()
	if len(children) == len(partitions) {
		return
	}
	for _, child := range children {
		if slices.ContainsFunc(partitions, func(a connectors.Address) bool { return a.Key() == child.partition }) {
			continue
		}
		Stop(time.Now().Add(r.env.DrainTimeout()), child)
		r.mu.Lock()
		r.children = slices.DeleteFunc(r.children, func(c *Pipe) bool { return c == child })
		r.former[child.ID()] = child
		r.mu.Unlock()
	}
}

// partitionPipes returns, by their IDs, the pipes of all partitions that have counts.
func (p *Pipe) partitionPipes() map[string]*Pipe {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := maps.Clone(p.former)
	for _, child := range p.children {
		if child.partition != "" {
			all[child.ID()] = child
		}
	}
	return all
}

// splitting gives each partition of the source a pipe and a lease of its own, and keeps looking for new ones.
func (r *run) splitting() phase {
	system, ok := r.From.Connector.(connectors.Partitioner)
	if !ok || r.partition != "" || r.Target == nil {
		return r.acquiring
	}
	var partitions []connectors.Address
	err := r.provisionSource(r.ctx)
	if err == nil {
		err = r.From.Call(r.ctx, func(ctx context.Context) (err error) {
			partitions, err = system.Partitions(ctx, r.Address)
			return err
		})
	}
	delay := recheckInterval
	switch {
	case r.ctx.Err() != nil:
		return nil
	case err != nil:
		r.showFailure(r.From.Explain(err))
		delay = r.backOff.next()
	case len(partitions) == 0:
		return r.acquiring
	default:
		for _, address := range partitions {
			plan := r.Plan
			plan.Address, plan.partition, plan.lease = address, address.Key(), r.Name+"#"+address.Key()
			r.startChild(plan)
		}
		r.dropChildrenBut(partitions)
		r.meter.enter(Running, nil)
		r.tried()
	}
	if !wait.Sleep(r.ctx, delay) {
		return nil
	}
	return r.splitting
}
