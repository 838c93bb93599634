//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"math"
	"math/bits"
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// extents size a step's grids. Those of a graph are upper bounds.
type extents struct {
	rows, sequences, outputs int
	groups                   int          // of rows by adapter; 0 if none has one
	bands                    []bandCounts // for each plan
}

type bandCounts struct{ narrow, wide, folds int }

// launcher implements [kernels.Ops] by launching kernels, until one fails.
type launcher struct {
	*runner
	extents
	gpu     *driver.GPU
	kernels *module
	step    C.uint64_t
	err     error
}

func (r *runner) launch(e extents, forward func(kernels.Ops)) error {
	l := &launcher{runner: r, extents: e, gpu: r.device.gpu, kernels: r.device.kernels, step: C.uint64_t(r.step)}
	l.findAngles()
	forward(l)
	return l.err
}

type grid = [3]int

// run launches a kernel, unless it has nothing to do.
func run[Params any](l *launcher, kernel driver.Kernel, blocks grid, threads int, params *Params) {
	if l.err == nil && blocks[0] > 0 && blocks[1] > 0 {
		l.err = l.gpu.Launch(kernel, blocks, threads, unsafe.Pointer(params))
	}
}

func flag(set bool) C.int32_t {
	if set {
		return 1
	}
	return 0
}

// rowThreads is the block of a kernel that walks a row in pieces of 8 values.
func rowThreads(m C.Tiled) int { return min(512, roundUp(int(m.width)/8, warp)) }

func (l *launcher) Embed(residual kernels.Buffer, table kernels.Matrix, scale float32) {
	if m, to := &l.matrices[table-1], l.buffers[residual-1]; m.shares != nil {
		l.embedTogether(to, m, scale)
	} else {
		l.embed(to, m, scale, 0, l.rows)
	}
}

// embed looks up a run of the step's rows in this member's share of a table.
func (l *launcher) embed(to buffer, m *matrix, scale float32, firstRow, rows int) {
	firstToken, tokens := l.ownShare(m.shares, math.MaxInt32)
	lookup := C.Lookup{step: l.step, first_row: C.int32_t(firstRow), first_token: C.int32_t(firstToken), tokens: C.int32_t(tokens)}
	if m.products != nil {
		run(l, l.kernels.embedQuantised, grid{rows, 1, 1}, rowThreads(to.tiled), &C.EmbedQuantisedParams{
			lookup: lookup, table: m.products[0].weights, residual: to.plain, width: C.int32_t(to.width), padded: to.tiled.width, scale: C.float(scale),
		})
		return
	}
	run(l, l.kernels.embed, grid{rows, 1, 1}, rowThreads(m.weights), &C.EmbedParams{
		lookup: lookup, table: m.weights, residual: to.plain, width: C.int32_t(to.width), scale: C.float(scale),
	})
}

func (l *launcher) Import(dst kernels.Buffer) {
	to := &l.buffers[dst-1]
	run(l, l.kernels.importRows, grid{l.rows, 1, 1}, rowThreads(to.tiled), &C.ImportParams{step: l.step, dst: to.tiled, width: C.int32_t(to.width)})
}

func (l *launcher) AddInput(sums kernels.Buffer, first int) {
	to := &l.buffers[sums-1]
	run(l, l.kernels.addInput, grid{l.rows, 1, 1}, rowThreads(to.tiled), &C.AddInputParams{
		step: l.step, sums: to.plain, first: C.int32_t(first), width: C.int32_t(to.width),
	})
}

func (l *launcher) ConcatSums(dst, src kernels.Buffer) {
	to, from := &l.buffers[dst-1], &l.buffers[src-1]
	run(l, l.kernels.concatSums, grid{l.rows, 1, 1}, rowThreads(to.tiled), &C.ConcatSumsParams{
		dst: to.plain, src: from.plain, width: C.int32_t(from.width), run: C.int32_t(to.width / from.width),
	})
}

// Export only notes its source. Submit makes the copy, so that a graph need not hold it.
func (l *launcher) Export(src kernels.Buffer) { l.exported = l.buffers[src-1].plain }

func (l *launcher) Concat(dst, src kernels.Buffer) {
	to, from := &l.buffers[dst-1], &l.buffers[src-1]
	run(l, l.kernels.concat, grid{l.rows, 1, 1}, rowThreads(to.tiled), &C.ConcatParams{
		dst: to.tiled, src: from.tiled, width: C.int32_t(from.width), run: C.int32_t(to.width / from.width),
	})
}

