package cpu

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
)

// loadMatrix returns a runner that has one matrix, and a buffer each for its inputs and outputs.
func loadMatrix(t *testing.T, isa *isa, dtype kernels.DType, data []byte, inputs, outputs, rows int) *runner {
	device := newDevice(t, Options{Threads: 2})
	device.isa = isa
	var layout kernels.Layout
	layout.Buffer(inputs)
	layout.Buffer(outputs)
	layout.Matrix(kernels.Weights{Inputs: inputs, Parts: []kernels.Part{{Type: dtype, Rows: outputs, Read: func(first int, dst []byte) error {
		copy(dst, data[dtype.Bytes(first*inputs):])
		return nil
	}}}})
	return load(t, device, &layout, rows)
}

// load closes the runner and the device when the test ends.
func load(t *testing.T, device *Device, layout *kernels.Layout, rows int) *runner {
	t.Cleanup(func() { require.NoError(t, device.Close()) })
	loaded, err := device.Load(t.Context(), layout, kernels.Limits{Rows: rows})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, loaded.Close()) })
	return loaded.(*runner)
}

// The conformance suite must allow for the rounding of inputs. These inputs lose
// next to nothing by it, and the first rows and columns are the extremes, at which
// 16-bit sums come closest to overflowing.
func TestQuantisedProductsAreExact(t *testing.T) {
	const inputs, outputs, maxRows = 512, 70, 15
	eachISA(t, func(t *testing.T, isa *isa) {
		for dtype := kernels.Q8_0; dtype < kernels.DTypes; dtype++ {
			rng := rand.New(rand.NewPCG(1, uint64(dtype)))
			data, weights := randomBlocks(rng, dtype, outputs, inputs), make([]float32, outputs*inputs)
			dtype.Decode(weights, data)

			r := loadMatrix(t, isa, dtype, data, inputs, outputs, maxRows)
			src, dst := &r.buffers[0], &r.buffers[1]
			fill(src.row(0), 127)
			fill(src.row(1), -127)
			for row := 3; row < maxRows; row++ { // row 2 stays zero
				for k := range inputs {
					if src.row(row)[k] = float32(rng.IntN(255) - 127); k%16 == row {
						src.row(row)[k] = 127
					}
				}
			}

			var sums, sizes [maxRows * outputs]float64
			for i := range sums {
				for k, x := range src.row(i / outputs) {
					product := float64(x) * float64(weights[i%outputs*inputs+k])
					sums[i], sizes[i] = sums[i]+product, sizes[i]+math.Abs(product)
				}
			}
			for rows := 1; rows <= maxRows; rows++ {
				r.multiply(dst, src, 1, rows)
				for i, sum := range sums[:rows*outputs] {
					row, column := i/outputs, i%outputs
					if got := float64(dst.row(row)[column]); !(math.Abs(got-sum) <= 1e-5*sizes[i]) {
						t.Fatalf("%v, %d rows: row %d, column %d is %v; want %v", dtype, rows, row, column, got, sum)
					}
				}
			}
		}
	})
}

// randomBlocks begins with rows of one byte each, which make the lowest and highest levels.
func randomBlocks(rng *rand.Rand, dtype kernels.DType, rows, inputs int) []byte {
	data, f := make([]byte, dtype.Bytes(rows*inputs)), dtype.Format()
	for i := range data {
		if row := i / dtype.Bytes(inputs); row < 4 {
			data[i] = []byte{0, 0xff, 0x80, 0x7f}[row]
		} else {
			data[i] = byte(rng.Uint32())
		}
	}
	for block := data; len(block) > 0; block = block[f.Bytes:] {
		if dtype == kernels.Q6_K {
			block[f.Bytes-3] = 100 // or a row of zero bytes would have no scale at all
		}
		dtype.SetScales(block, float32(rng.NormFloat64()), float32(rng.NormFloat64()))
	}
	return data
}
