package engine

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/engine/internal/reply"
	"github.com/stoic-llm/stoic/kernels"
)

const (
	maxChoices     = 128
	maxStopStrings = 256
	maxStopBytes   = reply.MaxStopBytes
)

// prepareOptions makes what all of a request's prompts and choices share, within its budget.
func (m *instance) prepareOptions(ctx context.Context, account *budget.Account, r *Request) (o *loop.Options, stops *reply.Stops, err error) {
	const perID, perStopByte, perText = 48, 3, 80
	bytes := perID*int64(len(r.LogitBias)+min(len(r.StopTokens), m.vocabulary)) + int64(len(r.Schema)+len(r.Regex))
	for _, text := range r.OneOf {
		bytes += perText + int64(len(text))
	}
	if len(r.AllowedTokens) > 0 {
		bytes += int64(m.spelled / 8)
	}
	for _, stop := range r.Stop {
		bytes += perStopByte * int64(len(stop))
	}
	for _, tool := range r.Tools { // the rules keep them
		bytes += int64(len(tool.Parameters))
	}
	if err := account.Take(ctx, bytes); err != nil {
		return nil, nil, err
	}
	err = account.Work(ctx, bytes, func() (err error) {
		if o, err = m.checkOptions(r); err != nil {
			return err
		}
		var specials []string
		if len(r.Stop) > 0 {
			specials = m.tokenizer.SpecialTokens()
		}
		o.Account, stops = account, reply.NewStops(r.Stop, specials)
		return nil
	})
	return o, stops, err
}

// limitTokens holds a request's MaxTokens, which is 0 for none, to the model's own limit.
func (m *instance) limitTokens(asked int) int {
	if limit := m.defaults.MaxTokens; limit > 0 {
		return min(cmp.Or(asked, limit), limit)
	}
	return asked
}

// checkOptions holds a request's options to the ranges that [Request] documents, and
// fills in the defaults. The result shares no memory with the request.
func (m *instance) checkOptions(r *Request) (*loop.Options, error) {
	var err error
	within := func(param string, value, low, high float64) float64 {
		switch {
		case err != nil || value >= low && value <= high:
		case high == math.MaxFloat64:
			err = prompt.Invalid(param, "%s is %v; it must be %v or more", param, value, low)
		default:
			err = prompt.Invalid(param, "%s is %v; it must be from %v to %v", param, value, low, high)
		}
		return value
	}
	const unbounded = math.MaxFloat64
	o := &loop.Options{
		Choices: cmp.Or(r.N, 1), MinTokens: r.MinTokens, CacheSalt: r.CacheSalt, StopTokens: map[int32]bool{},
		Logprobs: r.Logprobs, TopLogprobs: r.TopLogprobs,
	}
	within("n", float64(o.Choices), 1, maxChoices)
	within("max_tokens", float64(r.MaxTokens), 0, unbounded)
	within("min_tokens", float64(r.MinTokens), 0, unbounded)
	within("top_logprobs", float64(r.TopLogprobs), 0, kernels.MaxTop)
	topK := or(r.TopK, m.defaults.TopK)
	within("top_k", float64(topK), -1, unbounded)
	o.Sampling = kernels.Sampling{
		Temperature: factor(within("temperature", or(r.Temperature, m.defaults.Temperature), 0, unbounded)),
		TopK:        min(max(topK, 0), m.vocabulary),
		TopP:        float32(within("top_p", or(r.TopP, m.defaults.TopP), 0, 1)),
		MinP:        float32(within("min_p", or(r.MinP, m.defaults.MinP), 0, 1)),
	}
	o.Presence = float32(within("presence_penalty", or(r.PresencePenalty, 0), -2, 2))
	o.Frequency = float32(within("frequency_penalty", or(r.FrequencyPenalty, 0), -2, 2))
	biased := slices.Sorted(maps.Keys(r.LogitBias))
	o.Bias = convertAll(biased, func(id int) kernels.Edit {
		return kernels.Edit{Token: int32(id), Bias: float32(within("logit_bias", r.LogitBias[id], -100, 100)), Repetition: 1}
	})
	repetition := or(r.RepetitionPenalty, m.defaults.RepetitionPenalty)
	o.Repetition = factor(repetition)

	switch {
	case err != nil:
		return nil, err
	case !(repetition > 0 && repetition <= unbounded):
		return nil, prompt.Invalid("repetition_penalty", "repetition_penalty is %v; it must be above 0", repetition)
	case r.TopLogprobs > 0 && !r.Logprobs:
		return nil, prompt.Invalid("top_logprobs", "top_logprobs needs logprobs to be true")
	case r.MinTokens > r.MaxTokens && r.MaxTokens > 0, r.MinTokens > 0 && r.PromptOnly && r.LogprobStart == nil:
		return nil, prompt.Invalid("min_tokens", "min_tokens is %d, which is more than max_tokens", r.MinTokens)
	}
	o.MinTokens = min(o.MinTokens, m.limitTokens(o.MinTokens))
	return o, cmp.Or(prompt.CheckIDs("logit_bias", biased, m.vocabulary), m.checkStops(o, r), m.allowTokens(o, r.AllowedTokens), m.checkScoring(o, r))
}

