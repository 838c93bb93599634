package conformance

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
)

const (
	logitSets = 64
	padding   = 9
)

// logitNetwork gives token i exactly the logits sets[i], on any device: its
// embedding is one-hot, which the norm makes 8.
func logitNetwork(sets [][]float64) *network {
	vocabulary := len(sets[0])
	n := &network{layout: kernels.Layout{Vocabulary: vocabulary}}
	matrix := func(at func(row, k int) float32) kernels.Matrix {
		return n.layout.Matrix(kernels.Weights{
			Inputs: logitSets, Parts: []kernels.Part{part(kernels.BF16, vocabulary, logitSets, at)},
		})
	}
	table := matrix(func(row, k int) float32 {
		if row%logitSets == k {
			return 1
		}
		return 0
	})
	head := matrix(func(row, k int) float32 { return float32(sets[k][row] / 8) })
	ones := n.layout.Vector(slices.Repeat([]float32{1}, logitSets))
	residual, normed := n.layout.Buffer(logitSets), n.layout.Buffer(logitSets)
	n.forward = func(ops kernels.Ops) {
		ops.Embed(residual, table, 1)
		ops.Norm(normed, residual, 0, 1, kernels.NormWeights{Weight: ones})
		ops.Sample(normed, head)
	}
	return n
}

