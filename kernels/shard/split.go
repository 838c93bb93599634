package shard

import (
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

// span is the rows or heads from first up to end.
type span struct{ first, end int }

func (s span) count() int { return s.end - s.first }

// Split returns each of n members' shard of a layout. Between them they read each row of
// the weights once, so they must all be loaded, or none.
func Split(whole *kernels.Layout, n int) []*kernels.Layout {
	shards, _ := split(whole, n)
	return shards
}

// split also returns, for each member and each matrix, the rows that it has.
func split(whole *kernels.Layout, n int) (shards []*kernels.Layout, held [][][]span) {
	shards, held = make([]*kernels.Layout, n), make([][][]span, n)
	for i := range shards {
		own := *whole
		own.Whole, own.Matrices, own.Vectors = whole, slices.Clone(whole.Matrices), slices.Clone(whole.Vectors)
		own.Attentions, own.Recurrences = slices.Clone(whole.Attentions), slices.Clone(whole.Recurrences)
		shards[i] = &own
	}
	for m := range whole.Matrices {
		w := &whole.Matrices[m]
		var rows [][]span // for each member
		var shares kernels.Shares
		switch feed := w.Feed; {
		case feed.Attention != 0:
			rows = splitAttention(shards, feed.Attention)
		case feed.Recurrence != 0:
			rows = splitRecurrence(shards, feed.Recurrence)
		case feed.Everyone || outputs(w) < n*leastUnit:
			rows = slices.Repeat([][]span{{{0, w.Rows()}}}, n)
		default:
			rows, shares = splitOutputs(w, n)
		}
		for i, own := range selectRows(w, rows) {
			own.Shares = shares
			shards[i].Matrices[m], held[i] = own, append(held[i], rows[i])
		}
	}
	return shards, held
}

func outputs(w *kernels.Weights) int {
	if w.Activation == kernels.Gated {
		return w.Rows() / 2
	}
	return w.Rows()
}

// Shares of a matrix start at multiples of a unit. A large unit wastes no padding in a
// device's tiles, and a small one keeps the shares even.
const (
	leastUnit, mostUnit = 8, 128
	// A unit grows only while each share keeps this many.
	unitsPerShare = 8
)

func splitOutputs(w *kernels.Weights, n int) (rows [][]span, shares kernels.Shares) {
	total, unit := outputs(w), mostUnit
	for unit > leastUnit && total%(n*unit) != 0 && total < n*unit*unitsPerShare {
		unit /= 2
	}
	for i := range n {
		units := evenly((total+unit-1)/unit, n, i)
		own := []span{{units.first * unit, min(units.end*unit, total)}}
		if w.Activation == kernels.Gated {
			own = append(own, span{total + own[0].first, total + own[0].end})
		}
		rows, shares = append(rows, own), append(shares, own[0].count())
	}
	return rows, shares
}

// evenly returns the i-th of n runs of so many things. The earlier runs are the longer.
func evenly(things, n, i int) span {
	start := func(i int) int { return i*(things/n) + min(i, things%n) }
	return span{start(i), start(i + 1)}
}
