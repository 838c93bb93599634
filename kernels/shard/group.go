// Package shard runs a model on several devices at once, with the bits of one. It is one
// of the engine's parts, not an API.
//
// [Split] cuts every matrix by its outputs, never along its inputs, and attention and delta nets
// by head. Each number is thus computed on one device, in the order that a lone device
// takes, and the devices of a [kernels.Team] only copy each other's results.
package shard

import (
	"cmp"
	"context"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/stoic-llm/stoic/kernels"
)

// Group makes one device of a team, and owns the team. Its name and kind are the members'.
func Group(team kernels.Team) kernels.Device {
	return &group{team, team.Members()}
}

type group struct {
	kernels.Team
	members []kernels.Device
}

func (g *group) Name() string { return g.members[0].Name() }
func (g *group) Kind() string { return g.members[0].Kind() }

// Footprint counts every member as the worst off is, since one's spare memory is no use to another.
func (g *group) Footprint(layout *kernels.Layout, limits kernels.Limits) (kernels.Footprint, error) {
	worst := kernels.Footprint{Free: math.MaxInt64}
	for i, part := range Split(layout, len(g.members)) {
		need, err := g.members[i].Footprint(part, limits)
		if err != nil {
			return kernels.Footprint{}, err
		}
		worst = kernels.Footprint{
			Fixed: max(worst.Fixed, need.Fixed), Page: max(worst.Page, need.Page), State: max(worst.State, need.State), Free: min(worst.Free, need.Free),
		}
	}
	n := int64(len(g.members))
	return kernels.Footprint{Fixed: n * worst.Fixed, Page: n * worst.Page, State: n * worst.State, Free: n * worst.Free}, nil
}

func (g *group) Load(ctx context.Context, layout *kernels.Layout, limits kernels.Limits) (kernels.Runner, error) {
	r := &runner{team: g.Team, members: make([]kernels.Runner, len(g.members))}
	loading, ctx := errgroup.WithContext(ctx)
	for i, part := range Split(layout, len(g.members)) {
		loading.Go(func() (err error) {
			r.members[i], err = g.members[i].Load(ctx, part, limits)
			return err
		})
	}
	if err := loading.Wait(); err != nil {
		_ = r.Close()
		return nil, err
	}
	return r, nil
}

// runner takes a whole step in Submit.
type runner struct {
	team    kernels.Team
	members []kernels.Runner
	results []kernels.Result
}

func (r *runner) Submit(step *kernels.Step, forward func(kernels.Ops)) error {
	unexported := *step
	unexported.Exports = nil
	return r.team.Together(func(i int) error {
		own := &unexported
		if i == 0 {
			own = step
		}
		if err := r.members[i].Submit(own, forward); err != nil {
			return err
		}
		results, err := r.members[i].Collect()
		if i == 0 {
			r.results = results
		}
		return err
	})
}

func (r *runner) Collect() ([]kernels.Result, error) { return r.results, nil }

func (r *runner) Close() (err error) {
	for _, member := range r.members {
		if member != nil {
			err = cmp.Or(err, member.Close())
		}
	}
	return err
}
