package engine_test

import (
	"cmp"
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

var logprobsModes = []string{"raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"}

// promptScores reads a stream to its end, and returns its prompt's tokens and their ranks.
func promptScores(t *testing.T, stream *engine.Stream) (tokens []engine.Token, ranks []int) {
	finish(t, stream)
	for i := range stream.Usage().PromptTokens {
		token, rank := stream.PromptLogprob(i)
		tokens, ranks = append(tokens, token), append(ranks, rank)
	}
	return tokens, ranks
}

// rescoring turns a request with token ids into one that scores a reply to it.
func rescoring(r engine.Request, reply []int) engine.Request {
	r.LogprobStart, r.PromptLogprobs = new(len(r.Tokens)-1), new(r.TopLogprobs)
	r.Tokens, r.PromptOnly, r.Echo, r.N = slices.Concat(r.Tokens, reply), true, false, 1
	return r
}

func TestPromptLogprobsAgreeWithTransformersAndWithAnEcho(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{})
	ids, want := modeltest.Reference(t, "qwen3")
	request := engine.Request{PromptOnly: true, PromptLogprobs: new(20), Echo: true, Logprobs: true, TopLogprobs: 2}
	for _, id := range ids[:100] {
		request.Tokens = append(request.Tokens, int(id))
	}
	echoed := generate(t, model, request)[0]
	tokens, ranks := promptScores(t, start(t, model, request))
	require.False(t, tokens[0].Scored)
	require.Zero(t, ranks[0])
	for i := 1; i < len(tokens); i++ {
		token := tokens[i]
		require.InDelta(t, want[i-1], token.Logprob, enginetest.Tolerance())
		require.Len(t, token.Top, 20)
		if place := slices.IndexFunc(token.Top, func(other engine.Token) bool { return other.ID == token.ID }); place >= 0 {
			require.Equal(t, place+1, ranks[i])
		} else {
			require.Greater(t, ranks[i], 20)
		}
		token.Top = token.Top[:2]
		require.Equal(t, token, *echoed[i].Token)
	}
}

func TestARankCountsAllTheLikelierTokens(t *testing.T) {
	onCPU(t)
	model := enginetest.Load(t, enginetest.Options{})
	var prompts []engine.Prompt
	for id := 0; ; id++ {
		if spelled, err := model.Spellings([]int{id}); err != nil || spelled[0] == "" {
			break
		}
		prompts = append(prompts, engine.Prompt{Tokens: []int{40, id}})
	}
	streams, err := model.GenerateBatch(t.Context(), engine.Request{PromptOnly: true, PromptLogprobs: new(0), LogprobsMode: "raw_logits"}, prompts)
	require.NoError(t, err)
	byRank := make([]engine.Token, len(prompts))
	for _, stream := range streams {
		tokens, ranks := promptScores(t, stream)
		require.False(t, byRank[ranks[1]-1].Scored, "no two have one rank")
		byRank[ranks[1]-1] = tokens[1]
	}
	require.Greater(t, len(byRank), 256)
	require.True(t, slices.IsSortedFunc(byRank, func(a, b engine.Token) int { return cmp.Or(cmp.Compare(b.Logprob, a.Logprob), a.ID-b.ID) }))
}

func TestScoringFromAPositionTakesCacheHitsAndChangesNoBit(t *testing.T) {
	onCPU(t)
	for _, name := range []string{"qwen3", "qwen3.5"} {
		t.Run(name, func(t *testing.T) {
			rng, quiet := rand.New(rand.NewPCG(1, 2)), uncached(t, name)
			model := enginetest.Load(t, enginetest.Options{Model: name, Config: engine.ModelConfig{MaxNumBatchedTokens: 37}})
			question := randomTokens(rng, 100)
			// Token 96 is the first of a page, and its score comes from the last row of the page before.
			for i, c := range []struct{ start, cached int }{{99, 0}, {99, 96}, {96, 96}, {95, 80}, {0, 0}, {199, 96}, {200, 96}, {-1, 96}} {
				request := engine.Request{
					Tokens: slices.Concat(question, randomTokens(rng, 100)), MaxTokens: 1, N: 3, PromptLogprobs: new(2), Echo: true, Logprobs: true,
				}
				want, wantRanks := promptScores(t, start(t, quiet, request))
				request.LogprobStart = &c.start
				stream := start(t, model, request)
				events := finish(t, stream)
				got, ranks := promptScores(t, stream)
				for at := range got {
					if at <= c.start || c.start < 0 {
						want[at], wantRanks[at] = engine.Token{ID: want[at].ID, Bytes: want[at].Bytes}, 0
					}
					for _, choice := range events {
						require.Equal(t, want[at].Scored, choice[at].Token.Scored)
						require.Equal(t, want[at].Logprob, choice[at].Token.Logprob)
					}
				}
				require.Equal(t, want, got)
				require.Equal(t, wantRanks, ranks)
				if name == "qwen3.5" && c.start == 95 { // it has no snapshot before 96
					c.cached = 0
				}
				assert.Equal(t, c.cached, stream.Usage().CachedTokens, "case %d", i)
			}
		})
	}
}

