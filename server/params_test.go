package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// eachRoute runs check with the fields of each line of table. A line starts with
// the routes that it is for: "both", "chat" or "text".
func eachRoute(t *testing.T, table string, check func(path, note string, fields obj)) {
	routes := map[string][]string{"both": {chatPath, completionsPath}, "chat": {chatPath}, "text": {completionsPath}}
	for line := range strings.Lines(strings.TrimSpace(table)) {
		brace := strings.Index(line, "{")
		words := strings.Fields(line[:brace])
		fields := obj{}
		for name, raw := range unmarshal[map[string]json.RawMessage](t, line[brace:]) {
			fields[name] = raw
		}
		require.Contains(t, routes, words[0])
		for _, path := range routes[words[0]] {
			check(path, strings.Join(words[1:], ""), fields)
		}
	}
}

func TestNullAndHarmlessValuesChangeNothing(t *testing.T) {
	f := start(t, setup{})
	nulls := obj{}
	for name := range strings.FieldsSeq(`model n min_tokens stop stop_token_ids ignore_eos include_stop_str_in_output
		skip_special_tokens add_special_tokens temperature top_k top_p min_p repetition_penalty presence_penalty
		frequency_penalty logit_bias logprobs top_logprobs echo cache_salt stream stream_options return_token_ids best_of
		max_completion_tokens add_generation_prompt continue_final_message chat_template_kwargs reasoning_effort
		tools tool_choice parallel_tool_calls response_format guided_json structured_outputs include_reasoning
		functions function_call web_search_options structural_tag guided_regex guided_choice guided_grammar
		guided_whitespace_pattern modalities audio chat_template mm_processor_kwargs media_io_kwargs return_prompt_text
		kv_transfer_params ec_transfer_params vllm_xargs truncate_prompt_tokens prompt_logprobs allowed_token_ids logprob_start_len truncation_side logprobs_mode
		bad_words logprob_token_ids logits_processors use_beam_search suffix prompt_embeds documents
		thinking_token_budget repetition_detection watermarking moderation verbosity`) {
		nulls[name] = nil
	}
	base := obj{"seed": 3, "max_tokens": 8}
	eachRoute(t, `
		both {}
		both {"tools": [ ], "tool_choice": "auto", "parallel_tool_calls": true, "functions": [], "user": "u"}
		both {"tool_choice": "none", "response_format": { "type": "text" }, "modalities": ["text"], "store": false}
		both {"best_of": 1, "use_beam_search": false, "suffix": "", "bad_words": [], "echo": false, "logprobs": false}
		both {"stop": [], "stop_token_ids": [], "logit_bias": {}, "stream_options": {"include_usage": null}, "n": 1.0}
		both {"stop": "", "verbosity": "low", "grammar": "", "logprobs_mode": "raw_logprobs", "typical_p": 1.0, "mirostat": 0}
		both {"stop": ["", ""], "max_new_tokens": 2}
		chat {"add_special_tokens": false, "top_logprobs": 0, "chat_template_kwargs": {}}`,
		func(path, _ string, fields obj) {
			assert.Equal(t, f.complete(path, base).Choices, f.complete(path, base, nulls, fields).Choices, fields)
		})
}

func TestEveryOptionWorksAtBothEndsOfItsRange(t *testing.T) {
	f := start(t, setup{})
	eachRoute(t, `
		both {"temperature": 0, "top_k": -1, "seed": -9223372036854775808}
		both {"temperature": 2, "top_k": 0, "seed": 9223372036854775807}
		both {"temperature": 1e-300, "top_k": 1, "seed": 0}
		both {"temperature": 1e300, "top_k": 9223372036854775807}
		both {"top_p": 0, "min_p": 0}
		both {"top_p": 1, "min_p": 1}
		both {"presence_penalty": -2, "frequency_penalty": -2, "repetition_penalty": 1e-300}
		both {"presence_penalty": 2, "frequency_penalty": 2, "repetition_penalty": 1e300}
		both {"logit_bias": {"0": -100, "1": 100}}
		both {"n": 128, "min_tokens": 2}
		chat {"logprobs": true, "top_logprobs": 20}
		chat {"logprobs": true, "top_logprobs": 0}
		text {"logprobs": 20}
		text {"logprobs": 0}`,
		func(path, _ string, fields obj) {
			r := f.complete(path, obj{"max_tokens": 2, "ignore_eos": true}, fields)
			assert.Equal(t, 2*len(r.Choices), r.Usage.Completion, fields)
		})
}

