package engine_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

// Every architecture and weight format has a known answer. They take the sizes in turn.
func TestShardsGiveTheKnownAnswers(t *testing.T) {
	if enginetest.Device() != "cpu" {
		t.Skip("the answers are the CPU's")
	}
	cases := answerCases(t)
	for i, name := range slices.Sorted(maps.Keys(cases)) {
		options := cases[name].Options
		options.Shards = []int{2, 4, 8, 3}[i%4]
		requireKnown(t, name, answerOf(t, enginetest.Load(t, options), cases[name].requests))
	}
	for i, name := range retrievalNames() {
		requireKnown(t, name, retrievalAnswer(t, enginetest.Options{Model: name, Shards: 2 + i}))
	}
}

func TestShardsAnswerAsOneDeviceUnderLoadAndPreemption(t *testing.T) {
	for name, options := range map[string]enginetest.Options{
		"experts":   {Model: "qwen2-moe"},
		"hybrid":    {Model: "qwen3.5"},
		"pictures":  {Model: "qwen3-vl", Config: engine.ModelConfig{MaxPixels: 64 * 64}},
		"Q4_K":      {Dir: modeltest.ReadGGUF(t, "llama3-Q4_K_M").Path},
		"odd heads": {Dir: withOddHeads(t), Config: engine.ModelConfig{DummyWeights: true}},
		"drafts":    {Config: engine.ModelConfig{SpeculativeModel: modeltest.Folder(t, "qwen3")}},
	} {
		t.Run(name, func(t *testing.T) {
			// Any two of these outgrow the cache.
			var requests []engine.Request
			rng := rand.New(rand.NewPCG(7, 8))
			for i := range 4 {
				r := engine.Request{Tokens: randomTokens(rng, 44+i)}
				if name == "pictures" && i > 1 {
					r = about(asPNG(t, drawing(i, 64, 64)))
				}
				r.MaxTokens, r.IgnoreEOS, r.Logprobs, r.TopLogprobs, r.Seed, r.Temperature = 24, true, true, 2, new(int64(i)), new(0.9)
				requests = append(requests, r)
			}
			lone := enginetest.Load(t, options)
			var alone []answer
			for _, request := range requests {
				alone = append(alone, generate(t, lone, request))
			}

			for _, shards := range []int{2, 4, 8} {
				t.Run(fmt.Sprint(shards), func(t *testing.T) {
					script := new(enginetest.Script)
					options.Shards, options.Device = shards, script
					options.Config.KVCacheTokens, options.Config.MaxNumBatchedTokens = 128, 37
					busy := enginetest.Load(t, options)
					require.Equal(t, lone.Info().Fingerprint, busy.Info().Fingerprint)

					script.Hold()
					var streams []*engine.Stream
					for _, request := range requests {
						streams = append(streams, start(t, busy, request))
					}
					script.Release()
					for i, stream := range streams {
						require.Equal(t, alone[i], finish(t, stream), "request %d", i)
					}
					require.Positive(t, busy.Stats().Preemptions)
				})
			}
		})
	}
}

// withOddHeads returns a folder whose config has nine heads in three groups, as SmolLM2-135M has.
func withOddHeads(t *testing.T) string {
	dir := modeltest.Folder(t, "qwen3")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3",
		"hidden_size": 72, "intermediate_size": 104, "num_hidden_layers": 2, "num_attention_heads": 9, "num_key_value_heads": 3,
		"head_dim": 16, "vocab_size": 601, "max_position_embeddings": 512, "torch_dtype": "bfloat16"}`), 0o600))
	return dir
}
