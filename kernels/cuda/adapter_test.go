//go:build cuda

package cuda

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/shard"
)

func normal(rng *rand.Rand, count int, deviation float64) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(rng.NormFloat64() * deviation)
	}
	return values
}

// randomUpdate turns inputs of size 1 into terms of about that size.
func randomUpdate(rng *rand.Rand, m kernels.Matrix, inputs, first, rows, rank int) kernels.Update {
	return kernels.Update{
		Matrix: m, First: first, Rows: rows, Rank: rank, Scale: 1.5,
		A: normal(rng, rank*inputs, 1/math.Sqrt(float64(inputs))), B: normal(rng, rows*rank, 1/math.Sqrt(float64(rank))),
	}
}

// adapted is a runner of one product, whose rows each have an adapter of their own choice.
type adapted struct {
	kernels.Runner
	t       *testing.T
	outputs int
	forward func(kernels.Ops)
}

// adaptedMatrix is the handle of an adapted's product.
const adaptedMatrix = 1

func loadAdapted(t *testing.T, device kernels.Device, w kernels.Weights, rows int) adapted {
	layout, outputs := &kernels.Layout{InputWidth: w.Inputs}, w.Rows()
	if w.Activation == kernels.Gated {
		outputs /= 2
	}
	layout.Matrix(w)
	src, activated, dst := layout.Buffer(w.Inputs), layout.Buffer(outputs), layout.Buffer(outputs)
	product := func(ops kernels.Ops) { ops.MatMul(dst, src, adaptedMatrix) }
	if w.Activation != kernels.Identity { // an operand cannot be exported
		identity := layout.Matrix(kernels.Weights{Inputs: outputs, Parts: []kernels.Part{{
			Type: kernels.F32, Rows: outputs, Read: func(first int, dst []byte) error {
				copy(dst, bytesOf(slices.Concat(identityRows(outputs)[first:]...)))
				return nil
			},
		}}})
		product = func(ops kernels.Ops) {
			ops.MatMul(activated, src, adaptedMatrix)
			ops.MatMul(dst, activated, identity)
		}
	}
	runner, err := device.Load(t.Context(), layout, kernels.Limits{Rows: rows, Sequences: rows, Context: 1, AdapterBytes: 8 << 20})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, runner.Close()) })
	return adapted{runner, t, outputs, func(ops kernels.Ops) {
		ops.Import(src)
		product(ops)
		ops.Export(dst)
	}}
}

func mustAdd(t *testing.T, r kernels.Runner, updates ...kernels.Update) kernels.Adapter {
	handle, err := r.AddAdapter(updates)
	require.NoError(t, err)
	return handle
}

func (a adapted) multiply(rows [][]float32, adapters []kernels.Adapter) [][]float32 {
	step := kernels.Step{Tokens: make([]int32, len(rows)), Positions: make([]kernels.Position, len(rows)), Inputs: rows}
	for _, handle := range adapters {
		step.Sequences, step.Exports = append(step.Sequences, kernels.Sequence{Count: 1, Adapter: handle}), append(step.Exports, make([]float32, a.outputs))
	}
	require.NoError(a.t, a.Submit(&step, a.forward))
	_, err := a.Collect()
	require.NoError(a.t, err)
	return step.Exports
}

// addTerms adds what the updates make of a row, in float64.
func addTerms(sums []float64, row []float32, updates []kernels.Update) {
	for _, u := range updates {
		for k := range u.Rank {
			shrunk := float64(u.Scale) * dot(row, u.A[k*len(row):])
			for i := range u.Rows {
				sums[u.First+i] += shrunk * float64(u.B[i*u.Rank+k])
			}
		}
	}
}