func TestAPromptWithAPictureIsScoredFromAnyPosition(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{Model: "qwen2-vl"})
	request := about(asPNG(t, drawing(1, 200, 200)))
	request.MaxTokens, request.PromptLogprobs = 1, new(1)
	want, _ := promptScores(t, start(t, model, request))
	from := len(want) - 40 // inside the picture
	require.Equal(t, want[from].ID, want[from+1].ID)
	request.LogprobStart = &from
	stream := start(t, model, request)
	got, _ := promptScores(t, stream)
	require.Equal(t, want[from+1:], got[from+1:])
	require.Equal(t, from/16*16, stream.Usage().CachedTokens)
}

// The reference applies transformers' processors, in its order, to the model's own logits.
func TestProcessedScoresFollowFromTheRawLogits(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{})
	const temperature, topK, topP, repetition, frequency = 0.7, 5, 0.8, 1.02, 0.03
	request := engine.Request{
		Tokens: prompt, MaxTokens: 60, IgnoreEOS: true, Seed: new(int64(1)), Logprobs: true, TopLogprobs: 20,
		Temperature: new(temperature), TopK: new(topK), TopP: new(topP), RepetitionPenalty: new(repetition), FrequencyPenalty: new(frequency),
	}
	in := map[string]answer{}
	for _, request.LogprobsMode = range logprobsModes {
		in[request.LogprobsMode] = generate(t, model, request)
		require.Equal(t, in["raw_logprobs"].ids(0), in[request.LogprobsMode].ids(0), "the mode changes no token")
	}
	counts, dropped := map[int]float64{}, 0
	for i, event := range in["raw_logits"][0] {
		logits, logprobs := slices.Clone(event.Token.Top), in["raw_logprobs"][0][i].Token.Top
		require.Positive(t, logits[0].Logprob)
		for j := range logits {
			require.InDelta(t, event.Token.Top[0].Logprob-logprobs[0].Logprob, logits[j].Logprob-logprobs[j].Logprob, 1e-5)
			token := &logits[j]
			if counts[token.ID] > 0 || slices.Contains(prompt, token.ID) {
				token.Logprob = min(token.Logprob/repetition, token.Logprob*repetition)
			}
			token.Logprob = (token.Logprob - frequency*counts[token.ID]) / temperature
		}
		slices.SortStableFunc(logits, func(a, b engine.Token) int { return cmp.Compare(b.Logprob, a.Logprob) })
		total := func(n int) (sum float64) {
			for _, token := range logits[:n] {
				sum += math.Exp(token.Logprob)
			}
			return sum
		}
		kept := 1
		for total(kept) < topP*total(topK) {
			kept++
		}
		for j, want := range logits[:topK+1] {
			logit, logprob := in["processed_logits"][0][i].Token.Top[j], in["processed_logprobs"][0][i].Token.Top[j]
			require.Equal(t, []int{want.ID, want.ID}, []int{logit.ID, logprob.ID})
			if j < kept {
				require.InDelta(t, want.Logprob, logit.Logprob, 1e-4)
				require.InDelta(t, want.Logprob-math.Log(total(kept)), logprob.Logprob, 1e-4)
			} else {
				require.Equal(t, []float64{math.Inf(-1), math.Inf(-1)}, []float64{logit.Logprob, logprob.Logprob})
			}
		}
		counts[event.Token.ID]++
		dropped += topK - kept
	}
	require.Positive(t, dropped)
}