// randomLogits are multiples of 1/8, so that bf16 holds them and many tie. In
// some sets all tie, and in some a padding id leads.
func randomLogits(rng *rand.Rand, vocabulary int) [][]float64 {
	sets := make([][]float64, logitSets)
	for i := range sets {
		for range vocabulary {
			sets[i] = append(sets[i], max(-30, min(30, math.Round(rng.NormFloat64()*float64(i%8)*8)/8)))
		}
		if i%3 == 1 {
			sets[i][vocabulary-1-rng.IntN(padding)] = 31
		}
	}
	return sets
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func randomSampling(rng *rand.Rand, logits []float64) kernels.Sampling {
	p := kernels.Sampling{
		Temperature: pick[float32](rng, 0, 1e-30, 0.3, 0.7, 1, 1, 2, 1e30),
		TopK:        pick(rng, 0, 0, 0, 1, 2, 40, 1000, len(logits)+padding),
		TopP:        pick[float32](rng, 1, 1, 1, 0, 0.1, 0.5, 0.9, 0.99),
		MinP:        pick[float32](rng, 0, 0, 0, 0.001, 0.1, 1),
		Random:      rng.Uint64(),
	}
	// Edits to the leaders are the ones that show.
	for _, id := range ranked(logits)[:pick(rng, 0, 0, 1, 5, 300)] {
		p.Edits = append(p.Edits, kernels.Edit{
			Token: int32(id), Bias: pick(rng, 0, 0, 3, -2, -100, float32(math.Inf(-1))),
			Repetition: pick[float32](rng, 1, 2, 0.5), Penalty: pick[float32](rng, 0, 0.5, -1),
		})
	}
	// Where a token has both kinds of edit, its own must win.
	if len(p.Edits) > 1 {
		half := len(p.Edits) / 2
		p.SharedEdits = append(slices.Clone(p.Edits[:half]), kernels.Edit{Token: p.Edits[half].Token, Bias: 50, Repetition: 1})
		slices.SortFunc(p.SharedEdits, func(a, b kernels.Edit) int { return cmp.Compare(a.Token, b.Token) })
		p.Edits = p.Edits[half:]
	}
	if density := pick(rng, 0, 0, 0, 0, 0.001, 0.5, 0.999); density > 0 {
		p.Mask = make([]uint32, (pick(rng, len(logits)+padding, len(logits)/2)+31)/32)
		for id := range 32 * len(p.Mask) {
			// One token in 397 is allowed whatever the density, so that some are.
			if rng.Float64() < density || id%397 == 1 {
				p.Mask[id/32] |= 1 << (id % 32)
			}
		}
	}
	return p
}

func ranked(logits []float64) []int {
	ids := make([]int, len(logits))
	for id := range ids {
		ids[id] = id
	}
	slices.SortFunc(ids, func(a, b int) int { return cmp.Or(cmp.Compare(logits[b], logits[a]), a-b) })
	return ids
}

// edit is the first step of [kernels.Sampling].
func edit(logits []float64, p *kernels.Sampling) []float64 {
	unedited, logits := logits, slices.Clone(logits)
	for _, edit := range slices.Concat(p.SharedEdits, p.Edits) {
		logit := unedited[edit.Token] + float64(edit.Bias)
		if logit > 0 {
			logit /= float64(edit.Repetition)
		} else {
			logit *= float64(edit.Repetition)
		}
		logits[edit.Token] = logit - float64(edit.Penalty)
	}
	for id := range logits {
		if p.Mask != nil && (id/32 >= len(p.Mask) || p.Mask[id/32]>>(id%32)&1 == 0) {
			logits[id] = math.Inf(-1)
		}
	}
	return logits
}

// keep applies the filters by sorting. nudge moves the thresholds by a rounding
// error, to find every answer that a device may rightly give.
func keep(logits []float64, p *kernels.Sampling, nudge float64) []int {
	kept := ranked(logits)
	top := logits[kept[0]]
	weight := func(id int) float64 { return math.Exp((logits[id] - top) / float64(p.Temperature)) }
	// reach returns how many of the kept it takes to pass a share of their weight.
	reach := func(share float64) int {
		total, sum := 0.0, 0.0
		for _, id := range kept {
			total += weight(id)
		}
		for i, id := range kept {
			sum += weight(id)
			if sum >= (share+nudge)*total {
				return i + 1
			}
		}
		return len(kept)
	}
	kept = slices.DeleteFunc(kept, func(id int) bool { return weight(id) < float64(p.MinP) })
	if p.TopK > 0 {
		kept = kept[:min(len(kept), p.TopK)]
	}
	if p.TopP < 1 {
		kept = kept[:reach(float64(p.TopP))]
	}
	return kept
}

// draw follows [kernels.Sampling].
func draw(logits []float64, p *kernels.Sampling, nudge float64) int32 {
	logits = edit(logits, p)
	if p.Temperature == 0 {
		return int32(ranked(logits)[0])
	}
	kept := keep(logits, p, nudge)
	top := logits[kept[0]]
	weight := func(id int) float64 { return math.Exp((logits[id] - top) / float64(p.Temperature)) }
	kept = slices.DeleteFunc(kept, func(id int) bool { return weight(id) < 0x1p-32 })
	// As Gumbel-max is usually written.
	score := func(id int) float64 {
		return math.Log(weight(id)) - math.Log(-math.Log1p(-kernels.Uniform(p.Random, id)))
	}
	return int32(slices.MaxFunc(kept, func(a, b int) int { return cmp.Compare(score(a), score(b)) }))
}

// samplingStep returns a step of one sequence that lacks its tokens and outputs.
func samplingStep(rows int) (*kernels.Step, kernels.Limits) {
	step := &kernels.Step{Sequences: []kernels.Sequence{{Count: rows}}, Positions: make([]kernels.Position, rows), Padding: padding}
	for page := range pagesFor(rows) {
		step.Sequences[0].Pages = append(step.Sequences[0].Pages, int32(page))
	}
	return step, kernels.Limits{Rows: rows, Sequences: 1, Context: rows, Pages: pagesFor(rows)}
}

// computeOnAll returns a step's results, which must be the same on every variant of the device.
func computeOnAll(t *testing.T, s Subject, net *network, limits kernels.Limits, step *kernels.Step) []kernels.Result {
	devices := s.others(t)
	results := compute(t, load(t, devices[0], &net.layout, limits), step, net.forward)
	for i, device := range devices[1:] {
		require.Equal(t, results, compute(t, load(t, device, &net.layout, limits), step, net.forward), "variant %d", 2+i)
	}
	return results
}

func testSampling(t *testing.T, s Subject, vocabulary, rows int) {
	rng := rand.New(rand.NewPCG(7, 8))
	sets := randomLogits(rng, vocabulary)
	net := logitNetwork(sets)
	step, limits := samplingStep(rows)
	for row := range rows {
		set := rng.IntN(logitSets)
		step.Tokens = append(step.Tokens, int32(set))
		if row%10 != 3 {
			step.Outputs = append(step.Outputs, kernels.Output{
				Row: row, Token: kernels.Draw, Logprobs: row%4 > 0, Top: pick(rng, 0, 1, 5, kernels.MaxTop),
				Sampling: randomSampling(rng, sets[set][:vocabulary-padding]),
			})
		}
	}
	for i, result := range computeOnAll(t, s, net, limits, step) {
		out := &step.Outputs[i]
		logits := sets[step.Tokens[out.Row]]
		spelled := logits[:vocabulary-padding]
		right := []int32{draw(spelled, &out.Sampling, -1e-6), draw(spelled, &out.Sampling, 1e-6)}
		require.Contains(t, right, result.Token, "%+v", out.Sampling)
		if !out.Logprobs {
			require.Empty(t, result.Top)
			continue
		}
		logprobs := logSoftmax(logits)
		require.InDelta(t, logprobs[result.Token], result.Logprob, 1e-4, "a logprob is the model's own")
		require.Len(t, result.Top, out.Top)
		for place, id := range ranked(spelled)[:out.Top] {
			require.EqualValues(t, id, result.Top[place].Token)
			require.InDelta(t, logprobs[id], result.Top[place].Logprob, 1e-4)
		}
	}
}
