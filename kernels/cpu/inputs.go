package cpu

import (
	"iter"
	"slices"
)

// rowRange is count rows, from first on.
type rowRange struct{ first, count int }

// cut yields the range in pieces of at most height rows.
func (rows rowRange) cut(height int) iter.Seq[rowRange] {
	return func(yield func(rowRange) bool) {
		for done := 0; done < rows.count; done += height {
			if !yield(rowRange{rows.first + done, min(height, rows.count-done)}) {
				return
			}
		}
	}
}

func (m *piece) changesInputs() bool { return m.layout != nil || m.rounded || m.order != nil }

// inputBytes is the room that one row takes in [runner.inputs], on its way into a
// product with m.
func (m *piece) inputBytes(isa *isa) int {
	switch {
	case m.layout != nil:
		return m.depth / m.layout.Run * isa.integer[m.dtype].recordBytes
	case m.paired() && isa.pairs.round != nil:
		return 2*roundUp(m.depth, groupColumns) + lineBytes
	}
	return 4*roundUp(m.depth, groupColumns) + lineBytes
}

// prepareInputs puts the batches' rows in the form that a product with each one's piece of that index
// reads: in its order, and as records for integer weights, bf16 for VDPBF16PS, and otherwise floats. For
// the last two it returns them as a grid. Row i comes from src's row sources[i], or with no
// sources from its row i.
func (r *runner) prepareInputs(src *grid, sources []int, batches []batch, index int) *grid {
	m := &batches[0].pieces[index]
	if sources == nil && !slices.ContainsFunc(batches, func(b batch) bool { return b.pieces[index].changesInputs() }) {
		return r.settled(src)
	}
	r.tiles = r.tiles[:0]
	for _, b := range batches {
		for rows := range b.cut(tileRows) {
			r.tiles = append(r.tiles, rowBlock{&b.pieces[index], rows})
		}
	}
	prepared := &r.prepared
	prepared.data, prepared.stride = view[float32](r.inputs), m.inputBytes(r.isa)/4
	prepared.padded = prepared.stride - lineBytes/4
	r.pool.run(len(r.tiles), func(thread, task int) {
		tile := r.tiles[task]
		for row := tile.first; row < tile.first+tile.count; row++ {
			from := row
			if sources != nil {
				from = sources[row]
			}
			x := src.fetch(from, r.scratch[thread].fetched.row(0))
			if tile.m.order != nil {
				x = gather(r.scratch[thread].ordered, x, tile.m.order)
			}
			switch {
			case m.layout != nil:
				r.isa.integer[m.dtype].quantise(r.recordsOf(row, m), &x[0], m.depth/m.layout.Run)
			case m.paired() && r.isa.pairs.round != nil:
				r.isa.pairs.round(view[uint16](r.inputs[4*row*prepared.stride:]), x[:2*prepared.padded]) // src may be wider
			case m.rounded:
				r.isa.round(prepared.row(row), x[:prepared.padded])
			default:
				copy(prepared.row(row), x)
			}
		}
	})
	return prepared
}

func gather(dst, x []float32, order []int32) []float32 {
	for k, from := range order {
		dst[k] = x[from]
	}
	return dst[:len(order)]
}

// recordsOf returns the first of a row's records for a product with m. A tile's
// rows are interleaved run by run, so that it reads one stream.
func (r *runner) recordsOf(row int, m *piece) *byte {
	runs := m.depth / m.layout.Run
	return &r.inputs[(row/tileRows*tileRows*runs+row%tileRows)*r.isa.integer[m.dtype].recordBytes]
}
