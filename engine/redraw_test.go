package engine_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/bulk"
	"github.com/stoic-llm/stoic/engine/enginetest"
)

// saved returns the tokens that each choice generated.
func (a answer) saved() (tokens [][]int) {
	for _, events := range a {
		tokens = append(tokens, answer{slices.DeleteFunc(slices.Clone(events), func(e engine.Event) bool { return e.Echo })}.ids(0))
	}
	return tokens
}

func redraw(t *testing.T, model *engine.Model, request engine.Request, saved [][]int) *engine.Stream {
	stream, err := model.Generate(bulk.With(t.Context(), &bulk.Terms{Saved: saved}), request)
	require.NoError(t, err)
	return stream
}

// variedRequests has each thing that a token's draw depends on.
func variedRequests(t *testing.T, model *engine.Model) []engine.Request {
	schema, calls, early := underSchema(whyThenBuy, 1), atRandom(t, model), seeded([]int{5, 6}, 30)
	schema.N, schema.FrequencyPenalty = 2, new(0.5)
	calls.N, calls.ToolChoice, calls.SingleToolCall, calls.MaxTokens = 2, engine.ToolsRequired, true, 80
	early.IgnoreEOS, early.MinTokens, early.RepetitionPenalty, early.LogitBias = false, 7, new(1.1), map[int]float64{enginetest.EOS(t, model): 100}
	return append(mixedRequests()[:12], schema, calls, early)
}

func TestRedrawingGivesTheEventsOfGeneratingAndDecodesNothing(t *testing.T) {
	for _, name := range []string{"qwen3", "qwen3.5"} {
		t.Run(name, func(t *testing.T) {
			model := enginetest.Load(t, enginetest.Options{Model: name, Config: engine.ModelConfig{Speculative: "ngram", MaxNumBatchedTokens: 1024}})
			for i, request := range variedRequests(t, model) {
				want := generate(t, model, request)
				await(t, model, idle)
				before := model.Stats()
				require.Equal(t, want, finish(t, redraw(t, model, request, want.saved())), "request %d", i)
				await(t, model, idle)
				assert.LessOrEqual(t, model.Stats().Steps-before.Steps, int64(len(want)), "request %d", i)
				assert.Equal(t, before.GeneratedTokens, model.Stats().GeneratedTokens)
			}
		})
	}
}

func TestRedrawingSurvivesShortStepsAndPreemption(t *testing.T) {
	onCPU(t)
	for _, name := range []string{"qwen3", "qwen3.5"} {
		t.Run(name, func(t *testing.T) {
			quiet, script := uncached(t, name), new(enginetest.Script)
			tight := enginetest.Load(t, enginetest.Options{Model: name, Device: script, Config: engine.ModelConfig{KVCacheTokens: 880, MaxNumBatchedTokens: 19}})
			long := seeded(randomTokens(rand.New(rand.NewPCG(1, 1)), 20), 500)
			long.PresencePenalty = new(0.5)
			// The first outgrows the cache that it leaves to the second, which is then part-way through its saved reply.
			growing := seeded(randomTokens(rand.New(rand.NewPCG(2, 2)), 330), 60)
			requests := append([]engine.Request{long}, variedRequests(t, quiet)...)
			var alone []answer
			for _, request := range requests {
				alone = append(alone, generate(t, quiet, request))
			}

			script.Hold()
			first := start(t, tight, growing)
			await(t, tight, func(s engine.Stats) bool { return s.Running == 1 })
			var streams []*engine.Stream
			for i, request := range requests {
				streams = append(streams, redraw(t, tight, request, alone[i].saved()))
			}
			script.Release()
			for i, stream := range streams {
				require.Equal(t, alone[i], finish(t, stream), "request %d", i)
			}
			finish(t, first)
			require.Positive(t, tight.Stats().Preemptions)
		})
	}
}

func TestRedrawingEndsWithTheFirstTokenThatIsNotTheSavedOne(t *testing.T) {
	model, rng := enginetest.Load(t, enginetest.Options{Config: engine.ModelConfig{MaxNumBatchedTokens: 16}}), rand.New(rand.NewPCG(3, 4))
	for i, request := range variedRequests(t, model) {
		honest := generate(t, model, request).saved()
		last := len(honest) - 1
		place := rng.IntN(len(honest[last]))
		for name, forged := range map[string][]int{
			"changed":      slices.Replace(slices.Clone(honest[last]), place, place+1, honest[last][place]^1),
			"out of range": slices.Replace(slices.Clone(honest[last]), place, place+1, 1<<32+honest[last][place]),
			"negative":     slices.Replace(slices.Clone(honest[last]), place, place+1, -1),
			"cut short":    honest[last][:place],
		} {
			if len(forged) > 0 {
				got := finish(t, redraw(t, model, request, append(honest[:last:last], forged))).saved()
				require.Equal(t, append(honest[:last:last], honest[last][:place+1]), got, "request %d, %s", i, name)
			}
		}
		longer := append(honest[:last:last], append(slices.Clone(honest[last]), 7, 8))
		require.Equal(t, honest, finish(t, redraw(t, model, request, longer)).saved(), "request %d", i)
	}
}
