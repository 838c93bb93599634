package cpu

import (
	"slices"
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
)

// A task's block of rows is tall, so that each weight that is fetched and unpacked
// serves many; but only as tall as leaves tasks enough to balance.
const (
	shortBlockRows = 16 * tileRows
	blockRows      = 43 * tileRows
)

func (r *runner) blockHeight(rows, groups int) int {
	blocks := min(ceilDiv(tasksPerThread*r.pool.threads, groups), ceilDiv(rows, shortBlockRows))
	return roundUp(ceilDiv(rows, max(blocks, ceilDiv(rows, blockRows))), tileRows)
}

func (r *runner) MatMul(dst, src kernels.Buffer, w kernels.Matrix) {
	from := &r.buffers[src-1]
	if a := &r.adapting; len(a.rows) > 0 {
		a.matrix = w
		defer func() { a.matrix = 0 }()
		r.shrink(from)
	}
	r.multiply(&r.buffers[dst-1], from, w, len(r.step.Tokens))
}

func (r *runner) multiply(dst, src *grid, w kernels.Matrix, rows int) {
	r.gathered(dst, rows, r.shares[w-1], func(own *grid) {
		r.multiplyBatches(own, src, nil, []batch{{r.matrices[w-1], rowRange{0, rows}}})
	})
}

// batch is the rows that meet one matrix: all of a step's, or those that chose one
// expert. Its first row starts a tile.
type batch struct {
	pieces []piece
	rowRange
}

// rowBlock is some rows of a batch, and one piece of its matrix.
type rowBlock struct {
	m *piece
	rowRange
}

// multiplyBatches multiplies each batch by its matrix, all of one shape and type. It
// has one task for each block of rows and group of panels. The group stays in the
// nearer caches while the block's tiles pass over it. With up to a few tiles of rows,
// memory bandwidth bounds it; beyond, arithmetic. For sources, see prepareInputs.
func (r *runner) multiplyBatches(dst, src *grid, sources []int, batches []batch) {
	for i := range batches[0].pieces {
		m := &batches[0].pieces[i]
		inputs := r.prepareInputs(src, sources, batches, i)
		r.blocks = r.blocks[:0]
		for _, b := range batches {
			for rows := range b.cut(r.blockHeight(b.count, len(batches)*m.groups)) {
				r.blocks = append(r.blocks, rowBlock{&b.pieces[i], rows})
			}
		}
		r.pool.run(len(r.blocks)*m.groups, func(thread, task int) {
			t := productTask{r, &r.scratch[thread], r.blocks[task/m.groups], dst, inputs, i, task % m.groups}
			switch {
			case m.layout != nil:
				t.integers()
			case m.fp8Block > 0:
				t.fp8()
			case m.paired():
				t.pairs()
			default:
				t.floats()
			}
			if r.adapting.matrix != 0 {
				t.expand()
				for rows := range (rowRange{0, t.count}).cut(tileRows) {
					t.write(rows.first, rows.count)
				}
			}
		})
	}
}

// productTask is one group's outputs for a block of rows.
type productTask struct {
	r *runner
	*scratch
	rowBlock
	dst, src          *grid
	pieceIndex, group int
}

// past returns the address so many bytes after p, which is only to be prefetched.
func past(p *byte, bytes int) *byte { return (*byte)(unsafe.Add(unsafe.Pointer(p), bytes)) }

// spread is the number of a block's first tiles that share the prefetching of the
// weights that come next, so that memory and arithmetic overlap.
func spread(rows int) int { return min(max(rows/tileRows, 1), 4) }

func (t *productTask) floats() {
	isa, m := t.r.isa, t.m
	for tile := 0; tile*tileRows < t.count; tile++ {
		row := tile * tileRows
		rows := min(tileRows, t.count-row)
		ahead, step := isa.streamAhead, lineBytes
		switch n := spread(t.count); {
		case tile >= n:
			step = 0
		case t.count > tileRows || isa.tilePanels[rows] == 1: // a second stream beats one alone
			ahead, step = m.panelBytes+tile*m.panelBytes/n, ceilDiv(lineBytes, n)
		}
		product, width := isa.product[m.dtype][rows], isa.tilePanels[rows]
		for p := 0; p < groupPanels; p += width {
			for i := range width {
				t.panels[i] = &m.panel(t.group, p+i)[0]
				t.next[i] = past(t.panels[i], ahead)
			}
			product(&t.sums[row*groupColumns+p*panelColumns], groupColumns, &t.src.row(t.first + row)[0], t.src.stride, &t.panels, m.depth, &t.next, step)
		}
		t.finish(row, rows)
	}
}

