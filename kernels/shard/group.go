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
	"slices"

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
	parts, rows := split(layout, len(g.members))
	r := &runner{team: g.Team, members: make([]kernels.Runner, len(parts)), rows: rows, adapters: map[kernels.Adapter][]kernels.Adapter{}}
	loading, ctx := errgroup.WithContext(ctx)
	for i, part := range parts {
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
	rows    [][][]span // that each member has of each matrix
	// adapters has each member's handle, under the first member's.
	adapters map[kernels.Adapter][]kernels.Adapter
	results  []kernels.Result
}

func (r *runner) Submit(step *kernels.Step, forward func(kernels.Ops)) error {
	return r.team.Together(func(i int) error {
		if err := r.members[i].Submit(r.stepFor(i, step), forward); err != nil {
			return err
		}
		results, err := r.members[i].Collect()
		if i == 0 {
			r.results = results
		}
		return err
	})
}

// stepFor gives a step a member's own handles. Only the first member exports.
func (r *runner) stepFor(member int, step *kernels.Step) *kernels.Step {
	if member == 0 {
		return step
	}
	own := *step
	own.Exports, own.Sequences = nil, slices.Clone(step.Sequences)
	for i, seq := range own.Sequences {
		if seq.Adapter != 0 {
			own.Sequences[i].Adapter = r.adapters[seq.Adapter][member]
		}
	}
	return &own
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
