package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/arith"
)

// report completes a result that has its token. score is given each token with its logit.
func report(result *kernels.Result, out *kernels.Output, logits []float32, spelled int, score func(kernels.Candidate) float32) {
	own := kernels.Candidate{Token: result.Token, Logprob: logits[result.Token]}
	result.Logprob = score(own)
	result.Top = likeliest(result.Top, logits[:spelled], out.Top)
	for i, c := range result.Top {
		result.Top[i].Logprob = score(c)
	}
	if !out.Ranked {
		return
	}
	result.Rank = 1
	for id, logit := range logits[:spelled] {
		if logit > own.Logprob || logit == own.Logprob && id < int(own.Token) {
			result.Rank++
		}
	}
}

// reportProcessed is report for the processed scores of [kernels.Scores], from edited logits.
func (s *sampler) reportProcessed(result *kernels.Result, out *kernels.Output, logits []float32, spelled int) {
	top := s.survey(logits) + 0 // so that a zero is positive on every processor
	if !finite(top) {
		result.Token = kernels.Invalid
		return
	}
	p := out.Sampling
	if p.Temperature == 0 {
		p = kernels.Sampling{Temperature: 1, TopP: 1}
	}
	total, isKept := s.weigh(logits, top, &p)
	logTotal := float32(arith.Log(float64(total) / unit))
	report(result, out, logits, spelled, func(c kernels.Candidate) float32 {
		switch {
		case !isKept(c.Token):
			return minusInfinity
		case out.Scores.Logits:
			return min(c.Logprob/p.Temperature, math.MaxFloat32)
		}
		return (c.Logprob-top)/p.Temperature - logTotal
	})
}

// weigh returns the weight of all the tokens that the filters keep, and a test for those.
func (s *sampler) weigh(logits []float32, top float32, p *kernels.Sampling) (total uint64, isKept func(int32) bool) {
	if p.TopK == 0 && p.TopP >= 1 {
		s.isa.expSum(s.weights, logits, top, 1/p.Temperature)
		return s.totalFrom(p.MinP), func(id int32) bool { return s.weights[id] >= p.MinP }
	}
	s.filter(logits, top, p, p.MinP)
	return s.total(), func(id int32) bool {
		_, found := slices.BinarySearchFunc(s.kept, id, func(c contender, id int32) int { return cmp.Compare(c.id(), id) })
		return found
	}
}