// These reach what the conformance suite's networks are too small for: splits, several blocks of
// columns, the largest rank and the most updates. Some updates begin inside a piece, or span a gate and its up.
func TestUpdatesOfEveryShapeAgreeWithFloat64AndAlikeOnATeam(t *testing.T) {
	type span struct{ first, rows, rank int }
	for name, c := range map[string]struct {
		inputs, height int
		types          []kernels.DType
		activation     kernels.Activation
		ordered        bool
		spans          []span
	}{
		"more inputs than the splits take at once": {8300, 12, []kernels.DType{kernels.F16}, kernels.Identity, false, []span{{0, 12, 20}}},
		"the largest rank":                         {1030, 8, []kernels.DType{kernels.BF16}, kernels.Identity, false, []span{{4, 4, kernels.MaxRank}, {0, 3, 5}}},
		"gaps":                                     {40, 1100, []kernels.DType{kernels.BF16}, kernels.Identity, false, []span{{3, 2, 1}, {5, 600, 16}, {700, 1, 4}, {1027, 40, 33}}},
		"a gate and its up":                        {64, 301, []kernels.DType{kernels.BF16, kernels.BF16}, kernels.Gated, false, []span{{0, 602, 8}}},
		"a gate and an up of two types":            {64, 46, []kernels.DType{kernels.Q8_0, kernels.Q4_0}, kernels.Gated, false, []span{{1, 80, 8}}},
		"orders":                                   {96, 22, []kernels.DType{kernels.Int4G32, kernels.Int8G32}, kernels.Identity, true, []span{{0, 22, 8}, {22, 22, 16}}},
	} {
		t.Run(name, func(t *testing.T) {
			rng, w := rand.New(rand.NewPCG(1, 2)), kernels.Weights{Inputs: c.inputs, Activation: c.activation}
			for _, dtype := range c.types { // of zeros, so that the sums are the terms and the bias
				part := kernels.Part{Type: dtype, Rows: c.height, Read: func(_ int, dst []byte) error { clear(dst); return nil }}
				for _, input := range rng.Perm(c.inputs) {
					if c.ordered {
						part.Order = append(part.Order, int32(input))
					}
				}
				w.Parts = append(w.Parts, part)
			}
			w.Bias = normal(rng, w.Rows(), 1)
			var updates []kernels.Update
			for _, s := range c.spans {
				updates = append(updates, randomUpdate(rng, adaptedMatrix, c.inputs, s.first, s.rows, s.rank))
			}
			rows := slices.Collect(slices.Chunk(normal(rng, 19*c.inputs, 1), c.inputs))
			const plainRow = 5
			multiply := func(device kernels.Device) [][]float32 {
				a := loadAdapted(t, device, w, len(rows))
				adapters := slices.Repeat([]kernels.Adapter{mustAdd(t, a, updates...)}, len(rows))
				adapters[plainRow] = 0
				return a.multiply(rows, adapters)
			}

			got := multiply(open(t))
			for i, row := range rows {
				want := make([]float64, w.Rows())
				for j, bias := range w.Bias {
					want[j] = float64(bias)
				}
				if i != plainRow {
					addTerms(want, row, updates)
				}
				for j, value := range got[i] {
					size := 1 + math.Abs(want[j])
					if c.activation == kernels.Gated {
						want[j], size = want[j]/(1+math.Exp(-want[j]))*want[c.height+j], size*(1+math.Abs(want[c.height+j]))
					}
					require.InDelta(t, want[j], value, 0.03*size, "row %d, column %d", i, j)
				}
			}
			t.Setenv(sharedCardVariable, "1")
			require.Equal(t, got, multiply(shard.Group(openTeam(t, 2))))
		})
	}
}

// updateOfFirstProjection changes the first layer's queries, keys and values.
func updateOfFirstProjection(layout *kernels.Layout, seed uint64, rank int) kernels.Update {
	i := slices.IndexFunc(layout.Matrices, func(w kernels.Weights) bool { return len(w.Parts) == 3 })
	w := &layout.Matrices[i]
	return randomUpdate(rand.New(rand.NewPCG(seed, 2)), kernels.Matrix(i+1), w.Inputs, 0, w.Rows(), rank)
}

