//go:build cuda

package cuda

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/modeltest"
)

// fixture is a tiny model that counts the calls of its forward pass.
type fixture struct {
	*runner
	t        *testing.T
	model    *models.Model
	passes   int
	masks    [][]uint32        // that the sequences take in turn
	adapters []kernels.Adapter // nil, or one for each sequence
}

func load(t *testing.T, limits kernels.Limits) *fixture {
	model, err := models.Open(modeltest.Folder(t, "qwen3"), models.Options{})
	require.NoError(t, err)
	defer model.Close()
	loaded, err := open(t).Load(t.Context(), &model.Layout, limits)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, loaded.Close()) })
	return &fixture{runner: loaded.(*runner), t: t, model: model}
}

// run gives each of so many sequences the same tokens, on a page of its own, and
// returns the greedy token after each.
func (f *fixture) run(sequences, tokens int, edits []kernels.Edit) (results []kernels.Candidate) {
	var step kernels.Step
	for i := range sequences {
		step.Sequences = append(step.Sequences, kernels.Sequence{Count: tokens, Pages: []int32{int32(i)}})
		for at := range tokens {
			step.Tokens, step.Positions = append(step.Tokens, int32(40+at)), append(step.Positions, kernels.TextPosition(at))
		}
		step.Outputs = append(step.Outputs, kernels.Output{
			Row: len(step.Tokens) - 1, Token: kernels.Draw, Logprobs: true, Sampling: kernels.Sampling{Edits: edits},
		})
		if f.adapters != nil {
			step.Sequences[i].Adapter = f.adapters[i]
		}
		if f.masks != nil {
			step.Outputs[i].Sampling.Mask = f.masks[i%len(f.masks)]
		}
	}
	require.NoError(f.t, f.Submit(&step, func(ops kernels.Ops) {
		f.passes++
		f.model.Forward(ops)
	}))
	answers, err := f.Collect()
	require.NoError(f.t, err)
	for _, answer := range answers {
		results = append(results, answer.Candidate)
	}
	return results
}

func TestDecodeStepsOfNearSizesReplayOneGraph(t *testing.T) {
	f := load(t, kernels.Limits{Rows: 64, Sequences: 64, Context: 16, Pages: 64})
	want := f.run(40, 1, nil)[0]
	for _, sequences := range []int{33, 40, 37} {
		require.Equal(t, slices.Repeat([]kernels.Candidate{want}, sequences), f.run(sequences, 1, nil))
	}
	require.Equal(t, 1, f.passes)
	require.Equal(t, []graphKey{{rows: 40}}, slices.Collect(maps.Keys(f.graphs)))

	// These outgrow the batch's buffer, whose address the graph holds.
	edits := make([]kernels.Edit, 500)
	for i := range edits {
		edits[i] = kernels.Edit{Token: int32(i), Repetition: 1}
	}
	require.Equal(t, slices.Repeat([]kernels.Candidate{want}, 40), f.run(40, 1, edits))
	require.Equal(t, 2, f.passes)
}

func TestMasksComeAndGoInOneGraphAndSharedOnesAreSentOnce(t *testing.T) {
	f := load(t, kernels.Limits{Rows: 12, Sequences: 12, Context: 16, Pages: 12})
	free := f.run(12, 1, nil)

	shared := []uint32{0, 1 << 5}
	f.masks = [][]uint32{shared, nil, {1 << 9}, shared[:1], {}, shared}
	want := []int32{37, free[0].Token, 9, kernels.Invalid, kernels.Invalid, 37}
	for i, got := range f.run(12, 1, nil) {
		require.Equal(t, want[i%len(want)], got.Token, "sequence %d", i)
	}
	require.Equal(t, 4, f.batch.maskWords)

	f.masks = nil
	require.Equal(t, free, f.run(12, 1, nil))
	require.Equal(t, 1, f.passes)
}

func TestAStepOfSeveralGroupsOfTilesEqualsItsSequencesAlone(t *testing.T) {
	const sequences = 277 // of 15 rows: three groups, the last with a tile to spare
	f := load(t, kernels.Limits{Rows: sequences * 15, Sequences: sequences, Context: 16, Pages: sequences})
	require.Equal(t, slices.Repeat(f.run(1, 15, nil), sequences), f.run(sequences, 15, nil))
}

func TestAHeadThatIsTooLargeIsRefusedByName(t *testing.T) {
	_, err := open(t).Footprint(&kernels.Layout{Attentions: []kernels.AttentionShape{{HeadSize: 258}}}, kernels.Limits{})
	require.ErrorContains(t, err, "head_dim is 258")
}

func TestAttentionsWithDifferentHeadsAreRefused(t *testing.T) {
	shapes := []kernels.AttentionShape{{Heads: 4, KVHeads: 2, HeadSize: 64}, {Heads: 4, KVHeads: 1, HeadSize: 64}}
	_, err := open(t).Footprint(&kernels.Layout{Attentions: shapes}, kernels.Limits{})
	require.ErrorContains(t, err, "differ in their heads")
}

// BenchmarkEncodingMasks measures the host's work on 256 outputs that have so many
// different masks, of 150,000 tokens.
func BenchmarkEncodingMasks(b *testing.B) {
	for _, different := range []int{0, 16, 256} {
		b.Run(strconv.Itoa(different), func(b *testing.B) {
			step := kernels.Step{Outputs: make([]kernels.Output, 256)}
			for i := range step.Outputs {
				if p := &step.Outputs[i].Sampling; i < different {
					p.Mask = slices.Repeat([]uint32{1}, 150000/32)
				} else if different > 0 {
					p.Mask = step.Outputs[i-different].Sampling.Mask
				}
			}
			r := newRunner(nil, kernels.Limits{})
			for b.Loop() {
				r.batch.describe(&step, new(attentionMemory), 1, 0)
				r.staged = r.batch.encode(r.staged, 0)
			}
		})
	}
}