func (l *launcher) Norm(dst, residual, delta kernels.Buffer, scale float32, w kernels.NormWeights) {
	l.norm(dst, residual, delta, scale, w, false)
}

func (l *launcher) PostNorm(dst, residual, delta kernels.Buffer, scale float32, w kernels.NormWeights) {
	l.norm(dst, residual, delta, scale, w, true)
}

func (l *launcher) norm(dst, residual, delta kernels.Buffer, scale float32, w kernels.NormWeights, replaces bool) {
	params := &C.NormParams{
		dst: l.buffers[dst-1].tiled, residual: l.buffers[residual-1].plain, weight: l.vector(w.Weight), bias: l.vector(w.Bias),
		width: C.int32_t(l.buffers[residual-1].width), delta_scale: C.float(scale), eps: C.float(l.eps), replaces: flag(replaces),
	}
	if delta != 0 {
		params.delta = l.buffers[delta-1].plain
	}
	run(l, l.kernels.norm, grid{l.rows, 1, 1}, rowThreads(params.dst), params)
}

func (l *launcher) MatMul(dst, src kernels.Buffer, w kernels.Matrix) {
	l.multiply(l.buffers[dst-1], l.buffers[src-1].tiled, &l.matrices[w-1], l.rows, true)
}

func (l *launcher) multiply(dst buffer, src C.Tiled, m *matrix, rows int, adapted bool) {
	tiles := l.kernels.tiles
	if m.products != nil {
		tiles = l.kernels.quantisedTiles
	}
	t := pickTile(tiles, 1, rows, m.columns, l.gpu.Multiprocessors)
	l.whole(dst, useOf(m.activation), rows, m.shares, func(own buffer) {
		var terms C.Tiled
		if adapted {
			terms = l.findTerms(src, m)
		}
		l.multiplyTiles(own, src, terms, m, t, rows, 0)
	})
}

// multiplyTiles launches a product in tile t. If table is not zero, it lists the rows
// and the matrix of each row tile, and rows is its length times t's height. terms may be zero too.
func (l *launcher) multiplyTiles(dst buffer, src, terms C.Tiled, m *matrix, t *tile, rows int, table driver.Pointer) {
	// The tiles of this many rows run together, and stay in the second-level cache.
	const groupRows = 2048
	groups := ceilDiv(rows, groupRows)
	blocks := grid{ceilDiv(ceilDiv(rows, t.rows), groups), ceilDiv(m.columns, t.columns), groups}
	if m.products == nil {
		run(l, t.kernel[l.dtype], blocks, t.threads, &C.GemmParams{
			src: src, weights: m.weights, dst: dst.plain, activated: dst.tiled, bias: C.uint64_t(m.bias),
			tiles: C.uint64_t(table), rows: C.int32_t(rows), activation: C.int32_t(m.activation), matrix_rows: C.int32_t(m.rows),
			terms: m.termsOf(terms, C.int32_t(m.activation)),
		})
	}
	for i := range m.products {
		p, inputs := &m.products[i], src
		if p.orders != 0 {
			inputs = l.reorder(src, p, m.width, t.rows, rows, table)
		}
		blocks[1] = p.columns / t.columns
		run(l, t.kernel[l.dtype], blocks, t.threads, &C.QuantisedParams{
			src: inputs, weights: p.weights, dst: dst.plain, activated: dst.tiled, bias: C.uint64_t(p.bias),
			tiles: C.uint64_t(table), rows: C.int32_t(rows), activation: p.activation, terms: m.termsOf(terms, p.activation),
		})
	}
}

func (l *launcher) Sample(src kernels.Buffer, head kernels.Matrix) {
	from := l.buffers[src-1].tiled
	hidden := l.tiled(l.hidden, int(from.width))
	// A power of two, with some 16 logits for each thread until a block is full.
	threads := min(1024, max(2*warp, 1<<bits.Len(uint(l.vocabulary/32))))
	for first := 0; first < l.outputs; first += logitRows {
		rows := min(logitRows, l.outputs-first)
		run(l, l.kernels.gather, grid{rows, 1, 1}, rowThreads(from), &C.GatherParams{step: l.step, dst: hidden, src: from, first: C.int32_t(first)})
		l.multiply(buffer{plain: l.logits}, hidden, &l.matrices[head-1], rows, false)
		if !l.answering() {
			continue
		}
		run(l, l.kernels.sample, grid{rows, 1, 1}, threads, &C.SampleParams{
			step: l.step, logits: l.logits, results: C.uint64_t(l.results), first: C.int32_t(first), vocabulary: C.int32_t(l.vocabulary),
		})
	}
}
