package batch

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
	"github.com/stoic-llm/stoic/server"
)

// everyKind has a line for each thing that a generating model's reply can hold.
func everyKind() []string {
	const tool = `"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","properties":{"a":{"type":"boolean"}},"required":["a"],"additionalProperties":false}}}]`
	return []string{
		chat("plain", `"max_tokens":20,"ignore_eos":true,"temperature":1,"logprobs":true,"top_logprobs":2,"top_k":50,"logprobs_mode":"processed_logprobs","stream":true`),
		chat("several", `"max_tokens":30,"n":3,"stop":["e","t"],"min_tokens":3,"prompt_logprobs":1,"logprob_start_len":17,"presence_penalty":1,"repetition_penalty":1.2,"logit_bias":{"70":2}`),
		chat("schema", `"max_tokens":40,"response_format":{"type":"json_schema","json_schema":{"name":"s","schema":{"enum":["yes","no"]}}}`),
		chat("call", `"max_tokens":200,"chat_template_kwargs":{"enable_thinking":false},"tool_choice":{"type":"function","function":{"name":"f"}},`+tool),
		chat("greedy", `"max_tokens":5,"temperature":0`),
		chat("own", `"max_tokens":5,"seed":9007199254740993`),
		post("prompts", "/v1/completions", `"prompt":["a","b c"],"n":2,"echo":true,"logprobs":1`),
		post("scored", "/v1/completions", `"prompt":"a b c","max_tokens":0,"echo":true,"logprobs":0`),
		post("response", "/v1/responses", `"input":"Hello, and how are you on this fine day?","max_output_tokens":9,"stream":true,"top_logprobs":1`),
		post("message", "/v1/messages", hello+`,"max_tokens":9,"stream":true`),
	}
}

func TestHonestRepliesAreVerifiedWithoutDecoding(t *testing.T) {
	for name, options := range map[string]enginetest.Options{"thinking": {Format: "thinking"}, "hybrid": {Model: "qwen3.5"}} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, options, everyKind()...)
			require.Zero(t, j.run().Failed, j.output())
			assert.Contains(t, j.lines()[3], `"finish_reason":"tool_calls"`)
			assert.Contains(t, j.lines()[1], `"finish_reason":"stop"`)

			options.Config = engine.ModelConfig{MaxNumBatchedTokens: 19, MaxNumSeqs: 2}
			model := enginetest.Load(t, options)
			j.Server = newJobOn(t, server.Config{Models: []server.Model{{Names: []string{"renamed"}, Model: model}}}).Server
			verdict, findings := j.verify()
			assert.Equal(t, Verdict{Verified: 10}, verdict, findings)
			assert.Zero(t, model.Stats().GeneratedTokens)
		})
	}
}

// replaceFirst changes the first match in a line, which must have one.
func replaceFirst(t *testing.T, text, pattern, with string) string {
	re := regexp.MustCompile(pattern)
	match := re.FindStringSubmatchIndex(text)
	require.NotNil(t, match, "no %s in %s", pattern, text)
	return text[:match[0]] + string(re.ExpandString(nil, with, text, match)) + text[match[1]:]
}

