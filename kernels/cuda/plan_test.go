//go:build cuda

package cuda

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/modeltest"
)

func TestAPlanListsOnlyTheSplitsThatItsWindowReaches(t *testing.T) {
	for _, c := range []struct {
		offset, count, window int
		want                  []int // splits of 256 keys
	}{
		{1000, 1, 0, []int{0, 1, 2, 3}},
		{1000, 1, 233, []int{3}}, // keys 768 to 1000
		{1000, 1, 234, []int{2, 3}},
		{1020, 8, 510, []int{1, 2, 3, 4}}, // the first query sees key 511
		{1020, 8, 509, []int{2, 3, 4}},
		{100, 1, 4096, []int{0}},
	} {
		var p plan
		step := &kernels.Step{Sequences: []kernels.Sequence{{Offset: c.offset, Count: c.count}}}
		p.cut(step, &kernels.AttentionShape{Heads: 2, KVHeads: 1}, c.window, 132, 1000)
		var splits []int
		for _, band := range p.narrow {
			require.EqualValues(t, 1, band.splits)
			splits = append(splits, int(band.first_split))
		}
		require.Equal(t, c.want, splits, "%+v", c)
		require.Equal(t, len(c.want) > 1, len(p.folds) == 1, "%+v", c)
	}
}

func TestLayersWithDifferentWindowsKeepTheBitsOfBandsThatListEverySplit(t *testing.T) {
	const tokens = 600
	model, err := models.Open(modeltest.Folder(t, "qwen3"), models.Options{})
	require.NoError(t, err)
	defer model.Close()
	model.Layout.Attentions[0].Window, model.Layout.Attentions[1].Window = 40, 300
	loaded, err := open(t).Load(t.Context(), &model.Layout, kernels.Limits{Rows: tokens, Sequences: 1, Context: tokens, Pages: 38})
	require.NoError(t, err)
	defer loaded.Close()
	r := loaded.(*runner)

	last := func(offset int) kernels.Candidate {
		step := kernels.Step{
			Sequences: []kernels.Sequence{{Offset: offset, Count: tokens - offset}},
			Outputs:   []kernels.Output{{Row: tokens - offset - 1, Token: kernels.Draw, Logprobs: true}},
		}
		for page := range int32(38) {
			step.Sequences[0].Pages = append(step.Sequences[0].Pages, page)
		}
		for at := offset; at < tokens; at++ {
			step.Tokens, step.Positions = append(step.Tokens, int32(at*at%500)), append(step.Positions, kernels.TextPosition(at))
		}
		require.NoError(t, r.Submit(&step, model.Forward))
		results, err := r.Collect()
		require.NoError(t, err)
		return results[0].Candidate
	}
	want := last(0)
	require.Equal(t, want, last(tokens-1))
	require.Equal(t, []int{1, 2}, []int{len(r.batch.plans[0].narrow), len(r.batch.plans[1].narrow)})

	// The graph keeps the layers' windows, while the plans are made as if there were none.
	r.windows = []int{0, 0}
	require.Equal(t, want, last(tokens-1))
	require.Len(t, r.batch.plans[0].narrow, 3)
}