func TestAdaptersComeAndGoInOneGraph(t *testing.T) {
	const sequences = 14 // more groups than the graph has blocks for
	f := load(t, kernels.Limits{Rows: sequences, Sequences: sequences, Context: 16, Pages: sequences, AdapterBytes: 1 << 20})
	plain := f.run(sequences, 1, nil)
	var handles []kernels.Adapter
	var alone []kernels.Candidate
	for i := range sequences {
		f.adapters = []kernels.Adapter{mustAdd(t, f, updateOfFirstProjection(&f.model.Layout, uint64(i), 4))}
		handles, alone = append(handles, f.adapters[0]), append(alone, f.run(1, 1, nil)[0])
		require.NotEqual(t, plain[0], alone[i])
	}
	f.adapters = handles
	require.Equal(t, alone, f.run(sequences, 1, nil))
	require.Equal(t, 3, f.passes)

	// Another takes the first one's memory.
	require.NoError(t, f.RemoveAdapter(handles[0]))
	handles[0], alone[0] = mustAdd(t, f, updateOfFirstProjection(&f.model.Layout, 1, 4)), alone[1]
	handles[1], alone[1] = 0, plain[1]
	require.Equal(t, alone[:sequences-1], f.run(sequences-1, 1, nil))
	require.Equal(t, 3, f.passes)

	// A higher rank needs larger grids, but not in the graph for steps with no adapter.
	handles[2] = mustAdd(t, f, updateOfFirstProjection(&f.model.Layout, 2, 40))
	alone[2] = f.run(3, 1, nil)[2]
	require.Equal(t, alone, f.run(sequences, 1, nil))
	f.adapters = nil
	require.Equal(t, plain, f.run(sequences, 1, nil))
	require.Equal(t, 5, f.passes)
}

func TestAdaptersBeyondTheRoomTakeFromTheBudgetAndGiveItBack(t *testing.T) {
	f := load(t, kernels.Limits{Rows: 1, Sequences: 1, Context: 16, Pages: 1, AdapterBytes: 1})
	large, whole := updateOfFirstProjection(&f.model.Layout, 1, kernels.MaxRank), slices.Clone(f.room)
	const budget = 1 << 20
	f.device.free.Store(budget)
	var handles []kernels.Adapter
	handle, err := f.AddAdapter([]kernels.Update{large})
	for ; err == nil && len(handles) < 100; handle, err = f.AddAdapter([]kernels.Update{large}) {
		handles = append(handles, handle)
	}
	require.ErrorIs(t, err, kernels.ErrNoMemory)
	require.Greater(t, len(handles)*2*(len(large.A)+len(large.B)), budget/2)

	f.adapters = handles[:1]
	want := f.run(1, 1, nil)
	f.adapters = handles[len(handles)-1:]
	require.Equal(t, want, f.run(1, 1, nil))
	for _, handle := range handles {
		require.NoError(t, f.RemoveAdapter(handle))
	}
	require.EqualValues(t, budget, f.device.free.Load())
	require.Equal(t, whole, f.room)
}

func TestAnAdapterThatOneMemberAloneHoldsMakesItsTeamCaptureAgain(t *testing.T) {
	t.Setenv(sharedCardVariable, "0")
	s := serve(t, shard.Group(openTeam(t, 2)))
	var passes atomic.Int32
	forward := s.forward
	s.forward = func(ops kernels.Ops) {
		passes.Add(1)
		forward(ops)
	}
	s.adapter = mustAdd(t, s, updateOfFirstProjection(s.layout, 1, 4))
	want := s.must(t, 1)
	oneRow := updateOfFirstProjection(s.layout, 2, 40)
	oneRow.Rows, oneRow.B = 1, oneRow.B[:oneRow.Rank]
	mustAdd(t, s, oneRow)
	require.Equal(t, want, s.must(t, 1))
	require.Equal(t, want, s.must(t, 1))
	require.EqualValues(t, 4, passes.Load())
}
