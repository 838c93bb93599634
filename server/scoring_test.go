package server

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// wirePromptLogprobs is vLLM's list[dict[int, Logprob] | None].
type wirePromptLogprobs []map[int]struct {
	Logprob float64
	Rank    int
	Decoded string `json:"decoded_token"`
}

type scoredReply struct {
	Scores  wirePromptLogprobs `json:"prompt_logprobs"`
	Prompt  []int              `json:"prompt_token_ids"`
	Choices []struct {
		Scores wirePromptLogprobs `json:"prompt_logprobs"`
		wireChoice
	}
	Usage wireUsage
}

func (f *fixture) scored(path string, more ...obj) scoredReply {
	f.t.Helper()
	return ok[scoredReply](f.t, f.post(path, with(with(helloTo(path), obj{"max_tokens": 1, "seed": 1}), more...)))
}

func TestPromptLogprobsHaveVLLMsShapeAndPlace(t *testing.T) {
	f := start(t, setup{})
	chat := f.scored(chatPath, obj{"prompt_logprobs": 3, "n": 2, "return_token_ids": true, "messages": user(strings.Repeat("hello 潮 ", 20))})
	require.Len(t, chat.Scores, len(chat.Prompt))
	assert.Nil(t, chat.Scores[0])
	assert.Nil(t, chat.Choices[0].Scores)
	assert.Empty(t, chat.Choices[0].Logprobs.Content)

	echo := f.complete(completionsPath, obj{"prompt": chat.Prompt, "echo": true, "logprobs": 3, "max_tokens": 0}).Choices[0].Logprobs
	outside := 0
	for i := 1; i < len(chat.Prompt); i++ {
		own, ranks := chat.Scores[i][chat.Prompt[i]], []int{}
		assert.Equal(t, []any{*echo.TokenLogprobs[i], echo.Tokens[i]}, []any{own.Logprob, own.Decoded})
		for _, entry := range chat.Scores[i] {
			assert.Equal(t, echo.TopLogprobs[i][entry.Decoded], entry.Logprob)
			ranks = append(ranks, entry.Rank)
		}
		want := []int{1, 2, 3}
		if own.Rank > 3 {
			want, outside = append(want, own.Rank), outside+1
		}
		assert.ElementsMatch(t, want, ranks)
	}
	require.Positive(t, outside)

	other := tokenPrompt(5, 1)
	batch := f.scored(completionsPath, obj{"prompt": [][]int{other, chat.Prompt}, "prompt_logprobs": 3, "n": 2})
	assert.Nil(t, batch.Scores)
	assert.Len(t, batch.Choices[0].Scores, len(other))
	assert.Equal(t, batch.Choices[0].Scores, batch.Choices[1].Scores)
	assert.Equal(t, chat.Scores, batch.Choices[2].Scores)
	assert.Equal(t, chat.Scores, batch.Choices[3].Scores)

	body := f.post(completionsPath, obj{"prompt": other, "prompt_logprobs": 0, "max_tokens": 0}).body
	assert.Regexp(t, `"prompt_logprobs":\[null,\{"`+strconv.Itoa(other[1])+`":\{"logprob":-[\d.]+,"rank":\d+,"decoded_token":"(\\.|[^"])*"\}\},\{`, body)
	assert.NotContains(t, f.stream(chatPath, obj{"prompt_logprobs": 0, "max_tokens": 1}), "prompt_logprobs")
}

func TestARolloutIsRescoredFromTheCache(t *testing.T) {
	f, prompt := start(t, setup{}), tokenPrompt(50, 0)
	sampling := obj{"temperature": 0.7, "top_k": 2, "frequency_penalty": 0.5, "logprobs_mode": "processed_logprobs", "logprobs": 3}
	rollout := f.both(completionsPath, sampling, obj{"prompt": prompt, "max_tokens": 12, "ignore_eos": true, "return_token_ids": true})[0]
	for _, top := range rollout.Logprobs.TopLogprobs {
		values := []float64{}
		for _, logprob := range top {
			values = append(values, logprob)
		}
		assert.InDelta(t, -9999, slices.Min(values), 0, "the third is filtered out")
	}

	again := obj{"prompt": slices.Concat(prompt, rollout.TokenIDs), "max_tokens": 0, "logprob_start_len": len(prompt) - 1}
	echo := f.both(completionsPath, sampling, again, obj{"echo": true})[0].Logprobs
	assert.Equal(t, slices.Concat(make([]*float64, len(prompt)), rollout.Logprobs.TokenLogprobs), echo.TokenLogprobs)
	assert.Equal(t, slices.Concat(make([]map[string]float64, len(prompt)), rollout.Logprobs.TopLogprobs), echo.TopLogprobs)

	got := f.scored(completionsPath, sampling, again, obj{"prompt_logprobs": 0})
	assert.Equal(t, 48, got.Usage.Details.Cached)
	assert.Equal(t, make(wirePromptLogprobs, len(prompt)), got.Choices[0].Scores[:len(prompt)])
	for i, id := range rollout.TokenIDs {
		assert.InDelta(t, *rollout.Logprobs.TokenLogprobs[i], got.Choices[0].Scores[len(prompt)+i][id].Logprob, 0)
	}
}