// integers multiplies quantised weights by the rows' records.
func (t *productTask) integers() {
	m, k := t.m, &t.r.isa.integer[t.m.dtype]
	blocks := m.depth / m.layout.Block
	if t.count < len(k.direct) {
		k.direct[t.count](&t.sums[0], t.r.recordsOf(t.first, m), &m.panel(t.group, 0)[0], m.panelStride, blocks, &m.layout.Lookup)
		t.finish(0, t.count)
		return
	}
	runs, width := blocks*m.layout.Runs, k.widePanels
	n := ceilDiv(spread(t.count), width)
	for p := 0; p < groupPanels; p += width {
		for i := range width {
			k.widen(&t.wide[i*k.wideBytes/width], &m.panel(t.group, p+i)[0], blocks, &m.layout.Lookup)
		}
		for tile := 0; tile*tileRows < t.count; tile++ {
			// The tiles take turns at asking for the panels that come next.
			following, turn := p+width+tile%width, tile/width
			next := past(&m.panel(t.group, following%groupPanels)[0], following/groupPanels*m.groupStride)
			row, step := tile*tileRows, 0
			if turn < n {
				step = ceilDiv(m.panelBytes, n*runs)
			}
			rows := min(tileRows, t.count-row)
			k.wide[rows](&t.sums[row*groupColumns+p*panelColumns], t.r.recordsOf(t.first+row, m), &t.wide[0], runs, past(next, turn*step*runs), step)
			if p+width == groupPanels {
				t.finish(row, rows)
			}
		}
	}
}

// finish writes a tile's outputs, which then go out while the next tile computes. With adapters,
// they must wait for the whole block.
func (t *productTask) finish(first, rows int) {
	if t.r.adapting.matrix == 0 {
		t.write(first, rows)
	}
}

func (t *productTask) write(first, rows int) {
	tile := t.sums[first*groupColumns:][:rows*groupColumns]
	if t.m.bias != nil {
		for row := range rows {
			t.r.isa.add(tile[row*groupColumns:][:groupColumns], t.m.bias[t.group*groupColumns:])
		}
	}
	if t.m.activation == kernels.GELU { // its loops are many, so each takes the whole tile
		t.gelu(tile)
	}
	for row := range rows {
		t.activate(t.dst.row(t.first+first+row), tile[row*groupColumns:][:groupColumns])
	}
}

// geluSeries has the coefficients of x^9, x^7 and so on down to x, in a p for which x * sigmoid(p(x))
// is within 4e-6 of GELU everywhere: a minimax fit. The first is positive, so that p keeps the sign of a large x.
var geluSeries = [...]float32{2.23817224e-06, -6.11621456e-05, -0.000249722623, 0.072937581, 1.59565627}

func (t *productTask) gelu(x []float32) {
	isa, squares, gate := t.r.isa, t.spare[0][:len(x)], t.spare[1][:len(x)]
	isa.scale(squares, x, x, 1)
	isa.scale(gate, x, squares, geluSeries[0])
	for _, c := range geluSeries[1 : len(geluSeries)-1] {
		isa.blend(gate, x, 1, c)
		isa.scale(gate, gate, squares, 1)
	}
	isa.blend(gate, x, 1, geluSeries[len(geluSeries)-1])
	isa.sigmoid(x, gate, x)
}

// activate turns one row's sums for the group into its outputs.
func (t *productTask) activate(row, sums []float32) {
	r, m, group := t.r, t.m, t.group
	switch m.activation {
	case kernels.Gated:
		const half = groupColumns / 2
		r.isa.gate(row[group*half:][:half], sums[:half], sums[half:])
		return
	case gatedByOutput:
		r.isa.gate(sums, row[group*groupColumns:], sums)
	case kernels.QuickGELU:
		r.isa.blend(sums, sums, quickSlope, 0)
		r.isa.gate(sums, sums, inverseQuickSlopes)
	case kernels.TanhGELU:
		const slope = 1.5957691216057308 // sqrt(8/pi)
		gate := t.spare[0][:groupColumns]
		r.isa.scale(gate, sums, sums, 1)
		r.isa.scale(gate, gate, sums, 0.044715)
		r.isa.blend(gate, sums, slope, slope)
		r.isa.sigmoid(sums, gate, sums)
	}
	// A piece's padding falls on columns that the next piece has yet to write.
	copy(row[m.column+group*groupColumns:], sums)
}

// QuickGELU is a SiLU that is squeezed by this much.
const quickSlope = 1.702

var inverseQuickSlopes = slices.Repeat([]float32{1 / quickSlope}, groupColumns)
