package engine_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

func TestABadRequestIsRefusedByTheNameOfItsParameter(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{})
	for param, requests := range map[string][]engine.Request{
		"prompt":                 {{Tokens: []int{}}, {Tokens: []int{-1}}, {Tokens: []int{1 << 32}}, {Tokens: prompt, Prompt: "both"}},
		"messages":               {{Messages: []engine.Message{}}},
		"messages[0].role":       {{Messages: []engine.Message{{Role: "narrator"}}}},
		"messages[0].content[0]": {{Messages: []engine.Message{{Role: "user", Parts: []engine.Part{nil}}}}, {Messages: []engine.Message{{Role: "user", Parts: []engine.Part{engine.Image("")}}}}},
		"n":                      {{N: -1}, {N: 129}},
		"max_tokens":             {{MaxTokens: -1}},
		"min_tokens":             {{MinTokens: -1}, {MinTokens: 5, MaxTokens: 4}},
		"temperature":            {{Temperature: new(-0.1)}, {Temperature: new(math.NaN())}, {Temperature: new(math.Inf(1))}},
		"top_k":                  {{TopK: new(-2)}},
		"top_p":                  {{TopP: new(1.01)}},
		"min_p":                  {{MinP: new(-1.0)}},
		"repetition_penalty":     {{RepetitionPenalty: new(0.0)}},
		"presence_penalty":       {{PresencePenalty: new(2.1)}},
		"frequency_penalty":      {{FrequencyPenalty: new(-2.1)}},
		"logit_bias":             {{LogitBias: map[int]float64{1: 101}}, {LogitBias: map[int]float64{99999: 1}}},
		"top_logprobs":           {{Logprobs: true, TopLogprobs: 21}, {TopLogprobs: 1}},
		"stop":                   {{Stop: []string{""}}, {Stop: []string{"\xff"}}, {Stop: make([]string, 300)}},
		"stop_token_ids":         {{StopTokens: []int{99999}}},
	} {
		for _, request := range requests {
			if request.Tokens == nil && request.Messages == nil {
				request.Tokens = prompt
			}
			_, err := model.Generate(t.Context(), request)
			var refusal *engine.RequestError
			require.ErrorAs(t, err, &refusal, "%+v", request)
			require.Equal(t, param, refusal.Param)
			require.ErrorContains(t, err, param)
			require.ErrorIs(t, err, engine.ErrInvalidRequest)
			require.NotErrorIs(t, err, engine.ErrContextLength)
		}
	}
	require.Zero(t, model.Stats().Steps)
}

func TestTheReplyIsCutToTheContextAndThePromptNever(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{Config: engine.ModelConfig{MaxModelLen: 32, KVCacheTokens: 32}})
	for _, maxTokens := range []int{0, 32000} {
		a := generate(t, model, engine.Request{Tokens: prompt, MaxTokens: maxTokens, IgnoreEOS: true})
		require.Len(t, a[0], 32-len(prompt))
		require.Equal(t, engine.FinishLength, a.finish(0))
	}
	require.Len(t, generate(t, model, engine.Request{Tokens: make([]int, 32), PromptOnly: true})[0], 1)

	for _, request := range []engine.Request{
		{Tokens: make([]int, 32)}, {Tokens: make([]int, 33), PromptOnly: true}, {Tokens: make([]int, 30), MinTokens: 3},
	} {
		_, err := model.Generate(t.Context(), request)
		require.ErrorIs(t, err, engine.ErrContextLength)
		require.ErrorContains(t, err, "this model's maximum context length is 32 tokens")
	}
}

func newEngine(t testing.TB, config engine.Config) *engine.Engine {
	eng, err := engine.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, eng.Close()) })
	return eng
}

