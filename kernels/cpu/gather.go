package cpu

import (
	"slices"
	"sync/atomic"

	"github.com/stoic-llm/stoic/kernels"
)

// A member of a team writes its share of an operation's outputs to an outbox, and waits until the
// others have filled theirs. The grid's rows then lie scattered over those. Products, norms and the
// sampler fetch a row as they need it, which saves a pass over memory. Other readers settle the grid first.
//
// A grid has two outboxes, which it fills in turn. So one wait in each gather is enough: a member that
// has filled its outbox for a grid's next gather has finished with everyone's from the last.

// scattering is what a grid needs to take a gather's outputs.
type scattering struct {
	outboxes [2][]float32
	// parts are the members' outboxes, unless the grid's own rows are up to date.
	parts  []grid
	shares kernels.Shares
	rows   int
}

// post is where a member shows the others its latest two outboxes, of whichever grids.
type post struct {
	_      [lineBytes]byte
	boxes  [2]grid
	filled atomic.Int64 // how many so far
	_      [lineBytes]byte
}

// gatherable is [arena.grid] for one that a shard may gather.
func (a *arena) gatherable(layout *kernels.Layout, rows, width int) grid {
	g := a.grid(rows, width)
	if layout.Whole != nil {
		g.scattering = &scattering{outboxes: [2][]float32{a.floats(rows * g.stride), a.floats(rows * g.stride)}}
	}
	return g
}

func (g *grid) scattered() bool { return g.scattering != nil && len(g.parts) > 0 }

// fetch returns a row with its padding. If the grid is scattered, it puts the row together in spare.
func (g *grid) fetch(row int, spare []float32) []float32 {
	if !g.scattered() {
		return g.row(row)
	}
	rest := spare[:g.padded]
	for i := range g.parts {
		rest = rest[copy(rest, g.parts[i].row(row)[:g.shares[i]]):]
	}
	clear(rest)
	return spare[:g.padded]
}

// settled brings a grid's own rows up to date.
func (r *runner) settled(g *grid) *grid {
	if g.scattered() {
		r.eachOf(g.rows, func(_ *scratch, row int) { g.fetch(row, g.row(row)) })
		g.parts = g.parts[:0]
	}
	return g
}

// buffer returns a settled one.
func (r *runner) buffer(b kernels.Buffer) *grid { return r.settled(&r.buffers[b-1]) }

// gathered has compute write so many rows of an operation's outputs, and sees that dst gets them.
func (r *runner) gathered(dst *grid, rows int, shares kernels.Shares, compute func(own *grid)) {
	if shares == nil {
		compute(r.settled(dst))
		return
	}
	// A member whose share is 0 computes a head that another has too.
	r.exchange(dst, slices.Max(shares), compute)
	dst.shares, dst.rows = shares, rows
}

// exchange has compute fill dst's next outbox, with rows of that width, and makes all the members' its
// parts. If a member has failed, it gets none.
func (r *runner) exchange(dst *grid, width int, compute func(own *grid)) {
	team, own := r.device.team, &r.device.post
	turn := own.filled.Load() % 2
	dst.outboxes[0], dst.outboxes[1] = dst.outboxes[1], dst.outboxes[0]
	own.boxes[turn] = gridShape(width)
	own.boxes[turn].data = dst.outboxes[0]
	compute(&own.boxes[turn])

	filled := own.filled.Add(1)
	team.changed.wake()
	dst.parts = dst.parts[:0]
	for _, member := range team.members {
		team.changed.await(func() bool { return member.post.filled.Load() >= filled || team.failure.Load() != nil })
		if team.failure.Load() != nil {
			dst.parts = dst.parts[:0]
			return
		}
		dst.parts = append(dst.parts, member.post.boxes[turn])
	}
}

// owner returns the member that holds a row of an embedding, and its place there. The token of a
// row that has an input may be any number.
func owner(shares kernels.Shares, row int) (member, ownRow int) {
	for ; member < len(shares)-1 && row >= shares[member]; member++ {
		row -= shares[member]
	}
	return member, row
}
