package cpu

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/stoic-llm/stoic/kernels"
)

// knownAnswer is the checksum of portable's results in the trial of [isa.answer].
const knownAnswer = 0x989b5623

var answers sync.Map // by *isa

// answer runs a short trial, once for each instruction set, and returns the checksum of its results.
func (isa *isa) answer() uint32 {
	if answer, ok := answers.Load(isa); ok {
		return answer.(uint32)
	}
	rng, checksum := rand.New(rand.NewPCG(1, 2)), crc32.NewIEEE()
	t := trial{
		isa: isa, rng: rng, depth: 43, outputs: groupColumns, length: 48,
		number: func() float32 { return float32(rng.Int32()-1<<30) / float32(int64(1)<<(27+rng.IntN(8))) },
		report: func(_ string, results []float32) { _ = binary.Write(checksum, binary.LittleEndian, results) },
	}
	t.run()
	answers.Store(isa, checksum.Sum32())
	return checksum.Sum32()
}

// trial runs each of an instruction set's loops on made-up numbers. Given the same
// numbers, all instruction sets report the same.
type trial struct {
	isa    *isa
	rng    *rand.Rand
	number func() float32 // the next input or weight
	report func(loop string, results []float32)

	depth, outputs int // of the products
	length         int // of a row, a multiple of 16
}

func (t *trial) run() {
	for dtype := range kernels.DTypes {
		if dtype.Like() == dtype {
			t.products(dtype, false)
		}
	}
	t.products(kernels.BF16, true)
	t.weighing()
	t.rowLoops()
}

func (t *trial) numbers(n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = t.number()
	}
	return x
}

// weights returns n weights as a file holds them.
func (t *trial) weights(dtype kernels.DType, n int) []byte {
	data := make([]byte, dtype.Bytes(n))
	if !dtype.Quantised() {
		for i := range n {
			dtype.Put(data, i, t.number())
		}
		return data
	}
	for i := range data {
		data[i] = byte(t.rng.Uint32())
	}
	for block := range slices.Chunk(data, dtype.Format().Bytes) {
		dtype.SetScales(block, t.number(), t.number())
	}
	return data
}

// products packs a matrix, and multiplies it by each number of rows up to two tiles.
func (t *trial) products(dtype kernels.DType, float32Inputs bool) {
	const mostRows = 2 * tileRows
	depth := t.depth
	if dtype.Quantised() {
		depth = roundUp(depth, dtype.Format().Block)
	}
	data, layout := t.weights(dtype, depth*t.outputs), &kernels.Layout{Float32: float32Inputs}
	layout.Buffer(depth)
	layout.Buffer(t.outputs)
	layout.Matrix(kernels.Weights{Inputs: depth, Parts: []kernels.Part{{Type: dtype, Rows: t.outputs, Read: func(first int, dst []byte) error {
		copy(dst, data[dtype.Bytes(first*depth):])
		return nil
	}}}})
	device, limits, size := &Device{isa: t.isa, pool: newPool(1, nil)}, kernels.Limits{Rows: mostRows}, new(arena)
	newRunner(device, layout, limits, size)
	r := newRunner(device, layout, limits, &arena{memory: make([]byte, size.used)})
	_ = r.pack(context.Background(), layout.Matrices) // only a failed read fails it

	src, dst := &r.buffers[0], &r.buffers[1]
	for row := range mostRows {
		copy(src.row(row), t.numbers(depth))
	}
	for rows := 1; rows <= mostRows; rows++ {
		r.multiply(dst, src, 1, rows)
		var results []float32
		for row := range rows {
			results = append(results, dst.row(row)[:t.outputs]...)
		}
		t.report(fmt.Sprintf("%v product of %d rows", dtype, rows), results)
	}
}

// weighing adds values, in pages of four panels, to sums that are under way.
func (t *trial) weighing() {
	var pages []*byte
	for range ceilDiv(t.depth, kernels.PageSize) {
		pages = append(pages, &t.weights(kernels.F16, groupColumns*kernels.PageSize)[0])
	}
	weights, start := t.numbers(tileRows*t.depth), t.numbers(tileRows*groupColumns)
	for rows := 1; rows <= tileRows; rows++ {
		weigh := func(tile weighFunc, width int) []float32 {
			sums := slices.Clone(start)
			for p := 0; p < groupPanels; p += width {
				tile(&sums[p*panelColumns], groupColumns, &weights[0], t.depth, &pages[0], 0, p*valuePanelBytes, t.depth)
			}
			return sums
		}
		t.report(fmt.Sprintf("weigh of %d rows", rows), weigh(t.isa.weigh[rows], t.isa.tilePanels[rows]))
		t.report(fmt.Sprintf("weighNarrow of %d rows", rows), weigh(t.isa.weighNarrow[rows], 1))
	}
}

func (t *trial) rowLoops() {
	isa, x, y, z, a, b := t.isa, t.numbers(t.length), t.numbers(t.length), t.numbers(t.length), t.number(), t.number()
	onCopy := func(loop string, run func(dst []float32)) {
		dst := slices.Clone(x)
		run(dst)
		t.report(loop, dst)
	}
	onCopy("add", func(dst []float32) { isa.add(dst, y) })
	onCopy("blend", func(dst []float32) { isa.blend(dst, y, a, b) })
	onCopy("scale", func(dst []float32) { isa.scale(dst, y, z, a) })
	onCopy("rotate", func(dst []float32) { isa.rotate(dst[:t.length/2], dst[t.length/2:], y, z) })
	onCopy("round", func(dst []float32) { isa.round(dst, y) })
	onCopy("gate", func(dst []float32) { isa.gate(dst, y, z) })
	onCopy("sigmoid", func(dst []float32) { isa.sigmoid(dst, y, z) })
	onCopy("multiplyAdd", func(dst []float32) { isa.multiplyAdd(dst, y, z) })
	matrix := t.numbers(kernels.DeltaUnit * t.length)
	isa.update(matrix, matrix, y[:kernels.DeltaUnit], z, a)
	t.report("update", matrix)
	onCopy("narrow", func(dst []float32) {
		narrowed := make([]byte, 2*t.length)
		isa.narrow(view[uint16](narrowed), y)
		kernels.F16.Decode(dst, narrowed)
	})
	top := isa.maximum(y) + 0
	onCopy("expSum", func(dst []float32) {
		t.report("expSum's total", []float32{isa.expSum(dst, y, top, float32(math.Abs(float64(a))))})
	})
	t.report("maximum, sum and sumSquares", []float32{top, isa.sum(y), isa.sumSquares(y)})
}
