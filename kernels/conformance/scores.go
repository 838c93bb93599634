package conformance

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
)

// scores follows [kernels.Scores]. It returns each id's score, and the ids but for padding in rank order.
func scores(logits []float64, out *kernels.Output, nudge float64) (all []float64, order []int) {
	spelled := logits[:len(logits)-padding]
	switch {
	case !out.Scores.Processed && out.Scores.Logits:
		return logits, ranked(spelled)
	case !out.Scores.Processed:
		return logSoftmax(logits), ranked(spelled)
	}
	p := &out.Sampling
	spelled = edit(spelled, p)
	if p.Temperature == 0 {
		p = &kernels.Sampling{Temperature: 1, TopP: 1}
	}
	kept, shift := keep(spelled, p, nudge), 0.0
	if !out.Scores.Logits {
		shift = spelled[kept[0]] // so that a tiny temperature loses no precision
	}
	all = slices.Repeat([]float64{math.Inf(-1)}, len(logits))
	for _, id := range kept {
		all[id] = (spelled[id] - shift) / float64(p.Temperature)
	}
	if !out.Scores.Logits {
		all = logSoftmax(all)
	}
	return all, ranked(spelled)
}

// testScores has rows in pairs. The first of each draws a token, and the second is given
// one: in turn the token that the first should draw, a likely one, and any.
func testScores(t *testing.T, s Subject, vocabulary, rows int) {
	rng := rand.New(rand.NewPCG(9, 10))
	sets := randomLogits(rng, vocabulary)
	net := logitNetwork(sets)
	step, limits := samplingStep(rows)
	for pair := range rows / 2 {
		set := rng.IntN(logitSets)
		spelled := sets[set][:vocabulary-padding]
		drawn := kernels.Output{
			Row: 2 * pair, Token: kernels.Draw, Logprobs: true, Top: pick(rng, 0, 5, kernels.MaxTop), Ranked: pair%5 > 0,
			Scores: kernels.Scores{Processed: pair%4 > 0, Logits: rng.IntN(3) == 0}, Sampling: randomSampling(rng, spelled),
		}
		given := drawn
		given.Row++
		given.Token = []int32{
			draw(spelled, &drawn.Sampling, 0), int32(ranked(spelled)[rng.IntN(50)]), int32(pick(rng, rng.IntN(vocabulary), vocabulary-1)),
		}[pair%3]
		step.Tokens, step.Outputs = append(step.Tokens, int32(set), int32(set)), append(step.Outputs, drawn, given)
	}

	results := computeOnAll(t, s, net, limits, step)
	for i, result := range results {
		out := &step.Outputs[i]
		logits := sets[step.Tokens[out.Row]]
		if spelled := logits[:vocabulary-padding]; out.Token == kernels.Draw {
			require.Contains(t, []int32{draw(spelled, &out.Sampling, -1e-6), draw(spelled, &out.Sampling, 1e-6)}, result.Token)
		} else {
			require.Equal(t, out.Token, result.Token)
			if results[i-1].Token == result.Token {
				require.Equal(t, results[i-1], result, "a token scores the same, drawn or given")
			}
		}
		checkScores(t, logits, out, result)
	}
}

func checkScores(t *testing.T, logits []float64, out *kernels.Output, result kernels.Result) {
	fewer, order := scores(logits, out, -1e-6)
	more, _ := scores(logits, out, 1e-6)
	require.Len(t, result.Top, out.Top)
	for place, c := range result.Top {
		require.EqualValues(t, order[place], c.Token)
	}
	for _, c := range append([]kernels.Candidate{result.Candidate}, result.Top...) {
		near := func(want float64) bool {
			got := float64(c.Logprob)
			return got == want || !math.IsInf(want, 0) && math.Abs(got-want) <= 1e-4+float64(1e-6*math.Abs(want))
		}
		require.True(t, near(fewer[c.Token]) || near(more[c.Token]), "%+v, not %v, for %+v", c, fewer[c.Token], out)
	}
	if place := slices.Index(order, int(result.Token)); !out.Ranked {
		require.Zero(t, result.Rank)
	} else if place >= 0 {
		require.EqualValues(t, place+1, result.Rank)
	}
}
