package cpu

import (
	"context"
	"encoding/binary"
	"math"
	"sort"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/arith"
)

// sourceRows returns which of the piece's rows a panel holds.
func (m *piece) sourceRows(panel int) (first, count int) {
	first, end := panel*panelColumns, m.rows
	if m.activation == kernels.Gated {
		const half = groupPanels / 2
		group, part := panel/groupPanels, panel%groupPanels/half
		first = part*end/2 + (group*half+panel%half)*panelColumns
		end = (part + 1) * end / 2
	}
	return first, max(0, min(panelColumns, end-first))
}

// stagingBytes is the size of a panel's rows, or of a plain group twice if it is to be squeezed.
func (m *piece) stagingBytes() int {
	if m.paired() {
		return 2 * m.plainBytes()
	}
	return panelColumns * m.dtype.Bytes(m.depth)
}

func (m *piece) packGroup(isa *isa, w *kernels.Piece, group int, staging []byte) error {
	var plain []byte
	if m.paired() {
		plain, staging = staging[:m.plainBytes()], staging[m.plainBytes():]
	}
	for i := range groupPanels {
		dst := m.panel(group, i)
		if m.paired() {
			dst = plain[i*len(plain)/groupPanels:][:len(plain)/groupPanels]
			clear(dst[len(dst)-unitInputs/2*lineBytes:]) // for the inputs that pad the last unit
		}
		if err := m.packPanel(isa, w, group*groupPanels+i, dst, staging); err != nil {
			return err
		}
	}
	if m.paired() {
		m.squeeze(isa.pairs, group, plain, staging)
	}
	return nil
}

// packPanel reads a panel's rows into staging, and transposes them into dst.
func (m *piece) packPanel(isa *isa, w *kernels.Piece, index int, dst, staging []byte) error {
	first, count := m.sourceRows(index)
	rowBytes := m.dtype.Bytes(m.depth)
	if count > 0 {
		if err := w.ReadRows(first, staging[:count*rowBytes]); err != nil {
			return err
		}
		if m.bias != nil {
			copy(m.bias[index*panelColumns:], w.Bias[first:first+count])
		}
	}
	clear(staging[count*rowBytes : panelColumns*rowBytes])
	if m.rounded {
		dropTiny(staging[:panelColumns*rowBytes])
	}
	switch {
	case m.layout != nil:
		m.packBlocks(dst, staging, rowBytes)
	case m.fp8Block > 0:
		m.packFP8(dst, staging, rowBytes)
	default:
		m.packFloats(isa, dst, staging, rowBytes)
	}
	return nil
}

// dropTiny zeroes the bf16 weights that are below [arith.LeastBF16], four at a time.
func dropTiny(weights []byte) {
	const eachWeight, signs = 0x0001_0001_0001_0001, 0x8000_8000_8000_8000
	least := uint64(math.Float32bits(arith.LeastBF16)>>16) * eachWeight
	for ; len(weights) >= 8; weights = weights[8:] {
		four := binary.LittleEndian.Uint64(weights)
		// A magnitude that is too small borrows the bit above it.
		if large := (four | signs - least) & signs; large != signs {
			binary.LittleEndian.PutUint64(weights, four&(large>>15*0xffff))
		}
	}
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
		if m.paired() {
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
	starts, stagingBytes := []int{0}, 0 // each piece's first group, counting through all
	for i := range weights {
		sources = append(sources, weights[i].Pieces()...)
		for j := range r.matrices[i] {
			m := &r.matrices[i][j]
			pieces, starts = append(pieces, m), append(starts, starts[len(pieces)]+m.groups)
			stagingBytes = max(stagingBytes, roundUp(m.stagingBytes(), lineBytes))
		}
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	loaders := newPool(r.pool.threads, r.device.place)
	defer loaders.close()
	staging := make([]byte, loaders.threads*stagingBytes)
	loaders.run(starts[len(pieces)], func(thread, group int) {
		if ctx.Err() != nil {
			return
		}
		i := sort.SearchInts(starts, group+1) - 1
		if err := pieces[i].packGroup(r.isa, &sources[i], group-starts[i], staging[thread*stagingBytes:]); err != nil {
			fail(err)
		}
	})
	return context.Cause(ctx)
}
