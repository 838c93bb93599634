package cpu

import (
	"slices"
	"sync/atomic"

	"github.com/stoic-llm/stoic/kernels"
)

// outboxes are where a member of a team leaves its share of an operation's outputs, for all
// the members to copy. It fills the two in turn. So one wait in each gather is enough: when
// a member has had everyone's share of one gather, they have all finished with the one before.
type outboxes struct {
	_      [lineBytes]byte
	boxes  [2]grid
	filled atomic.Int64 // how many times
	_      [lineBytes]byte
}

// placeOutboxes gives a shard the memory for outboxes that are as large as its largest grid.
func (r *runner) placeOutboxes(a *arena) {
	for i := range r.outboxMemory {
		r.outboxMemory[i] = a.floats(a.largestGrid)
	}
}

// outbox returns the next, with rows of that width.
func (r *runner) outbox(width int) *grid {
	own := &r.device.outboxes
	turn := own.filled.Load() % 2
	own.boxes[turn] = gridShape(width)
	own.boxes[turn].data = r.outboxMemory[turn]
	return &own.boxes[turn]
}

// exchange hands over the outbox, and waits for those of all the members. It returns none if one has failed.
func (r *runner) exchange() []*grid {
	team, filled := r.device.team, r.device.outboxes.filled.Add(1)
	team.changed.wake()
	r.received = r.received[:0]
	for _, member := range team.members {
		team.changed.await(func() bool { return member.outboxes.filled.Load() >= filled || team.failure.Load() != nil })
		r.received = append(r.received, &member.outboxes.boxes[(filled-1)%2])
	}
	if team.failure.Load() != nil {
		return nil
	}
	return r.received
}

// gathered has compute write so many rows of an operation's outputs, and sees that dst gets them.
func (r *runner) gathered(dst *grid, rows int, shares kernels.Shares, compute func(own *grid)) {
	if shares == nil {
		compute(dst)
		return
	}
	// A member whose share is 0 computes a head that another has too.
	compute(r.outbox(slices.Max(shares)))
	boxes := r.exchange()
	r.eachOf(rows, func(_ *scratch, row int) {
		to := dst.row(row)
		for i, box := range boxes {
			to = to[copy(to, box.row(row)[:shares[i]]):]
		}
		clear(to)
	})
}

// owner returns the member that holds a row of an embedding, and its place there. The token of a
// row that has an input may be any number.
func owner(shares kernels.Shares, row int) (member, ownRow int) {
	for ; member < len(shares)-1 && row >= shares[member]; member++ {
		row -= shares[member]
	}
	return member, row
}
