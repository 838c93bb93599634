package cpu

import (
	"slices"
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
)

// blockRows is the most rows in a task. It keeps tasks short enough to balance,
// while each weight that comes from memory still serves many rows.
const blockRows = 16 * tileRows

func (r *runner) MatMul(dst, src kernels.Buffer, w kernels.Matrix) {
	r.multiply(&r.buffers[dst-1], &r.buffers[src-1], r.matrices[w-1], len(r.step.Tokens))
}

// multiply has one task for each block of rows and group of panels. The group
// stays in the nearer caches while the block's tiles pass over it. With up to a
// few tiles of rows, memory bandwidth bounds it; beyond, arithmetic.
func (r *runner) multiply(dst, src *grid, pieces []piece, rows int) {
	blocks := ceilDiv(rows, blockRows)
	height := roundUp(ceilDiv(rows, blocks), tileRows)
	for i := range pieces {
		m, inputs := &pieces[i], src
		if m.layout != nil {
			r.quantise(src, m, rows)
		} else if m.paired() {
			inputs = r.round(src, rows)
		}
		r.pool.run(blocks*m.groups, func(thread, task int) {
			s, first, group := &r.scratch[thread], task/m.groups*height, task%m.groups
			count := min(height, rows-first)
			switch {
			case m.layout != nil:
				r.integerBlock(s, m, group, first, count)
			case m.paired():
				r.squeezedBlock(s, inputs, m, group, first, count)
			default:
				r.floatBlock(s, inputs, m, group, first, count)
			}
			for row := range count {
				r.finish(dst.row(first+row), s.sums[row*groupColumns:][:groupColumns], m, group)
			}
		})
	}
}

// past returns the address so many bytes after p, which is only to be prefetched.
func past(p *byte, bytes int) *byte { return (*byte)(unsafe.Add(unsafe.Pointer(p), bytes)) }

// spread is the number of a block's first tiles that share the prefetching of the
// weights that come next, so that memory and arithmetic overlap.
func spread(rows int) int { return min(max(rows/tileRows, 1), 4) }

// floatBlock sets the scratch's sums to a group's outputs for some rows.
func (r *runner) floatBlock(s *scratch, src *grid, m *piece, group, first, count int) {
	for tile := 0; tile*tileRows < count; tile++ {
		row := tile * tileRows
		rows := min(tileRows, count-row)
		ahead, step := r.isa.streamAhead, lineBytes
		switch n := spread(count); {
		case tile >= n:
			step = 0
		case count > tileRows || r.isa.tilePanels[rows] == 1: // a second stream beats one alone
			ahead, step = m.panelBytes+tile*m.panelBytes/n, ceilDiv(lineBytes, n)
		}
		product, width := r.isa.product[m.dtype][rows], r.isa.tilePanels[rows]
		for p := 0; p < groupPanels; p += width {
			for i := range width {
				s.panels[i] = &m.panel(group, p+i)[0]
				s.next[i] = past(s.panels[i], ahead)
			}
			product(&s.sums[row*groupColumns+p*panelColumns], groupColumns, &src.row(first + row)[0], src.stride, &s.panels, m.depth, &s.next, step)
		}
	}
}

// recordsOf returns the first of a row's records for a product with m. A tile's
// rows are interleaved run by run, so that it reads one stream.
func (r *runner) recordsOf(row int, m *piece) *byte {
	runs := m.depth / m.layout.Run
	return &r.records[(row/tileRows*tileRows*runs+row%tileRows)*r.isa.integer[m.dtype].recordBytes]
}

func (r *runner) quantise(src *grid, m *piece, rows int) {
	r.pool.run(ceilDiv(rows, tileRows), func(_, tile int) {
		for row := tile * tileRows; row < min((tile+1)*tileRows, rows); row++ {
			r.isa.integer[m.dtype].quantise(r.recordsOf(row, m), &src.row(row)[0], m.depth/m.layout.Run)
		}
	})
}

// integerBlock is floatBlock for quantised weights, from the rows' records.
func (r *runner) integerBlock(s *scratch, m *piece, group, first, count int) {
	k, blocks := &r.isa.integer[m.dtype], m.depth/m.layout.Block
	if count < len(k.direct) {
		k.direct[count](&s.sums[0], r.recordsOf(first, m), &m.panel(group, 0)[0], m.panelStride, blocks)
		return
	}
	runs, width := blocks*m.layout.Runs, k.widePanels
	n := ceilDiv(spread(count), width)
	for p := 0; p < groupPanels; p += width {
		for i := range width {
			k.widen(&s.wide[i*k.wideBytes/width], &m.panel(group, p+i)[0], blocks)
		}
		for tile := 0; tile*tileRows < count; tile++ {
			// The tiles take turns at asking for the panels that come next.
			following, turn := p+width+tile%width, tile/width
			next := past(&m.panel(group, following%groupPanels)[0], following/groupPanels*m.groupStride)
			row, step := tile*tileRows, 0
			if turn < n {
				step = ceilDiv(m.panelBytes, n*runs)
			}
			k.wide[min(tileRows, count-row)](&s.sums[row*groupColumns+p*panelColumns], r.recordsOf(first+row, m),
				&s.wide[0], runs, past(next, turn*step*runs), step)
		}
	}
}

// finish turns one row's sums for a group into its outputs.
func (r *runner) finish(row, sums []float32, m *piece, group int) {
	if m.bias != nil {
		r.isa.add(sums, m.bias[group*groupColumns:])
	}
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
	case kernels.GELU:
		geluGo(sums)
	}
	// A piece's padding falls on columns that the next piece has yet to write.
	copy(row[m.column+group*groupColumns:], sums)
}

// QuickGELU is a SiLU that is squeezed by this much.
const quickSlope = 1.702

var inverseQuickSlopes = slices.Repeat([]float32{1 / quickSlope}, groupColumns)
