package cpu

import (
	"context"
	"sort"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu/panel"
)

// piece is weights of one type, packed as groups of four panels and padded with
// zeros. Most matrices are one piece. A gated one's group is two panels of the
// gate and the matching two of the up projection, so that a tile can be gated
// while it is in the nearest cache.
//
// The groups' first panels lie end to end, then their second panels, and so on.
// A thread that takes one group after another thus reads four long streams,
// which Zen 3 serves a third faster than it does one. Zen 4 prefers one, where a
// tile has chains enough in one panel: see [isa.oneStream].
type piece struct {
	dtype      kernels.DType
	layout     *panel.Layout // nil unless quantised
	paired     bool          // for the instruction set's pairKernels
	depth      int
	activation kernels.Activation
	column     int // of its first output
	groups     int
	panelBytes int
	// The distances from a panel to the next of its group, and to its like in the next group.
	panelStride, groupStride int
	data                     []byte
	bias                     []float32 // nil, or one for each column of each panel
}

// gatedByOutput is the activation of an up projection whose gate, being of
// another type, is a piece of its own that has been written to the output.
const gatedByOutput kernels.Activation = 255

// newMatrix does not pair the output layer: the rounding of its inputs would fall
// straight on the logits, and it runs on too few rows to gain much.
func newMatrix(isa *isa, w *kernels.Weights, output bool, a *arena) (pieces []piece) {
	sources := w.Pieces()
	for _, source := range sources {
		m := piece{dtype: source.Type, depth: w.Inputs, activation: w.Activation, column: source.First, groups: ceilDiv(source.Rows(), groupColumns)}
		switch {
		case m.dtype.Quantised():
			m.layout = panel.Of(m.dtype)
			m.panelBytes = m.depth / m.layout.Block * m.layout.BlockBytes
		case m.dtype == kernels.BF16 && isa.pairs != nil && !output:
			m.paired, m.panelBytes = true, ceilDiv(m.depth, 2)*lineBytes
		default:
			m.panelBytes = panelColumns * m.dtype.Bytes(m.depth)
		}
		if m.panelStride, m.groupStride = m.groups*m.panelBytes, m.panelBytes; m.layout != nil && isa.oneStream {
			m.panelStride, m.groupStride = m.panelBytes, groupPanels*m.panelBytes
		}
		m.data = a.bytes(m.groups * groupPanels * m.panelBytes)
		if w.Bias != nil {
			m.bias = a.floats(m.groups * groupColumns)
		}
		pieces = append(pieces, m)
	}
	if w.Activation == kernels.Gated && len(pieces) > 1 {
		pieces[0].activation, pieces[1].activation, pieces[1].column = kernels.Identity, gatedByOutput, 0
	}
	return pieces
}

// panel returns the data from a group's panel on.
func (m *piece) panel(group, i int) []byte { return m.data[group*m.groupStride+i*m.panelStride:] }

// slot is where a column's weight lies among the 16 of one input. For bf16,
// columns j and j+8 share a word, from which they widen without a shuffle.
func (m *piece) slot(column int) int {
	if m.dtype == kernels.BF16 && !m.paired {
		return column%8*2 + column/8
	}
	return column
}

// index is where a slot's weight for input k lies in a panel of floats.
func (m *piece) index(k, slot int) int {
	if m.paired {
		return (k/2*panelColumns+slot)*2 + k%2
	}
	return k*panelColumns + slot
}

// unpack sets dst to the weights of one output.
func (m *piece) unpack(dst []float32, output int) {
	data, slot := m.panel(output/groupColumns, output%groupColumns/panelColumns), m.slot(output%panelColumns)
	if m.layout != nil {
		m.layout.Weights(dst[:m.depth], data, slot)
		return
	}
	for k := range m.depth {
		dst[k] = m.dtype.Get(data, m.index(k, slot))
	}
}

// sourceRows returns which of so many rows a panel holds.
func (m *piece) sourceRows(rows, panel int) (first, count int) {
	first, end := panel*panelColumns, rows
	if m.activation == kernels.Gated {
		const half = groupPanels / 2
		group, part := panel/groupPanels, panel%groupPanels/half
		first = part*end/2 + (group*half+panel%half)*panelColumns
		end = (part + 1) * end / 2
	}
	return first, max(0, min(panelColumns, end-first))
}

// packPanel reads a panel's rows into staging, and transposes them into place.
func (m *piece) packPanel(isa *isa, w *kernels.Piece, index int, staging []byte) error {
	first, count := m.sourceRows(w.Rows(), index)
	if count == 0 {
		return nil
	}
	rowBytes := m.dtype.Bytes(m.depth)
	if err := w.ReadRows(first, staging[:count*rowBytes]); err != nil {
		return err
	}
	clear(staging[count*rowBytes : panelColumns*rowBytes])
	if m.bias != nil {
		copy(m.bias[index*panelColumns:], w.Bias[first:first+count])
	}
	if dst := m.panel(index/groupPanels, index%groupPanels); m.layout != nil {
		m.packBlocks(dst, staging, rowBytes)
	} else {
		m.packFloats(isa, dst, staging, rowBytes)
	}
	return nil
}

func (m *piece) packBlocks(dst, rows []byte, rowBytes int) {
	var pair [2]kernels.Block
	for at := 0; at < rowBytes; at, dst = at+m.layout.Bytes, dst[m.layout.BlockBytes:] {
		for column := 0; column < panelColumns; column += 2 {
			pair[0].Parse(m.dtype, rows[column*rowBytes+at:])
			pair[1].Parse(m.dtype, rows[(column+1)*rowBytes+at:])
			m.layout.Put(dst, column, &pair)
		}
	}
}

func (m *piece) packFloats(isa *isa, dst, rows []byte, rowBytes int) {
	var offsets [panelColumns]int
	for column := range offsets {
		offsets[m.slot(column)] = column * rowBytes
	}
	size, k := m.dtype.Size(), 0
	if size == 2 {
		transpose := isa.transpose
		if m.paired {
			transpose = isa.pairs.transpose
		}
		k = m.depth / 8 * 8
		transpose(&dst[0], &rows[0], &offsets, k)
	}
	for ; k < m.depth; k++ {
		for slot, row := range offsets {
			copy(dst[m.index(k, slot)*size:][:size], rows[row+k*size:])
		}
	}
}

// pack loads all the matrices, on threads of its own so that other models keep
// running.
func (r *runner) pack(ctx context.Context, weights []kernels.Weights) error {
	var pieces []*piece
	var sources []kernels.Piece
	starts, stagingBytes := []int{0}, 0 // each piece's first panel, counting through all
	for i := range weights {
		sources = append(sources, weights[i].Pieces()...)
		for j := range r.matrices[i] {
			m := &r.matrices[i][j]
			pieces, starts = append(pieces, m), append(starts, starts[len(pieces)]+m.groups*groupPanels)
			stagingBytes = max(stagingBytes, m.panelBytes)
		}
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	loaders := newPool(r.pool.threads)
	defer loaders.close()
	staging := make([]byte, loaders.threads*stagingBytes)
	loaders.run(starts[len(pieces)], func(thread, panel int) {
		if ctx.Err() != nil {
			return
		}
		i := sort.SearchInts(starts, panel+1) - 1
		if err := pieces[i].packPanel(r.isa, &sources[i], panel-starts[i], staging[thread*stagingBytes:]); err != nil {
			fail(err)
		}
	})
	return context.Cause(ctx)
}
