package openai

import (
	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/fields"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/options"
)

// maxSequences limits a request's prompts, and its prompts times n.
const maxSequences = 2048

// params is what a request to either completion route asks for.
type params struct {
	generation.Request
	replyOptions
}

// replyOptions change how a reply is written, and not what the engine does.
type replyOptions struct {
	// mayCall says that a reply could be tool calls and no content.
	mayCall       bool
	hideReasoning bool

	includeUsage    bool
	continuousUsage bool
	returnTokenIDs  bool
	tokensAsIDs     bool
}

// readParams reads what both routes share. The route adds the prompts, as copies
// of the request that it returns.
func readParams(o fields.Object) (params, engine.Request) {
	req, renamed := options.Read(o, "truncate_prompt_tokens", "prompt_logprobs", "logprob_start_len", "logprobs_mode")
	streaming := o.Object("stream_options")
	var p params
	p.Renamed = renamed
	p.Stream = o.Flag("stream", false)
	p.includeUsage = streaming.Flag("include_usage", false)
	p.returnTokenIDs = o.Flag("return_token_ids", false)
	p.tokensAsIDs = o.Flag("return_tokens_as_token_ids", false)
	p.continuousUsage = streaming.Flag("continuous_usage_stats", false) && p.includeUsage

	req.Truncate, req.TruncationSide = o.IntegerOr("truncate_prompt_tokens", 0), o.Text("truncation_side")
	if req.Truncate == 0 && o.Has("truncate_prompt_tokens") {
		o.MustBe("truncate_prompt_tokens", "at least 1, or -1 for as many as fit")
	}
	req.LogprobsMode, req.LogprobStart = o.Text("logprobs_mode"), o.Integer("logprob_start_len")
	req.PromptLogprobs = readPromptLogprobs(o, p.Stream)
	return p, req
}