// allowTokens makes the mask of a request's AllowedTokens. It needs the stop tokens.
func (m *instance) allowTokens(o *loop.Options, ids []int) error {
	const param = "allowed_token_ids"
	if err := prompt.CheckIDs(param, ids, m.vocabulary); err != nil || len(ids) == 0 {
		return err
	}
	mask, drawable := make([]uint32, (m.spelled+31)/32), false
	for _, id := range ids {
		if id < m.spelled {
			mask[id/32] |= 1 << (id % 32)
			drawable = drawable || o.MinTokens == 0 || !o.StopTokens[int32(id)]
		}
	}
	if !drawable {
		return prompt.Invalid(param, "%s leaves no token to draw: each has no text, or is a stop token that min_tokens bans", param)
	}
	o.Sampling.Mask = mask
	return nil
}

// checkStops checks the stop strings, and gathers the ids that end a reply.
func (m *instance) checkStops(o *loop.Options, r *Request) error {
	if len(r.Stop) > maxStopStrings {
		return prompt.Invalid("stop", "stop has %d strings; the limit is %d", len(r.Stop), maxStopStrings)
	}
	for _, stop := range r.Stop {
		if stop == "" || len(stop) > maxStopBytes || !utf8.ValidString(stop) {
			return prompt.Invalid("stop", "stop has a string of %d bytes; each must be 1 to %d bytes of UTF-8", len(stop), maxStopBytes)
		}
	}
	if err := prompt.CheckIDs("stop_token_ids", r.StopTokens, m.vocabulary); err != nil {
		return err
	}
	for _, id := range r.StopTokens {
		o.StopTokens[int32(id)] = true
	}
	if !r.IgnoreEOS {
		for _, id := range m.defaults.EOS {
			o.StopTokens[id] = true
		}
	}
	// An id that is never generated need not be looked for, or banned.
	maps.DeleteFunc(o.StopTokens, func(id int32, _ bool) bool { return id < 0 || int(id) >= m.spelled })
	if o.MinTokens > 0 && len(o.StopTokens) == m.spelled {
		return prompt.Invalid("stop_token_ids", "stop_token_ids holds every token, so min_tokens cannot be met")
	}
	return nil
}

// factor narrows a multiplier or divisor so that it and its inverse are finite
// in float32. Beyond these bounds, a difference changes no choice of token.
func factor(value float64) float32 {
	if value == 0 {
		return 0
	}
	return float32(min(max(value, 1e-30), 1e30))
}

func or[T any](option *T, fallback T) T {
	if option == nil {
		return fallback
	}
	return *option
}
