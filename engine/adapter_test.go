package engine_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

func adapt(t testing.TB, model *engine.Model, name string) *engine.Model {
	adapter, err := model.LoadAdapter(t.Context(), name, modeltest.ReadAdapter(t, name).Dir)
	require.NoError(t, err)
	return adapter
}

func withAdapters(t testing.TB, options enginetest.Options) []*engine.Model {
	options.Config.MaxLoRAs = 2
	model := enginetest.Load(t, options)
	return []*engine.Model{model, adapt(t, model, "qwen3-all"), adapt(t, model, "qwen3-qv")}
}

func TestAdaptersInOneBatchAnswerAsTheyDoAlone(t *testing.T) {
	const requests = 9
	request := func(i int) engine.Request {
		r := sameStart(i / 3)
		r.MaxTokens = 40 // enough to outgrow the busy model's cache
		return r
	}
	for _, quantization := range []string{"", "q4_0"} {
		quiet := withAdapters(t, enginetest.Options{Threads: 1, Config: engine.ModelConfig{Quantization: quantization, DisablePrefixCaching: true}})
		plain := enginetest.Load(t, enginetest.Options{Config: engine.ModelConfig{Quantization: quantization}})
		require.Equal(t, plain.Info().Fingerprint, quiet[0].Info().Fingerprint)
		require.Equal(t, generate(t, plain, sameStart(0)), generate(t, quiet[0], sameStart(0)))
		// Each prompt goes to all three, so only the adapter keeps their pages apart.
		var alone []answer
		for i := range requests {
			alone = append(alone, generate(t, quiet[i%3], request(i)))
		}
		for i, model := range quiet {
			require.NotEqual(t, quiet[(i+1)%3].Info().Fingerprint, model.Info().Fingerprint)
			require.NotEqual(t, alone[(i+1)%3], alone[i])
		}

		for _, shards := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s on %d", quantization, shards), func(t *testing.T) {
				script := new(enginetest.Script)
				busy := withAdapters(t, enginetest.Options{Shards: shards, Device: script, Config: engine.ModelConfig{
					Quantization: quantization, KVCacheTokens: 240, MaxNumBatchedTokens: 37, Speculative: "ngram",
				}})
				script.Hold()
				var streams []*engine.Stream
				for i := range requests {
					streams = append(streams, start(t, busy[i%3], request(i)))
				}
				script.Release()
				for i, stream := range streams {
					require.Equal(t, alone[i], finish(t, stream), "request %d", i)
					require.Equal(t, quiet[i%3].Info().Fingerprint, stream.Fingerprint())
				}
				require.Positive(t, busy[0].Stats().Preemptions)
				require.Positive(t, busy[0].Stats().CachedTokens)
			})
		}
	}
}

func TestAdaptersAgreeWithPEFT(t *testing.T) {
	for _, name := range []string{"qwen3-all", "qwen3-qv"} { // package models has the other architectures
		want := modeltest.ReadAdapter(t, name)
		model := enginetest.Load(t, enginetest.Options{Model: want.Base, Config: engine.ModelConfig{MaxLoRAs: 1}})
		request := engine.Request{PromptOnly: true, Echo: true, Logprobs: true}
		for _, id := range want.Tokens {
			request.Tokens = append(request.Tokens, int(id))
		}
		events, got := generate(t, adapt(t, model, name), request)[0], make([]float64, len(want.Logprobs))
		for i := range got {
			got[i] = events[i+1].Token.Logprob
		}
		require.LessOrEqual(t, modeltest.LogprobError(t, want.Base, want.Logprobs, got), enginetest.Tolerance(), name)
	}
}

func TestAClosedAdapterFinishesItsRequests(t *testing.T) {
	models, long := withAdapters(t, enginetest.Options{}), sameStart(0)
	long.MaxTokens = longReply()
	want := generate(t, models[1], long)
	running := start(t, models[1], long)
	require.NoError(t, models[1].Close())

	_, err := models[1].Generate(t.Context(), long)
	require.ErrorIs(t, err, engine.ErrClosed)
	require.ErrorIs(t, models[1].UpdateWeights(t.Context(), modeltest.ReadAdapter(t, "qwen3-qv").Dir), engine.ErrClosed)
	require.Equal(t, want, finish(t, running))
	require.NoError(t, models[2].Health())
	require.Equal(t, want, generate(t, adapt(t, models[0], "qwen3-all"), long))
}

func TestAnAdapterIsReplacedInPlaceAndFollowsNewWeights(t *testing.T) {
	models := withAdapters(t, enginetest.Options{})
	generate(t, models[1], sameStart(0)) // leaves pages under its name
	require.NoError(t, models[1].UpdateWeights(t.Context(), modeltest.ReadAdapter(t, "qwen3-qv").Dir))
	require.Equal(t, models[2].Info(), models[1].Info())
	require.Equal(t, generate(t, models[2], sameStart(0)), generate(t, models[1], sameStart(0)))

	dir := modeltest.Retrained(t, "qwen3", modeltest.Negate(2))
	fresh := withAdapters(t, enginetest.Options{Dir: dir})[2]
	require.NoError(t, models[0].UpdateWeights(t.Context(), dir))
	require.Equal(t, fresh.Info().Fingerprint, models[2].Info().Fingerprint)
	require.Equal(t, generate(t, fresh, sameStart(0)), generate(t, models[2], sameStart(0)))
}

func TestAdaptersThatCannotBeLoadedAreRefused(t *testing.T) {
	dir := modeltest.ReadAdapter(t, "qwen3-all").Dir
	for message, model := range map[string]*engine.Model{
		"--enable-lora":       enginetest.Load(t, enginetest.Options{}),
		"cannot take another": withAdapters(t, enginetest.Options{})[1],
		"generates text":      enginetest.Load(t, enginetest.Options{Model: modeltest.EmbedderNames()[0], Config: engine.ModelConfig{MaxLoRAs: 1}}),
		"_proj":               enginetest.Load(t, enginetest.Options{Model: "qwen2-moe", Config: engine.ModelConfig{MaxLoRAs: 1}}),
	} {
		_, err := model.LoadAdapter(t.Context(), "a", dir)
		require.ErrorContains(t, err, message)
	}
}
