package cpu

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
)

func TestTheWayOfReadingMemoryChangesNoBit(t *testing.T) {
	const inputs, outputs, maxRows = 512, 70, tileRows + 1
	defer func(a, b bool) { prefetchesEveryLine, readsOneStream = a, b }(prefetchesEveryLine, readsOneStream)
	eachISA(t, func(t *testing.T, isa *isa) {
		if isa == &portable {
			t.Skip("it reads memory in one way")
		}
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
			products := func(likeZen4 bool) (all []float32) {
				varied := *isa
				prefetchesEveryLine, readsOneStream, varied.oneStream = !likeZen4, likeZen4, likeZen4 && strings.HasPrefix(isa.name, "avx512")
				r := loadMatrix(t, &varied, dtype, data, inputs, outputs, maxRows)
				src, dst := &r.buffers[0], &r.buffers[1]
				for i := range src.data {
					src.data[i] = float32(kernels.Uniform(1, i) - 0.5)
				}
				for rows := 1; rows <= maxRows; rows++ {
					r.multiply(dst, src, 1, rows)
					all = append(all, dst.data...)
				}
				return all
			}
			require.Equal(t, products(false), products(true), dtype)
		}
	})
}