// requireEachNamed sends each line of a table, which names its bad parameter.
func (f *fixture) requireEachNamed(table string) {
	eachRoute(f.t, table, func(path, param string, fields obj) {
		r := f.post(path, with(hello[path], obj{"stream": true, "max_tokens": 1}, fields))
		if assert.Equal(f.t, http.StatusBadRequest, r.status, "%s", fields) {
			e := parseError(f.t, r.body)
			assert.Equal(f.t, param, e.Param, e.Message)
			assert.Contains(f.t, e.Message, param)
		}
	})
	require.Zero(f.t, f.model.Stats().Steps)
}

func TestABadParameterIsA400ThatNamesIt(t *testing.T) {
	start(t, setup{}).requireEachNamed(`
		both model              {"model": 7}
		both stream             {"stream": "yes"}
		both stream_options     {"stream_options": []}
		both stream_options.include_usage {"stream_options": {"include_usage": 1}}
		both n                  {"n": 0}
		both n                  {"n": 129}
		both n                  {"n": 9223372036854775807}
		both n                  {"n": 1.5}
		both max_tokens         {"max_tokens": -2}
		both max_tokens         {"max_tokens": "3"}
		both max_tokens         {"max_tokens": 1e30}
		both min_tokens         {"min_tokens": -1}
		both seed               {"seed": 9223372036854775808}
		both temperature        {"temperature": -0.1}
		both temperature        {"temperature": 1e999}
		both top_k              {"top_k": -2}
		both top_p              {"top_p": 1.01}
		both min_p              {"min_p": -0.01}
		both repetition_penalty {"repetition_penalty": 0}
		both presence_penalty   {"presence_penalty": 2.01}
		both frequency_penalty  {"frequency_penalty": -2.01}
		both logit_bias         {"logit_bias": {"a": 1}}
		both logit_bias         {"logit_bias": {"07": 1}}
		both logit_bias         {"logit_bias": {"1": null}}
		both logit_bias         {"logit_bias": {"1": 101}}
		both logit_bias         {"logit_bias": {"4294967297": 1}}
		both stop               {"stop": 1}
		both stop               {"stop": ["a", null]}
		both stop_token_ids     {"stop_token_ids": [null]}
		both stop_token_ids     {"stop_token_ids": [-1]}
		both cache_salt         {"cache_salt": 1}
		chat max_tokens         {"max_tokens": 0}
		chat max_completion_tokens {"max_completion_tokens": -2}
		chat logprobs           {"logprobs": 1}
		chat top_logprobs       {"logprobs": true, "top_logprobs": 21}
		chat top_logprobs       {"top_logprobs": 1}
		chat messages           {"messages": null}
		chat messages           {"messages": []}
		chat messages           {"messages": "hi"}
		chat messages[0]        {"messages": [null]}
		chat messages[0].role   {"messages": [{"content": "a"}]}
		chat messages[0].role   {"messages": [{"role": "pirate", "content": "a"}]}
		chat messages[0].content {"messages": [{"role": "user"}]}
		chat messages[0].content {"messages": [{"role": "user", "content": 1}]}
		chat messages[0].content[0].text {"messages": [{"role": "user", "content": [{"type": "text"}]}]}
		chat messages[0].content[0].image_url {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}
		chat messages[0].content[0].image_url {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": 1}]}]}
		chat messages[0].content[0].image_url.url {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}
		chat chat_template_kwargs {"chat_template_kwargs": 1}
		chat continue_final_message {"continue_final_message": true, "add_generation_prompt": true}
		text max_completion_tokens {"max_completion_tokens": -2}
		text logprobs           {"logprobs": 21}
		text logprobs           {"logprobs": -1}
		text prompt             {"prompt": null}
		text prompt             {"prompt": ""}
		text prompt             {"prompt": []}
		text prompt             {"prompt": [[]]}
		text prompt             {"prompt": [1, "a"]}
		text prompt             {"prompt": ["a", null]}
		text prompt             {"prompt": [-1]}
		text prompt             {"prompt": [4294967297]}
		text prompt             {"prompt": {}}`)
}

