//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// A member of a team writes its share of an operation's outputs into its own slot of the exchange.
// The team then gathers the slots, and each member spreads them into the operation's dst. Sizes here
// depend only on the shares and the step, so all members' gathers match.

// exchange is the memory of the slots. It is zero on a lone device.
type exchange struct {
	start driver.Pointer
	bytes int64
}

// use is what a buffer holds: see [kernels.Ops].
type use bool

const (
	sums    use = false
	operand use = true
)

func useOf(activation kernels.Activation) use { return activation != kernels.Identity }

// slot returns a buffer for so many rows of a width, with no address, and its size.
func (m *memory) slot(u use, rows, width int) (_ buffer, bytes int64) {
	stride, tiledWidth := roundUp(width, C.OUTPUT_UNIT), roundUp(width, C.INPUT_UNIT)
	bytes = 4 * int64(rows) * int64(stride)
	if u == operand {
		bytes = 2 * int64(roundUp(rows, C.STRIP_ROWS)) * int64(tiledWidth)
	}
	return buffer{m.tiled(0, tiledWidth), plain(0, stride), width}, bytes
}

// at moves a buffer.
func (b buffer) at(data driver.Pointer) buffer {
	b.tiled.data, b.plain.data = C.uint64_t(data), C.uint64_t(data)
	return b
}

// placeExchange makes room for the largest gather of any step.
func (p *placer) placeExchange(layout *kernels.Layout, limits kernels.Limits) (e exchange) {
	widest := 0
	for _, b := range layout.Buffers {
		widest = max(widest, b.Width)
	}
	need := func(shares kernels.Shares, u use, rows int) {
		if shares != nil {
			_, bytes := p.slot(u, rows, slices.Max(shares))
			e.bytes = max(e.bytes, int64(len(shares))*bytes)
		}
	}
	expertRows := map[kernels.Matrix]int{}
	for _, shape := range layout.Mixtures {
		expertRows[shape.Up[0]] = mostSlots(limits.Rows, &shape)
	}
	for _, s := range stacksOf(layout) {
		w, rows := s.matrices[0], limits.Rows
		if slots, isUp := expertRows[s.first]; isUp {
			rows = slots
		} else if total(w.Shares) > widest { // so it can only be a head
			rows = min(rows, logitRows)
		}
		need(w.Shares, useOf(w.Activation), rows)
		if n := len(w.Shares); n > 0 {
			// Any matrix may be an embedding, but only the vocabulary's has to be quick.
			embedded := 1
			if total(w.Shares) == layout.Vocabulary {
				embedded = ceilDiv(limits.Rows, n)
			}
			need(slices.Repeat(kernels.Shares{w.Inputs}, n), sums, embedded)
		}
	}
	for _, shape := range layout.Attentions {
		need(shape.Shares, operand, limits.Rows)
	}
	for _, shape := range layout.Recurrences {
		need(shape.Shares, operand, limits.Rows)
	}
	if e.bytes > 0 {
		e.start = p.alloc(e.bytes)
	}
	return e
}

func total(shares kernels.Shares) (sum int) {
	for _, share := range shares {
		sum += share
	}
	return sum
}

// ownShare tells which of an operation's outputs are this member's. With no shares, all are.
func (l *launcher) ownShare(shares kernels.Shares, all int) (first, count int) {
	if shares == nil {
		return 0, all
	}
	return total(shares[:l.device.rank]), shares[l.device.rank]
}

// gatherSlots has compute fill this member's slot, and gathers the others'. It returns the first.
func (l *launcher) gatherSlots(shares kernels.Shares, u use, rows, width int, compute func(own buffer)) (C.Gathered, buffer) {
	slot, bytes := l.slot(u, rows, width)
	compute(slot.at(l.exchange.start + driver.Pointer(int64(l.device.rank)*bytes)))
	if l.err == nil && rows > 0 {
		l.err = l.device.allGather(l.exchange.start, bytes)
	}
	gathered := C.Gathered{slot_bytes: C.int64_t(bytes), members: C.int32_t(len(shares))}
	for i, share := range shares {
		gathered.starts[i+1] = gathered.starts[i] + C.int32_t(share)
	}
	return gathered, slot.at(l.exchange.start)
}

// whole sets so many rows of dst to all of an operation's outputs. compute launches this
// member's share of them, as if they were all, into the buffer that it is given.
func (l *launcher) whole(dst buffer, u use, rows int, shares kernels.Shares, compute func(own buffer)) {
	if shares == nil {
		compute(dst)
		return
	}
	gathered, first := l.gatherSlots(shares, u, rows, slices.Max(shares), compute)
	width := roundUp(total(shares), C.INPUT_UNIT)
	if u == operand {
		run(l, l.kernels.spreadOperand, grid{ceilDiv(rows, C.STRIP_ROWS), width / C.INPUT_UNIT, 1}, C.SPREAD_THREADS, &C.SpreadOperandParams{
			gathered: gathered, dst: dst.tiled, first_slot: first.tiled, rows: C.int32_t(rows),
		})
		return
	}
	run(l, l.kernels.spreadSums, grid{rows, ceilDiv(width, 4*C.SPREAD_THREADS), 1}, C.SPREAD_THREADS, &C.SpreadSumsParams{
		gathered: gathered, dst: dst.plain, first_slot: first.plain, width: C.int32_t(width),
	})
}

// embedTogether gives each row from the member that holds its token. A slot has whole rows,
// so a large step takes several gathers.
func (l *launcher) embedTogether(dst buffer, table *matrix, scale float32) {
	_, rowBytes := l.slot(sums, len(table.shares), dst.width)
	most := int(l.exchange.bytes / rowBytes)
	for first := 0; first < l.rows; first += most {
		rows := min(most, l.rows-first)
		gathered, slot := l.gatherSlots(table.shares, sums, rows, dst.width, func(own buffer) { l.embed(own, table, scale, first, rows) })
		run(l, l.kernels.pickEmbeddings, grid{rows, ceilDiv(int(dst.tiled.width), 4*C.SPREAD_THREADS), 1}, C.SPREAD_THREADS, &C.PickParams{
			step: l.step, gathered: gathered, dst: dst.plain, first_slot: slot.plain, first_row: C.int32_t(first), width: dst.tiled.width,
		})
	}
}
