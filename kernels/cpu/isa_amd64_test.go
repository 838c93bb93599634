package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
)

// Processors that prefetch differently share a fingerprint.
func TestTheWayOfPrefetchingChangesNoBit(t *testing.T) {
	const inputs, outputs, maxRows = 512, 70, tileRows + 1
	defer func(was bool) { prefetchesEveryLine = was }(prefetchesEveryLine)
	eachISA(t, func(t *testing.T, isa *isa) {
		rng := rand.New(rand.NewPCG(1, 2))
		for dtype := range kernels.DTypes {
			data := make([]byte, dtype.Bytes(outputs*inputs))
			if dtype.Quantised() {
				data = randomBlocks(rng, dtype, outputs, inputs)
			} else {
				for i := range outputs * inputs {
					dtype.Put(data, i, float32(rng.NormFloat64()))
				}
			}
			r := loadMatrix(t, isa, dtype, data, inputs, outputs, maxRows)
			src, dst := &r.buffers[0], &r.buffers[1]
			for i := range src.data {
				src.data[i] = float32(rng.NormFloat64())
			}
			product := func(rows int, everyLine bool) []float32 {
				clear(dst.data)
				prefetchesEveryLine = everyLine
				r.multiply(dst, src, r.matrices[0], rows)
				return slices.Clone(dst.data)
			}
			for rows := 1; rows <= maxRows; rows++ {
				require.Equal(t, product(rows, false), product(rows, true), "%v, %d rows", dtype, rows)
			}
		}
	})
}