func TestAnyChangeToAReplyIsFoundAndNamed(t *testing.T) {
	requests := everyKind()
	j := newJob(t, enginetest.Options{Format: "thinking"}, requests...)
	j.run()
	honest := j.lines()
	for _, c := range []struct {
		line                int
		pattern, with, want string
	}{
		{0, `("token_ids":\[\d+,\d+,)\d+`, "${1}1", "token 2 of choice 0 differs: the saved one is 1,"},
		{0, `("token_ids":\[\d+,\d+,\d+)[^\]]*`, "$1", "token 3 of choice 0 differs: the saved reply has ended"},
		{0, `("token_ids":\[[^\]]*)`, "$1,5", "token 20 of choice 0 differs: the saved one is 5, and the model's has ended"},
		{0, `"token_ids":\[[^\]]*\]`, `"token_ids":"x"`, "token_ids differs"},
		{0, `"prompt_token_ids":\[`, "${0}1,", `prompt_token_ids\[0\] differs`},
		{0, `"content":"`, "${0}Yes", `message.content differs from token 0: the saved one has "Yes`},
		{0, `"logprob":-`, "${0}1", `logprobs.content\[0\].logprob differs`},
		{0, `"length"`, `"stop"`, "finish_reason differs"},
		{0, `"completion_tokens":`, "${0}1", "usage.completion_tokens differs"},
		{0, `"seed":\d+`, `"seed":1`, `token \d of choice 0 differs.*its seed is 1,`},
		{0, `"body":(\{.*)"length"(.*\})\},"error"`, `"body":${1}"stop"${2},"Body":${1}"length"${2}},"error"`, "finish_reason differs"},
		{1, `("index":2.*"token_ids":\[)\d+`, "${1}1", "token 0 of choice 2 differs"},
		{1, `,\{"index":2.*\}\]`, "]", "choices differs: the saved one is a list of 2"},
		{2, `("token_ids":\[\d+,)\d+`, "${1}1", "token 1 of choice 0 differs"},
		{3, `true|false`, "0", `function.arguments differs from token \d+`},
		{4, `"seed":\d+`, `"seed":1`, "its seed is 1, but --seed 0 gives"},
		{5, `9007199254740993`, `9007199254740992`, "seed differs"},
		{6, `("index":3.*"token_ids":\[)\d+`, "${1}1", "token 0 of choice 3 differs"},
		{7, `null,-`, "${0}1", `token_logprobs\[1\] differs`},
		{8, `("token_ids":\[\[\d+,)\d+`, "${1}1", "token 1 of choice 0 differs"},
		{8, `"text":"`, "${0}Yes", `output\[0\].content\[0\].text differs`},
		{9, `"text":"`, "${0}Yes", `content\[0\].text differs from token \d`},
		{9, `"input_tokens":`, "${0}1", "usage.input_tokens differs"},
		{9, `\]\]`, "],[1]]", "the tokens of 2 choices"},
	} {
		j.write(j.in, requests[c.line])
		j.write(j.out, replaceFirst(t, honest[c.line], c.pattern, c.with))
		verdict, findings := j.verify()
		assert.Equal(t, Verdict{Faults: 1}, verdict, c.want)
		assert.Regexp(t, fmt.Sprintf(`^%q \(line 1 .*%s`, j.records()[0].CustomID, c.want), findings)
	}
}

func TestRepliesPickedFromBatchesOfSeveralSeedsAreFound(t *testing.T) {
	j := newJob(t, enginetest.Options{}, completions(3)...)
	j.run()
	own := j.lines()
	j.Seed, j.out = new(int64(5)), j.out+"5"
	j.run()
	picked := j.lines()
	j.Seed = nil
	j.write(j.out, replaceFirst(t, picked[0], `,"stoic":\{.*?\}`, ""), own[1], picked[2])
	verdict, findings := j.verify()
	assert.Equal(t, Verdict{Verified: 1, Faults: 2}, verdict, findings)
	assert.Regexp(t, `"c0" .*but --seed 0 gives`, findings)
	assert.Regexp(t, `"c2" .*but --seed 0 gives`, findings)
}

func TestAChangedWordIsNamedByItsToken(t *testing.T) {
	script := new(enginetest.Script)
	model := enginetest.Load(t, enginetest.Options{Device: script})
	script.Emit(enginetest.Tokens(t, model, "a", "\xff", "b", "\xc3", "\xa9", "c", "d")...)
	j := newJobOn(t, server.Config{Models: []server.Model{{Names: []string{"m"}, Model: model}}}, chat("a", `"max_tokens":7`))
	j.run()
	j.writeRaw(j.out, replaceFirst(t, j.output(), "écd", "éxd"))
	_, findings := j.verify()
	assert.Contains(t, findings, "content differs from token 5")
}

func TestRepliesWithoutTokenIDsAreGeneratedAgain(t *testing.T) {
	j := newJob(t, enginetest.Options{}, everyKind()...)
	j.run()
	var lines []string
	for _, w := range j.records() {
		body := regexp.MustCompile(`,"(prompt_)?token_ids":\[[^\]]*\]`).ReplaceAll(w.Response.Body, nil)
		// A client's types sort the keys, and add nulls.
		parsed := decodeValue(body).(map[string]any)
		parsed["service_tier_of_the_client"] = nil
		text, err := json.Marshal(map[string]any{"custom_id": w.CustomID, "response": map[string]any{"body": parsed}})
		require.NoError(t, err)
		lines = append(lines, string(text))
	}
	slices.Reverse(lines)
	j.write(j.out, lines...)
	verdict, findings := j.verify()
	assert.Equal(t, Verdict{Verified: 10, Regenerated: 10}, verdict, findings)

	j.writeRaw(j.out, replaceFirst(t, j.output(), `"text":"`, "${0}Yes"))
	_, findings = j.verify()
	assert.Regexp(t, `^"message" .*text differs from token \d[^\n]*\n$`, findings)
}

