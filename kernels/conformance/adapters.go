package conformance

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
)

// adapterRoom is far more than the adapters here take.
const adapterRoom = 16 << 20

// randomAdapter updates the parts of the matrices that MatMul takes, with those ranks in turn. It leaves a part of rank 0 alone.
func (n *network) randomAdapter(rng *rand.Rand, ranks ...int) (updates []kernels.Update) {
	scaled := func(count, inputs int) []float32 {
		values := make([]float32, count)
		for i := range values {
			values[i] = float32(rng.NormFloat64() / math.Sqrt(float64(inputs)))
		}
		return values
	}
	parts := 0
	for _, m := range n.adaptable {
		w, first := &n.layout.Matrices[m-1], 0
		for _, part := range w.Parts {
			if rank := ranks[parts%len(ranks)]; rank > 0 {
				updates = append(updates, kernels.Update{
					Matrix: m, First: first, Rows: part.Rows, Rank: rank, Scale: 0.375, A: scaled(rank*w.Inputs, w.Inputs), B: scaled(part.Rows*rank, rank),
				})
			}
			first, parts = first+part.Rows, parts+1
		}
	}
	return updates
}

// addUpdates adds to the rows of a matrix what an adapter does.
func addUpdates(rows [][]float64, m kernels.Matrix, updates []kernels.Update) {
	for _, u := range updates {
		for i := 0; u.Matrix == m && i < u.Rows*u.Rank; i++ {
			row := rows[u.First+i/u.Rank]
			addScaled(row, widen(u.A[i%u.Rank*len(row):][:len(row)]), float64(u.Scale)*float64(u.B[i]))
		}
	}
}

func testAdapters(t *testing.T, s Subject) {
	for _, name := range []string{"odd sizes, heads of 80", "heads of 6", "a hybrid, heads of 256", "Q4_0", "mixed types that meet inside a tile"} {
		t.Run(name, func(t *testing.T) {
			shape := shapes[slices.IndexFunc(shapes, func(s shape) bool { return s.name == name })]
			net, rng := newNetwork(shape), rand.New(rand.NewPCG(15, 16))
			adapters := [][]kernels.Update{net.randomAdapter(rng, 16), nil, net.randomAdapter(rng, 3, 0, 70, 8, 0), net.randomAdapter(rng, 0, 0, 1)}
			var sequences [][]int32
			for _, length := range []int{23, 9, 14, 2} {
				sequences = append(sequences, net.randomTokens(rng, length))
			}

			var alone [][]kernels.Result
			for i, updates := range adapters {
				d := newDriver(t, s.Open(t, 0), net, sequences, 0, adapters[i:i+1]...)
				alone = append(alone, d.run(sequences[i:i+1], wholeChunks)[0])
				requireClose(t, net.reference(sequences[i], updates...), alone[i], s.tolerance(shape.types[0].Quantised()))
			}
			plain := newDriver(t, s.Open(t, 0), net, sequences, 0).run(sequences, wholeChunks)
			require.Equal(t, plain[1], alone[1], "room for adapters changes no bit")
			require.NotEqual(t, plain[0], alone[0])

			for i, device := range s.others(t) {
				d := newDriver(t, device, net, sequences, 0, adapters...)
				d.poison()
				require.Equal(t, alone, d.run(sequences, raggedChunks(rng)), "variant %d", 1+i)
				require.Equal(t, alone, d.run(sequences, func() int { return 1 }), "variant %d, decoding", 1+i)

				// Another adapter may take the place of one that is removed.
				require.NoError(t, d.runner.RemoveAdapter(d.adapters[0]))
				d.adapters = []kernels.Adapter{d.add(adapters[2]), d.adapters[3]}
				require.Equal(t, alone[2:], d.run(sequences[2:], func() int { return 1 }), "variant %d, after a removal", 1+i)
			}
		})
	}
}
