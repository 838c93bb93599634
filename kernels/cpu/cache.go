package cpu

import (
	"math"

	"github.com/stoic-llm/stoic/kernels"
)

// valuePanelBytes is the size of 16 elements of each of a page's values.
const valuePanelBytes = 2 * panelColumns * kernels.PageSize

// cache holds keys and values in f16. A page is contiguous over all layers, so
// memory is committed only as pages come into use. Within it a layer has each head's
// keys, as one panel whose columns are tokens, and then each head's values, as panels
// whose columns are 16 elements.
type cache struct {
	data         []byte
	headBytes    int // of a head's keys, or its values
	valuesOffset int // from a head's keys
	pageBytes    int
}

func newCache(shape kernels.Attention) cache {
	c := cache{headBytes: ceilDiv(shape.HeadSize, panelColumns) * valuePanelBytes}
	c.valuesOffset = shape.KVHeads * c.headBytes
	// With an even number of pieces, one head's pages would crowd into a few sets
	// of the processor's caches.
	c.pageBytes = shape.Layers*2*c.valuesOffset + c.headBytes
	return c
}

// keys returns the data from a head's keys on.
func (c *cache) keys(page int32, layer, head int) []byte {
	return c.data[int(page)*c.pageBytes+layer*2*c.valuesOffset+head*c.headBytes:]
}

// slot is a token's place in the cache.
type slot struct {
	page  int32
	index int
}

// locateRows works out, once for all layers, each row's slot and angles.
func (r *runner) locateRows() {
	r.slots = r.slots[:0]
	for _, seq := range r.step.Sequences {
		for i := seq.Offset; i < seq.Offset+seq.Count; i++ {
			r.slots = append(r.slots, slot{seq.Pages[i/kernels.PageSize], i % kernels.PageSize})
		}
	}
	r.eachRow(func(_ *scratch, row int) {
		turns, half := r.turns.row(row), r.shape.HeadSize/2
		for i, frequency := range r.shape.Frequencies {
			sin, cos := math.Sincos(float64(float32(r.step.Positions[row][r.shape.Axis(i)]) * frequency))
			turns[i], turns[half+i] = float32(cos)*r.shape.RopeScale, float32(sin)*r.shape.RopeScale
		}
	})
}

func (r *runner) RotateAndCache(qkv kernels.Buffer, layer int, queryNorm, keyNorm kernels.Vector) {
	size, half := r.shape.HeadSize, r.shape.HeadSize/2
	isa := r.isa
	if size%16 != 0 {
		isa = &portable // heads are not padded, and only it takes any length
	}
	group, rows := r.shape.Heads/r.shape.KVHeads, len(r.step.Tokens)
	rotate := func(x, turns []float32, norm kernels.Vector) {
		if norm != 0 {
			r.norm(isa, x, x, norm, size)
		}
		isa.rotate(x[:half], x[half:], turns[:half], turns[half:])
	}
	// A task is one KV head of a page's worth of rows, since their keys share cache lines.
	r.pool.run(ceilDiv(rows, kernels.PageSize)*r.shape.KVHeads, func(thread, task int) {
		halves, first, h := r.scratch[thread].halves, task/r.shape.KVHeads*kernels.PageSize, task%r.shape.KVHeads
		for row := first; row < min(first+kernels.PageSize, rows); row++ {
			heads, turns, at := r.buffers[qkv-1].row(row), r.turns.row(row), r.slots[row]
			head := func(i int) []float32 { return heads[i*size:][:size] }
			for i := range group {
				rotate(head(h*group+i), turns, queryNorm)
			}
			key, value := head(r.shape.Heads+h), head(r.shape.Heads+r.shape.KVHeads+h)
			rotate(key, turns, keyNorm)
			// A NaN row reaches the queries that see it through its key. Its
			// value would reach earlier ones too, as zero times NaN.
			if math.IsNaN(float64(key[0])) {
				clear(value)
			}

			page := view[uint16](r.cache.keys(at.page, layer, h))
			isa.narrow(halves, key)
			for i, bits := range halves {
				page[i*kernels.PageSize+at.index] = bits
			}
			isa.narrow(halves, value)
			for i, values := 0, page[r.cache.valuesOffset/2+at.index*panelColumns:]; i < size; i += panelColumns {
				copy(values[i*kernels.PageSize:][:panelColumns], halves[i:])
			}
		}
	})
}
