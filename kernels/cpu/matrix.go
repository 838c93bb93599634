package cpu

import (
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
// which Zen 3 serves a third faster than it does one, and Intel's cores a tenth. Zen 4
// prefers one, where a tile has chains enough in one panel: see [isa.oneStream].
type piece struct {
	dtype      kernels.DType
	layout     *panel.Layout // nil unless quantised to integers
	fp8Block   int           // 0 unless it is FP8: the inputs that share a scale
	order      []int32       // see [kernels.Part]
	rounded    bool          // its weights are bf16, and its inputs are rounded to that
	squeezed   []squeezed    // for each group; nil unless it is for pairKernels
	depth      int
	activation kernels.Activation
	rows       int
	column     int // of its first output
	groups     int
	panelBytes int
	// The distances from a panel to the next of its group, and to its like in the next group.
	panelStride, groupStride int
	unitStride               int // from a squeezed panel's unit to its next
	data                     []byte
	bias                     []float32 // nil, or one for each column of each panel
}

// gatedByOutput is the activation of an up projection whose gate, being of
// another type or order, is a piece of its own that has been written to the output.
const gatedByOutput kernels.Activation = 255

func newMatrix(isa *isa, w *kernels.Weights, mayRound bool, a *arena) (pieces []piece) {
	sources := w.Pieces()
	for _, source := range sources {
		m := piece{dtype: source.Type, order: source.Order, depth: w.Inputs, activation: w.Activation, rows: source.Rows(), column: source.First, groups: ceilDiv(source.Rows(), groupColumns)}
		m.rounded = m.dtype == kernels.BF16 && mayRound
		switch {
		case m.dtype.Format().Float:
			m.fp8Block = m.dtype.Format().Block
			m.panelBytes = panelColumns * m.dtype.Bytes(m.depth)
		case m.dtype.Quantised():
			m.layout = panel.Of(m.dtype)
			m.panelBytes = m.depth / m.layout.Block * m.layout.BlockBytes
		case m.rounded && isa.pairs != nil:
			m.squeezed, m.panelBytes = make([]squeezed, m.groups), m.units()/groupPanels*unitBytes
		default:
			m.panelBytes = panelColumns * m.dtype.Bytes(m.depth)
		}
		m.panelStride, m.groupStride = m.groups*m.panelBytes, m.panelBytes
		switch m.unitStride = unitBytes; {
		case isa.oneStream && m.paired():
			m.panelStride, m.groupStride, m.unitStride = unitBytes, groupPanels*m.panelBytes, groupPanels*unitBytes
		case isa.oneStream && m.dtype.Quantised():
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

func (m *piece) paired() bool { return m.squeezed != nil }

// wideBytes is the room that a task needs to unpack the piece's panels.
func (m *piece) wideBytes(isa *isa) int {
	switch {
	case m.layout != nil:
		return m.depth / m.layout.Run * isa.integer[m.dtype].wideBytes
	case m.fp8Block > 0:
		return 2 * m.fp8Block * groupColumns
	case m.paired():
		return groupPanels * isa.pairs.lines(min(roundUp(m.depth, unitInputs), isa.pairs.expandedInputs)) * lineBytes
	}
	return 0
}

// panel returns the data from a group's panel on.
func (m *piece) panel(group, i int) []byte { return m.data[group*m.groupStride+i*m.panelStride:] }

// slot is where a column's weight lies among the 16 of one input. For bf16,
// columns j and j+8 share a word, from which they widen without a shuffle.
func (m *piece) slot(column int) int {
	if m.dtype == kernels.BF16 && !m.paired() {
		return column%8*2 + column/8
	}
	return column
}

// index is where a slot's weight for input k lies in a panel of floats.
func (m *piece) index(k, slot int) int {
	if m.paired() {
		return (k/2*panelColumns+slot)*2 + k%2
	}
	return k*panelColumns + slot
}

// unpack sets dst to the weights of one output.
func (m *piece) unpack(dst []float32, output int) {
	if m.paired() {
		m.unsqueeze(dst, output)
		return
	}
	data, slot := m.panel(output/groupColumns, output%groupColumns/panelColumns), m.slot(output%panelColumns)
	if m.layout != nil {
		m.layout.Weights(dst[:m.depth], data, slot)
		return
	}
	if m.fp8Block > 0 {
		m.unpackFP8(dst, data, slot)
		return
	}
	for k := range m.depth {
		dst[k] = m.dtype.Get(data, m.index(k, slot))
	}
}
