package options

import (
	"slices"

	"github.com/stoic-llm/stoic/server/internal/fields"
)

// Advice that several refusals give.
const (
	useCompletions = "use it on /v1/chat/completions or /v1/completions"
	leaveOut       = "leave it out"
	useTools       = "use tools, tool_choice and tool_calls"
	noAdapters     = "give the name of a loaded adapter as the model"
	atTopLevel     = "put its fields at the top level of the body"
	otherSamplers  = "this server samples by temperature, top_k, top_p, min_p and the penalties"
)

// unsupportedParams are other servers' parameters that would change the answer, and
// that some or all routes do not honour. Each is accepted only as null or as one of its
// harmless values, which ask for nothing.
var unsupportedParams = []struct {
	name, advice string
	harmless     []string
}{
	{"functions", useTools, []string{`[]`}},
	{"function_call", useTools, []string{`"none"`, `"auto"`}},
	{"web_search_options", "offer a search function in tools", nil},
	{"structural_tag", noGrammars, nil},
	{"guided_grammar", noGrammars, nil},
	{"guided_whitespace_pattern", leaveOut, nil},
	{"modalities", "replies are text", []string{`["text"]`, `[]`}},
	{"audio", "replies are text", nil},
	{"chat_template", "set the template when the server starts", nil},
	{"mm_processor_kwargs", "set --max-pixels when the server starts, or scale the picture yourself", []string{`{}`}},
	{"media_io_kwargs", leaveOut, []string{`{}`}},
	{"return_prompt_text", "use /tokenize and /detokenize", []string{`false`}},
	{"kv_transfer_params", leaveOut, []string{`{}`}},
	{"ec_transfer_params", leaveOut, []string{`{}`}},
	{"vllm_xargs", leaveOut, []string{`{}`}},
	{"truncate_prompt_tokens", useCompletions, nil},
	{"prompt_logprobs", useCompletions, nil},
	{"logprob_start_len", useCompletions, []string{`-1`}},
	{"bad_words", "use logit_bias", []string{`[]`}},
	{"logprob_token_ids", leaveOut, []string{`[]`}},
	{"logits_processors", leaveOut, []string{`[]`}},
	{"use_beam_search", leaveOut, []string{`false`}},
	{"suffix", leaveOut, []string{`""`}},
	{"prompt_embeds", leaveOut, nil},
	{"documents", leaveOut, []string{`[]`}},
	{"thinking_token_budget", leaveOut, []string{`-1`}},
	{"repetition_detection", leaveOut, nil},
	{"watermarking", leaveOut, []string{`false`}},
	{"moderation", leaveOut, nil},
	{"logprobs_mode", useCompletions, []string{`"raw_logprobs"`}},
	{"lora_request", noAdapters, nil},
	// SGLang's.
	{"ebnf", noGrammars, []string{`""`}},
	{"stop_regex", "use stop", []string{`""`, `[]`}},
	{"lora_path", noAdapters, []string{`""`, `[]`}},
	{"input_ids", "send token ids as the prompt of /v1/completions", nil},
	{"sampling_params", atTopLevel, []string{`{}`}},
	{"session_params", leaveOut, []string{`{}`}},
	{"custom_logit_processor", leaveOut, nil},
	{"return_hidden_states", leaveOut, []string{`false`}},
	{"return_routed_experts", leaveOut, []string{`false`}},
	// llama.cpp's.
	{"grammar", noGrammars, []string{`""`}},
	{"lora", noAdapters, []string{`[]`}},
	{"n_probs", "use logprobs", []string{`0`}},
	{"repeat_last_n", "penalties cover the whole context", []string{`-1`}},
	{"typical_p", otherSamplers, []string{`1`}},
	{"tfs_z", otherSamplers, []string{`1`}},
	{"top_n_sigma", otherSamplers, []string{`-1`, `0`}},
	{"mirostat", otherSamplers, []string{`0`}},
	{"dynatemp_range", otherSamplers, []string{`0`}},
	{"xtc_probability", otherSamplers, []string{`0`}},
	{"dry_multiplier", otherSamplers, []string{`0`}},
	// Those of Ollama's and Anthropic's own APIs, and of transformers' generate.
	{"options", atTopLevel, []string{`{}`}},
	{"format", "use response_format", []string{`""`}},
	{"system", "send a message whose role is system", []string{`""`, `[]`}},
	{"stop_sequences", "use stop", []string{`[]`}},
	{"do_sample", "use a temperature of 0", []string{`true`}},
	{"num_beams", leaveOut, []string{`1`}},
	{"no_repeat_ngram_size", otherSamplers, []string{`0`}},
}

// RefuseUnsupported refuses those parameters, but for the ones that the dialect owns.
func RefuseUnsupported(o fields.Object, own ...string) {
	for _, p := range unsupportedParams {
		if !slices.Contains(own, p.name) {
			o.RefuseUnless(p.name, p.advice, p.harmless...)
		}
	}
}