func TestMissingExtraAndErrorRecordsAreReported(t *testing.T) {
	lines := append(completions(4), "bad", chat("refused", `"n":0`))
	j := newJob(t, enginetest.Options{}, lines...)
	j.run()
	out := j.lines()
	j.write(j.in, append(lines, "worse")...)
	j.write(j.out, out[0], out[0], strings.Replace(out[1], `"c1"`, `"stray"`, 1), out[2][:40], out[3], out[4], out[5])
	verdict, findings := j.verify()
	assert.Equal(t, Verdict{Verified: 2, Faults: 8}, verdict, findings)
	for _, want := range []string{
		`"c0" \(line 2 .*extra`, `"stray" .*extra`, `line 4 of .* is no record`, `error record: line 5: it is not valid JSON`,
		`"refused" .*error record: line 6: n must be`, `"c1" .*no record`, `"c2" .*no record`, `line 7 .*no record, and is no request`,
	} {
		assert.Regexp(t, want, findings)
	}
}

func TestEachModelAndAdapterIsCheckedByItsOwnFingerprint(t *testing.T) {
	loaded := enginetest.LoadAll(t, enginetest.Options{Threads: 1, Config: engine.ModelConfig{MaxLoRAs: 1}},
		enginetest.Options{Model: "bert-embed"}, enginetest.Options{Model: "bert-rerank"}, enginetest.Options{Model: "qwen3-vl"})
	adapter, err := loaded[0].LoadAdapter(t.Context(), "tuned", modeltest.ReadAdapter(t, "qwen3-qv").Dir)
	require.NoError(t, err)
	served := server.Config{TemplateArgs: map[string]any{"enable_thinking": false}}
	for i, name := range []string{"base", "embedder", "ranker", "eyes"} {
		served.Models = append(served.Models, server.Model{Names: []string{name}, Model: loaded[i]})
	}
	served.Models[0].Adapters = []server.Adapter{{Name: "tuned", Model: adapter}}
	parts := modeltest.VisionReference(t, "qwen3-vl")[0].Messages[0].Parts
	picture := parts[slices.IndexFunc(parts, func(p modeltest.VisionPart) bool { return p.Picture != nil })].Picture

	j := newJobOn(t, served,
		chat("base", `"model":"base","max_tokens":4`), chat("tuned", `"model":"tuned","max_tokens":4`),
		post("vectors", "/v1/embeddings", `"model":"embedder","input":["a"`+strings.Repeat(`,"b"`, 300)+`]`),
		post("scores", "/v1/rerank", `"model":"ranker","query":"a","documents":["b","c"]`),
		post("picture", "/v1/chat/completions", `"model":"eyes","max_tokens":9,"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,`+
			base64.StdEncoding.EncodeToString(picture)+`"}}]}]`))
	require.Zero(t, j.run().Failed, j.output())
	require.EqualValues(t, 5, j.run().Kept)
	verdict, findings := j.verify()
	require.Equal(t, Verdict{Verified: 5}, verdict, findings)

	j.writeRaw(j.out, replaceFirst(t, replaceFirst(t, j.output(), `"embedding":\[[^,]*`, `"embedding":[0.5`), `"relevance_score":0\.`, "${0}1"))
	served.Models[0].Adapters[0].Model, served.Models[3].Names = loaded[0], []string{"renamed"}
	j.Server = newJobOn(t, served).Server
	verdict, findings = j.verify()
	assert.Contains(t, verdict.FirstForeign, `"tuned"`)
	assert.Equal(t, Verdict{Verified: 1, Faults: 2, Foreign: 1, FirstForeign: verdict.FirstForeign, Unchecked: 1}, verdict)
	assert.Regexp(t, `"vectors" .*data\[0\].embedding\[0\] differs`, findings)
	assert.Regexp(t, `"scores" .*relevance_score differs`, findings)
	assert.Regexp(t, `"picture" .*not checked.*NAME=MODEL`, findings)
}
