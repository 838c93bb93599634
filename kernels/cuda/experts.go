//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"math"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// mixing is the scratch memory of src/experts.cu, which all mixtures share.
type mixing struct {
	choices, counts    driver.Pointer
	upTiles, downTiles driver.Pointer
	// These have a row for each slot. slots holds the up product's inputs and
	// then, as those are no longer needed, the down product's sums.
	slots, activated driver.Pointer
}

func (p *placer) mixing(layout *kernels.Layout, limits kernels.Limits) mixing {
	if len(layout.Mixtures) == 0 {
		return mixing{}
	}
	var experts, chosen, slotBytes, activatedWidth int
	for _, shape := range layout.Mixtures {
		up, down := &layout.Matrices[shape.Up[0]-1], &layout.Matrices[shape.Down[0]-1]
		experts, chosen = max(experts, len(shape.Up)), max(chosen, shape.Chosen)
		slotBytes = max(slotBytes, 2*roundUp(up.Inputs, C.INPUT_UNIT), 4*roundUp(down.Rows(), C.OUTPUT_UNIT))
		activatedWidth = max(activatedWidth, roundUp(down.Inputs, C.INPUT_UNIT))
	}
	// No tile is shorter than a strip, so there are no more tiles than strips.
	strips := mostTiles(limits.Rows, experts, chosen, C.STRIP_ROWS)
	return mixing{
		choices: p.array(C.sizeof_Choice, limits.Rows, chosen), counts: p.array(4, ceilDiv(limits.Rows, C.BUNDLE_ROWS), experts),
		upTiles: p.array(C.sizeof_RowTile, strips, 1), downTiles: p.array(C.sizeof_RowTile, strips, 1),
		slots: p.array(1, strips*C.STRIP_ROWS, slotBytes), activated: p.array(2, strips*C.STRIP_ROWS, activatedWidth),
	}
}

// mostTiles bounds how many row tiles of a height any routing of so many rows needs.
// An expert's first choice opens a tile, and so does each height-th after it.
func mostTiles(rows, experts, chosen, height int) int {
	active := min(experts, rows*chosen)
	return min(active+(rows*chosen-active)/height, experts*ceilDiv(rows, height))
}

// mostSlots bounds the slots of so many rows, with the gaps between experts.
func mostSlots(rows int, shape *kernels.MixtureShape) int {
	return mostTiles(rows, len(shape.Up), shape.Chosen, C.STRIP_ROWS) * C.STRIP_ROWS
}

// pickExpertTile picks a tile for a step of so many rows, as if routing were even.
func pickExpertTile(tiles []tile, rows, experts, chosen, columns, multiprocessors int) *tile {
	active := float64(experts) * (1 - math.Pow(1-float64(chosen)/float64(experts), float64(rows)))
	// A busy expert has a standard deviation more rows than the mean.
	mean := float64(rows*chosen) / active
	busy := min(rows, int(math.Round(mean+math.Sqrt(mean))))
	// A tile taller than that would spend shared memory's bandwidth on empty rows.
	if enough := slices.IndexFunc(tiles, func(t tile) bool { return t.rows >= busy }); enough >= 0 {
		for tiles[len(tiles)-1].rows > tiles[enough].rows {
			tiles = tiles[:len(tiles)-1]
		}
	}
	return pickTile(tiles, int(math.Round(active)), busy, columns, multiprocessors)
}

func (l *launcher) Mix(dst, src, scores, shared kernels.Buffer, m kernels.Mixture) {
	shape, to, from := &l.mixtures[m-1], &l.buffers[dst-1], l.buffers[src-1].tiled
	up, down, experts := &l.matrices[shape.Up[0]-1], &l.matrices[shape.Down[0]-1], len(shape.Up)
	routing := C.Routing{
		step: l.step, choices: C.uint64_t(l.mixing.choices), counts: C.uint64_t(l.mixing.counts),
		rows: C.int32_t(l.rows), experts: C.int32_t(experts), chosen: C.int32_t(shape.Chosen),
	}
	bundles, bundleRows := ceilDiv(l.rows, C.BUNDLE_ROWS), min(l.rows, C.BUNDLE_ROWS)
	run(l, l.kernels.route, grid{bundles, 1, 1}, bundleRows*warp, &C.RouteParams{
		routing: routing, scores: l.buffers[scores-1].plain, normalised: flag(shape.Normalised),
	})

	plan := func(w *matrix, table driver.Pointer) (*tile, C.TileTable) {
		tiles := l.kernels.tiles
		if w.products != nil {
			tiles = l.kernels.quantisedExpertTiles
		}
		t := pickExpertTile(tiles, l.rows, experts, shape.Chosen, w.columns, l.gpu.Multiprocessors)
		return t, C.TileTable{tiles: C.uint64_t(table), height: C.int32_t(t.rows), length: C.int32_t(mostTiles(l.rows, experts, shape.Chosen, t.rows))}
	}
	upTile, upTable := plan(up, l.mixing.upTiles)
	downTile, downTable := plan(down, l.mixing.downTiles)
	inputs, activated := l.tiled(l.mixing.slots, int(from.width)), l.tiled(l.mixing.activated, down.width)
	outputs := plain(l.mixing.slots, roundUp(down.outputs, C.OUTPUT_UNIT))

	// A few blocks for each multiprocessor, if a bundle has pieces of 8 values for so many.
	threads := max(4*warp, roundUp(experts, warp))
	shares := min(ceilDiv(8*l.gpu.Multiprocessors, bundles), ceilDiv(bundleRows*int(from.width)/8, threads))
	run(l, l.kernels.dispatch, grid{bundles, shares, 1}, threads, &C.DispatchParams{routing: routing, dst: inputs, src: from, up: upTable, down: downTable})

	l.whole(buffer{tiled: activated}, operand, mostSlots(l.rows, shape), up.shares, func(own buffer) {
		l.multiplyTiles(own, inputs, C.Tiled{}, up, upTile, int(upTable.length)*upTile.rows, l.mixing.upTiles)
	})
	l.multiplyTiles(buffer{plain: outputs}, activated, C.Tiled{}, down, downTile, int(downTable.length)*downTile.rows, l.mixing.downTiles)

	// A member combines its own columns, and so gathers one row where a token has several slots.
	first, width := l.ownShare(down.shares, int(to.tiled.width))
	params := &C.CombineParams{routing: routing, outputs: outputs, scores: l.buffers[scores-1].plain, width: C.int32_t(roundUp(width, 4))}
	if shared != 0 {
		params.shared = l.buffers[shared-1].plain
		params.shared.data += C.uint64_t(4 * first)
	}
	l.whole(*to, sums, l.rows, down.shares, func(own buffer) {
		params.dst = own.plain
		run(l, l.kernels.combine, grid{l.rows, ceilDiv(width, 4*C.COMBINE_THREADS), 1}, C.COMBINE_THREADS, params)
	})
}
