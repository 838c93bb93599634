package cpu

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
)

// A row of the identity picks out each output's weight for one input, so products of
// every height read all the weights back, as does the embedding.
func TestBF16WeightsAreKeptWithoutLossUnlessTiny(t *testing.T) {
	const outputs = 150
	rng := rand.New(rand.NewPCG(1, 2))
	spreads := map[string]func() float32{
		"normal":  func() float32 { return float32(rng.NormFloat64()) },
		"wide":    func() float32 { return float32(rng.NormFloat64() * math.Exp(2*rng.NormFloat64())) },
		"pruned":  func() float32 { return float32(rng.IntN(2)) * float32(rng.NormFloat64()) },
		"tiny":    func() float32 { return float32(math.Ldexp(float64(rng.IntN(511)-255), -61)) },
		"any":     func() float32 { return float32(math.Ldexp(float64(rng.IntN(511)-255), rng.IntN(246)-126)) },
		"largest": func() float32 { return float32(math.Ldexp(float64(rng.IntN(511)-255), 120)) },
	}
	eachISA(t, func(t *testing.T, isa *isa) {
		if isa.pairs != nil { // so that these shallow matrices are expanded in parts
			isa = new(*isa)
			isa.pairs = new(*isa.pairs)
			isa.pairs.expandedInputs = 24
		}
		for name, next := range spreads {
			for _, inputs := range []int{1, 37, 64} {
				data, want := make([]byte, 2*outputs*inputs), make([]float32, outputs*inputs)
				for i := range want {
					bits := math.Float32bits(next()) &^ 0xffff
					binary.LittleEndian.PutUint16(data[2*i:], uint16(bits>>16))
					if w := math.Float32frombits(bits); math.Abs(float64(w)) >= 0x1p-56 {
						want[i] = w
					}
				}
				r := loadMatrix(t, isa, kernels.BF16, data, inputs, outputs, inputs)
				got := make([]float32, len(want))
				for output := range outputs {
					r.matrices[0][0].unpack(got[output*inputs:], output)
				}
				require.Equal(t, want, got, name)

				src, dst := &r.buffers[0], &r.buffers[1]
				for _, rows := range []int{1, 2, 3, 4, 5, 6, inputs} {
					for first := 0; first < inputs; first += rows {
						count := min(rows, inputs-first)
						for row := range count {
							clear(src.row(row))
							src.row(row)[first+row] = 1
						}
						r.multiply(dst, src, 1, count)
						for i := range count * outputs {
							if got, want := dst.row(i / outputs)[i%outputs], want[i%outputs*inputs+first+i/outputs]; got != want {
								t.Fatalf("%s, %d rows: output %d, input %d is %v; want %v", name, rows, i%outputs, first+i/outputs, got, want)
							}
						}
					}
				}
			}
		}
	})
}