func TestAContextLargerThanTheCacheIsLoweredUnlessItWasAskedFor(t *testing.T) {
	var log bytes.Buffer
	eng, dir := newEngine(t, engine.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}), modeltest.Folder(t, "qwen3")
	model, err := eng.Load(t.Context(), dir, engine.ModelConfig{KVCacheTokens: 250})
	require.NoError(t, err)
	require.Equal(t, 256, model.Info().MaxModelLen)
	require.Contains(t, log.String(), "lowered the context length")

	_, err = eng.Load(t.Context(), dir, engine.ModelConfig{KVCacheTokens: 250, MaxModelLen: 257})
	require.ErrorContains(t, err, "max-model-len is 257, but the cache holds only 256 tokens")
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	for want, config := range map[string]engine.Config{
		"threads": {Threads: -1}, `"tpu"`: {Device: "tpu"}, "gpu-memory-utilization": {GPUMemoryUtilization: 90},
	} {
		_, err := engine.New(config)
		require.ErrorContains(t, err, want)
	}
	eng, dir := newEngine(t, engine.Config{Device: "cpu"}), modeltest.Folder(t, "qwen3")
	for want, config := range map[string]engine.ModelConfig{
		"max-num-seqs": {MaxNumSeqs: -1}, "its config limits": {MaxModelLen: 1 << 29}, "int3": {DType: "int3"},
		"memory for only": {KVCacheTokens: 1 << 30}, "of memory is free": {MaxNumBatchedTokens: 1 << 30},
		"template": {ChatTemplate: "{% if"},
	} {
		_, err := eng.Load(t.Context(), dir, config)
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, eng.Close())
	_, err := eng.Load(t.Context(), dir, engine.ModelConfig{})
	require.ErrorIs(t, err, engine.ErrClosed)
}

// withNaN loads a model in which a tensor's first weight is NaN.
func withNaN(t *testing.T, name, tensor string) *engine.Model {
	dir := modeltest.Folder(t, name)
	path := filepath.Join(dir, "model.safetensors")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	headerEnd := 8 + int(binary.LittleEndian.Uint64(data))
	var header map[string]struct {
		Offsets [2]int `json:"data_offsets"`
	}
	require.NoError(t, json.Unmarshal(data[8:headerEnd], &header))
	require.Contains(t, header, tensor)
	copy(data[headerEnd+header[tensor].Offsets[0]:], "\xff\x7f\xff\x7f") // in 16 bits or 32
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return enginetest.Load(t, enginetest.Options{Dir: dir})
}

func TestWeightsThatGiveNaNFailTheRequestAndHealthAndChangeTheFingerprint(t *testing.T) {
	sound, damaged := enginetest.Load(t, enginetest.Options{}), withNaN(t, "qwen3", "model.layers.0.mlp.down_proj.weight")
	require.NotEqual(t, sound.Info().Fingerprint, damaged.Info().Fingerprint)
	_, err := read(start(t, damaged, engine.Request{Tokens: prompt, N: 2, Echo: true, Logprobs: true}))
	require.ErrorIs(t, err, engine.ErrDevice)
	require.ErrorContains(t, err, "not finite")
	require.True(t, idle(damaged.Stats()))
	require.ErrorContains(t, damaged.Health(), "not finite")
}

func TestAPromptThatGivesNaNLeavesAWorkingModelHealthy(t *testing.T) {
	model := withNaN(t, "mistral", "model.embed_tokens.weight") // untied, so only token 0 is spoilt
	fail := func() {
		_, err := read(start(t, model, engine.Request{Tokens: []int{5, 0}}))
		require.ErrorContains(t, err, "not finite")
	}
	fail()
	generate(t, model, engine.Request{Tokens: []int{5, 6}, MaxTokens: 1})
	require.NoError(t, model.Health())
	fail()
	require.NoError(t, model.Health())
}

func TestDummyWeightsChatFromAConfigAlone(t *testing.T) {
	config, err := os.ReadFile(filepath.Join(modeltest.Folder(t, "qwen3"), "config.json"))
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	chat := func() answer {
		model := enginetest.Load(t, enginetest.Options{Dir: dir, Config: engine.ModelConfig{DummyWeights: true}})
		return generate(t, model, engine.Request{
			Messages: []engine.Message{engine.TextMessage("user", "Hi")}, MaxTokens: 20, IgnoreEOS: true, Seed: new(int64(1)),
		})
	}
	a := chat()
	require.NotEmpty(t, a.text(0))
	require.Equal(t, a, chat())
}