func TestAResponseTakesALogprobsMode(t *testing.T) {
	f := start(t, setup{})
	request := obj{"input": "hello", "max_output_tokens": 9, "seed": 1, "top_k": 1, "top_logprobs": 2}
	assert.NotContains(t, f.post(responsesPath, request).body, `"logprob":-9999`)
	assert.Contains(t, f.post(responsesPath, with(request, obj{"logprobs_mode": "processed_logprobs"})).body, `"logprob":-9999`)
}

func TestPromptsAreTruncatedFromEitherSide(t *testing.T) {
	f := start(t, setup{})
	whole := f.scored(chatPath, obj{"return_token_ids": true}).Prompt
	cut := obj{"return_token_ids": true, "truncate_prompt_tokens": 4}
	left := f.scored(chatPath, cut)
	assert.Equal(t, whole[len(whole)-4:], left.Prompt)
	assert.Equal(t, 4, left.Usage.Prompt)
	assert.Equal(t, whole, f.scored(chatPath, cut, obj{"truncate_prompt_tokens": -1}).Prompt)
	batch := f.scored(completionsPath, cut, obj{"prompt": [][]int{whole, whole[:2]}, "truncation_side": "right"})
	assert.Equal(t, [][]int{whole[:4], whole[:2]}, [][]int{batch.Choices[0].PromptTokenIDs, batch.Choices[1].PromptTokenIDs})
}

func TestBadScoringIsRefusedByName(t *testing.T) {
	f := start(t, setup{})
	eachRoute(t, `
		both prompt_logprobs        {"prompt_logprobs": -1}
		both prompt_logprobs        {"prompt_logprobs": 21}
		both prompt_logprobs        {"prompt_logprobs": "1"}
		both prompt_logprobs        {"prompt_logprobs": 1, "stream": true}
		both logprob_start_len      {"logprob_start_len": 0}
		both logprob_start_len      {"logprob_start_len": -2, "prompt_logprobs": 0}
		both logprob_start_len      {"logprob_start_len": 999, "prompt_logprobs": 0}
		text logprob_start_len      {"logprob_start_len": 1, "echo": true}
		both logprobs_mode          {"logprobs_mode": "processed"}
		both truncate_prompt_tokens {"truncate_prompt_tokens": 0}
		both truncate_prompt_tokens {"truncate_prompt_tokens": -2}
		both truncate_prompt_tokens {"truncate_prompt_tokens": 9223372036854775807}
		both truncation_side        {"truncation_side": "top"}`,
		func(path, param string, fields obj) {
			e := refused(t, f.post(path, with(hello[path], fields)), http.StatusBadRequest)
			assert.Equal(t, param, e.Param)
			assert.Contains(t, e.Message, param)
		})
	for _, path := range []string{responsesPath, messagesPath, "/tokenize"} {
		for param, value := range (obj{"prompt_logprobs": 0, "logprob_start_len": 0, "truncate_prompt_tokens": 5, "logprobs_mode": "raw_logits"}) {
			if path == responsesPath && param == "logprobs_mode" {
				continue
			}
			r := f.post(path, with(hello[chatPath], helloTo(path), obj{param: value}))
			assert.Equal(t, http.StatusBadRequest, r.status)
			assert.Contains(t, r.body, param+" is not supported")
		}
	}
}

func TestPromptLogprobsAreMadeAsTheyAreReadAndHaveALimit(t *testing.T) {
	f := start(t, setup{})
	request := obj{"prompt": tokenPrompt(300, 0), "prompt_logprobs": 20, "max_tokens": 1, "n": 120}
	s := f.dial().send(rawPost(t, completionsPath, request))
	assert.Contains(t, s.head(), "Transfer-Encoding: chunked")
	assert.Less(t, f.transport.Budget.Stats().Held, int64(1<<20), "of a reply of about 50 MB")
	assert.Greater(t, f.transport.Budget.Stats().Held, int64(300*20*8), "the scores are charged until they have gone")
	s.Close()
	f.awaitLog("status=499")
	f.awaitFreeBudget()
	assert.Equal(t, "prompt_logprobs", refused(t, f.post(completionsPath, with(request, obj{"prompt": tokenPrompt(2000, 0)})), 400).Param)
}
