//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// adapterMemory is the room for adapters, and the scratch memory of src/adapters.cu.
type adapterMemory struct {
	room   room
	shrunk C.Plain
	terms  driver.Pointer
}

func (p *placer) adapting(layout *kernels.Layout, limits kernels.Limits) adapterMemory {
	if limits.AdapterBytes == 0 {
		return adapterMemory{}
	}
	widest, outputs := 0, 0
	for _, b := range layout.Buffers {
		widest = max(widest, b.Width)
	}
	for _, m := range p.matrices {
		if m.outputs <= widest || m.activation == kernels.Gated { // any other can only be a head or an embedding
			outputs = max(outputs, m.outputs)
		}
	}
	// The adapters' tables and the alignment of their arrays take a little more than their weights.
	bytes := roundUp(limits.AdapterBytes+limits.AdapterBytes/32+256<<10, arrayAlignment)
	const shrunkWidth = C.MAX_UPDATES * C.MAX_RANK
	return adapterMemory{
		room:   room{{p.alloc(bytes), bytes}},
		shrunk: plain(p.array(4, limits.Rows, shrunkWidth), shrunkWidth),
		terms:  p.array(2, roundUp(limits.Rows, C.STRIP_ROWS), roundUp(outputs, C.INPUT_UNIT)),
	}
}

// groupRows sorts the batch's rows into groups by adapter, unless none has one. Rows without
// an adapter, padding included, have groups too, since products add terms to every row.
func (b *batch) groupRows(step *kernels.Step, adapters map[kernels.Adapter]*adapter) {
	b.groups = b.groups[:0]
	if !slices.ContainsFunc(step.Sequences, func(seq kernels.Sequence) bool { return seq.Adapter != 0 }) {
		return
	}
	filling, row := map[kernels.Adapter]int{}, 0
	add := func(handle kernels.Adapter, rows int) {
		for rows > 0 {
			index, ok := filling[handle]
			if !ok || b.groups[index].count == C.GROUP_ROWS {
				index = len(b.groups)
				b.groups, filling[handle] = append(b.groups, newRowGroup(adapters[handle], row)), index
			}
			for g := &b.groups[index]; g.count < C.GROUP_ROWS && rows > 0; g.count++ {
				g.rows[g.count], row, rows = C.int32_t(row), row+1, rows-1
			}
		}
	}
	for i := range step.Sequences {
		add(step.Sequences[i].Adapter, step.Sequences[i].Count)
	}
	add(0, len(b.rows)-row)
}

func newRowGroup(a *adapter, firstRow int) (g C.RowGroup) {
	if a != nil {
		g.adapter = C.uint64_t(a.table)
	}
	for i := range g.rows {
		g.rows[i] = C.int32_t(firstRow)
	}
	return g
}

// graphGroups is how many groups a graph of so many rows has blocks for. They loop over any more.
func graphGroups(rows int) int {
	const usualAdapters = 8
	return min(rows, ceilDiv(rows, C.GROUP_ROWS)+usualAdapters)
}

// findTerms launches the step's updates of a matrix. With none, it returns a matrix with no address.
func (l *launcher) findTerms(src C.Tiled, m *matrix) C.Tiled {
	if l.groups == 0 || l.shrinkJobs[m.stack] == 0 {
		return C.Tiled{}
	}
	const mostBlocks = 1<<16 - 1 // along a grid's y
	groups := min(l.groups, mostBlocks)
	params := &C.AdaptParams{
		step: l.step, groups: l.step + C.uint64_t(planOffset(len(l.windows))), matrix: C.int32_t(m.stack),
		src: src, shrunk: l.shrunk, terms: l.tiled(l.terms, roundUp(m.outputs, C.INPUT_UNIT)),
	}
	run(l, l.kernels.shrink, grid{l.shrinkJobs[m.stack], groups, 1}, C.ADAPTER_THREADS, params)
	run(l, l.kernels.expand, grid{ceilDiv(m.outputs, C.EXPAND_COLUMNS), groups, 1}, C.ADAPTER_THREADS, params)
	return params.terms
}

// termsOf tells one of a matrix's products, which its activation names, where its terms are.
func (m *matrix) termsOf(values C.Tiled, activation C.int32_t) C.Terms {
	t, half := C.Terms{values: values, columns: C.int32_t(m.outputs)}, C.int32_t(m.outputs/2)
	switch activation {
	case C.GATED:
		t.up = half
	case C.GATE_ALONE:
		t.columns = half
	case C.UP_ALONE:
		t.first, t.columns = half, half
	}
	return t
}
