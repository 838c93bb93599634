package engine

import (
	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/kernels"
)

// logprobsModes has vLLM's names.
var logprobsModes = map[string]kernels.Scores{
	"": {}, "raw_logprobs": {}, "processed_logprobs": {Processed: true},
	"raw_logits": {Logits: true}, "processed_logits": {Processed: true, Logits: true},
}

const logprobsModeNames = "raw_logprobs, processed_logprobs, raw_logits or processed_logits"

// checkScoring fills in what a request's logprobs hold, and whether its prompts get any.
func (m *instance) checkScoring(o *loop.Options, r *Request) error {
	scores, known := logprobsModes[r.LogprobsMode]
	if r.LogprobsMode == "" {
		scores = m.scores
	}
	top, start, echoed := or(r.PromptLogprobs, 0), or(r.LogprobStart, -1), r.Echo && r.Logprobs
	o.Scores, o.ScorePrompt = scores, echoed || r.PromptLogprobs != nil
	switch {
	case !known:
		return prompt.Invalid("logprobs_mode", "logprobs_mode is %.40q; it must be %s", r.LogprobsMode, logprobsModeNames)
	case top < 0 || top > kernels.MaxTop:
		return prompt.Invalid("prompt_logprobs", "prompt_logprobs is %d; it must be from 0 to %d", top, kernels.MaxTop)
	case start < -1:
		return prompt.Invalid("logprob_start_len", "logprob_start_len is %d; it must be 0 or more, or -1 to score none of the prompt", start)
	case start >= 0 && !o.ScorePrompt:
		return prompt.Invalid("logprob_start_len", "logprob_start_len needs prompt_logprobs, or echo with logprobs")
	}
	if echoed {
		top = max(top, r.TopLogprobs)
	}
	// As in vLLM, a prompt's scores are raw, unless the request says where in it a reply begins.
	scores.Processed = scores.Processed && r.LogprobStart != nil
	o.PromptOutput = kernels.Output{Logprobs: true, Top: top, Ranked: r.PromptLogprobs != nil, Scores: scores}
	return nil
}

// PromptLogprob returns the prompt's token at an index, scored as [Request.PromptLogprobs]
// asks, and its rank among all tokens: 1 for the likeliest, with ties going to the lowest id.
// The rank is 0 if the token is not Scored. Call it once Events has yielded an event.
func (s *Stream) PromptLogprob(index int) (token Token, rank int) {
	result, scored := s.reader.PromptScore(index)
	return s.model.publicResult(result, scored), int(result.Rank)
}
