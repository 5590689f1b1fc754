package pipe

import (
	"context"
	"slices"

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
		child = New(r.env, plan, nil)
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
		r.meter.enter(Running, nil)
		r.tried()
	}
	if !wait.Sleep(r.ctx, delay) {
		return nil
	}
	return r.splitting
}