func TestWhatWouldChangeTheAnswerIsNeverIgnored(t *testing.T) {
	f := start(t, setup{})
	eachRoute(t, `
		text tools              {"tools": [{"type": "function", "function": {"name": "f"}}]}
		text tool_choice        {"tool_choice": "required"}
		chat tools[0].type      {"tools": [{"type": "custom", "custom": {"name": "f"}}]}
		chat tool_choice.type   {"tool_choice": {"type": "custom", "custom": {"name": "f"}}}
		chat functions          {"functions": [{"name": "f"}]}
		chat function_call      {"function_call": {"name": "f"}}
		both grammar            {"grammar": "root ::= [0-9]"}
		both lora_path          {"lora_path": "adapter"}
		both typical_p          {"typical_p": 0.9}
		both options            {"options": {"num_predict": 1}}
		chat thinking.budget_tokens {"thinking": {"type": "enabled", "budget_tokens": 9}}
		chat messages[0].content[0].type {"messages": [{"role": "user", "content": [{"type": "video_url"}]}]}
		chat mm_processor_kwargs {"mm_processor_kwargs": {"max_pixels": 3136}}
		chat messages[0].content[0].type {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}
		chat modalities         {"modalities": ["text", "audio"]}
		chat chat_template      {"chat_template": "{{ 1 }}"}
		chat add_special_tokens {"add_special_tokens": true}
		chat echo               {"echo": true}
		text suffix             {"suffix": "end"}
		both response_format.type        {"response_format": {"type": "structural_tag"}}
		both response_format.schema      {"response_format": {"type": "json_object", "schema": {}}}
		both response_format.json_schema {"response_format": {"type": "text", "json_schema": {}}}
		both best_of            {"best_of": 3, "n": 2}
		both use_beam_search    {"use_beam_search": true}
		both structured_outputs.grammar {"structured_outputs": {"grammar": "root ::= [0-9]"}}
		both bad_words          {"bad_words": ["a"]}`,
		func(path, param string, fields obj) {
			e := refused(t, f.post(path, with(hello[path], fields)), http.StatusBadRequest)
			assert.Equal(t, []string{param, "unsupported_parameter"}, []string{e.Param, e.Code})
			assert.Contains(t, e.Message, param)
		})
}

func TestOneRequestsSizeIsLimited(t *testing.T) {
	const maxSequences, maxListItems = 2048, 16384
	f := start(t, setup{})
	prompts := func(n int) []string { return slices.Repeat([]string{"a"}, n) }
	for param, fields := range map[string]obj{
		"prompt": {"prompt": prompts(maxSequences + 1)},
		"n":      {"prompt": prompts(maxSequences/2 + 1), "n": 2},
		"stop":   {"stop": prompts(maxListItems + 1)},
		"echo":   {"prompt": tokenPrompt(2000, 0), "n": 128, "echo": true, "logprobs": 20},
	} {
		assert.Equal(t, param, refused(t, f.post(completionsPath, with(hello[completionsPath], fields)), 400).Param)
	}
	assert.Len(t, f.complete(completionsPath, obj{"prompt": prompts(maxSequences), "max_tokens": 1}).Choices, maxSequences)

	variables := obj{}
	for i := range maxListItems + 1 {
		variables[fmt.Sprint("v", i)] = 1
	}
	assert.Equal(t, "chat_template_kwargs", refused(t, f.post(chatPath, with(hello[chatPath], obj{"chat_template_kwargs": variables})), 400).Param)
}