// rollouts have every option that shapes the distribution.
func rollouts(letters []int) (requests []engine.Request) {
	for kind := range 7 {
		r := guessable(engine.Request{Tokens: slices.Concat(prompt, letters[:1], prompt, prompt)}, kind, letters)
		r.Echo = false
		requests = append(requests, r)
	}
	for _, r := range []engine.Request{
		{
			RepetitionPenalty: new(1.3), PresencePenalty: new(0.7), FrequencyPenalty: new(0.3), LogitBias: map[int]float64{70: 3.3},
			MinTokens: 70, StopTokens: []int{70, 71}, MaxTokens: 150, Temperature: new(1.4), TopLogprobs: 20,
		},
		{TopK: new(20), TopP: new(0.8), MinP: new(0.05), Temperature: new(0.6), IgnoreEOS: true},
		{AllowedTokens: letters, TopLogprobs: 5},
		{Regex: `[a-f]{5} \d+ (m|ft)`, PresencePenalty: new(1.0), TopLogprobs: 20},
		{Schema: json.RawMessage(`{"properties":{"day":{"format":"date","type":"string"}},"required":["day"],"additionalProperties":false}`)},
	} {
		r.Tokens, r.Logprobs, r.Seed, r.MaxTokens = prompt, true, new(int64(1)), cmp.Or(r.MaxTokens, 40)
		requests = append(requests, r)
	}
	for i := range requests {
		requests[i].LogprobsMode = []string{"processed_logprobs", "processed_logprobs", "processed_logits"}[i%3]
	}
	return requests
}

func TestRescoringARolloutGivesTheScoresThatItWasDrawnWith(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{})
	// The scorer cuts prompts into steps, and preempts.
	scorer := enginetest.Load(t, enginetest.Options{Config: engine.ModelConfig{MaxNumBatchedTokens: 37, KVCacheTokens: 256}})
	requests := rollouts(enginetest.Tokens(t, model, "a", "b", "c"))
	var answers []answer
	var streams []*engine.Stream
	for _, request := range requests {
		answers = append(answers, generate(t, model, request))
	}
	for i, request := range requests {
		streams = append(streams, start(t, scorer, rescoring(request, answers[i].ids(0))))
	}
	for i, stream := range streams {
		tokens, _ := promptScores(t, stream)
		for at, event := range answers[i][0] {
			require.False(t, math.IsInf(event.Token.Logprob, 0))
			require.Equal(t, *event.Token, tokens[len(requests[i].Tokens)+at], "request %d, token %d", i, at)
		}
	}
}

func TestSpeculationChangesNoProcessedScore(t *testing.T) {
	requireSameWithDrafts(t, "qwen3", engine.ModelConfig{Speculative: "ngram"}, 256, func(letters []int) []engine.Request {
		requests := rollouts(letters)
		again := rescoring(requests[3], slices.Repeat(letters, 9))
		again.PromptOnly, again.Echo = false, true
		return append(requests, again)
	})
}

func TestATokenThatCouldNotHaveBeenDrawnScoresMinusInfinity(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{})
	request := engine.Request{Tokens: prompt, OneOf: []string{"ab"}, LogprobsMode: "processed_logprobs"}
	tokens, _ := promptScores(t, start(t, model, rescoring(request, enginetest.Tokens(t, model, "a", "c", "c"))))
	reply := tokens[len(prompt):]
	assert.Equal(t, []bool{false, true, false}, []bool{math.IsInf(reply[0].Logprob, -1), math.IsInf(reply[1].Logprob, -1), math.IsInf(reply[2].Logprob, -1)})
}

func TestAModelsDefaultModeIsInItsFingerprintAndLeavesWholePromptsRaw(t *testing.T) {
	plain, seen := enginetest.Load(t, enginetest.Options{}), map[string]bool{}
	request := engine.Request{Tokens: prompt, MaxTokens: 3, Seed: new(int64(1)), Temperature: new(0.5), TopK: new(2), Logprobs: true, Echo: true}
	raw := generate(t, plain, request)
	for _, mode := range logprobsModes {
		model, named := enginetest.Load(t, enginetest.Options{Config: engine.ModelConfig{LogprobsMode: mode}}), request
		seen[model.Info().Fingerprint] = true
		assert.Equal(t, mode == "raw_logprobs", model.Info().Fingerprint == plain.Info().Fingerprint)
		named.LogprobsMode = mode
		got := generate(t, model, request)
		assert.Equal(t, generate(t, plain, named), got)
		if mode == "processed_logprobs" {
			assert.Equal(t, raw[0][:len(prompt)], got[0][:len(prompt)])
			assert.NotEqual(t, raw, got)
		}
		named.LogprobsMode = "raw_logprobs"
		assert.Equal(t, raw, generate(t, model, named))
	}
	assert.Len(t, seen, 4)
	_, err := newEngine(t, engine.Config{Device: "cpu"}).Load(t.Context(), modeltest.Folder(t, "qwen3"), engine.ModelConfig{LogprobsMode: "raw"})
	assert.ErrorContains(t, err, "logprobs-mode")
}
