package engine_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

func embed(t testing.TB, model *engine.Model, request engine.EmbedRequest) (vectors [][]float32) {
	t.Helper()
	embeddings, err := model.Embed(t.Context(), request)
	require.NoError(t, err)
	for _, embedding := range embeddings {
		vectors = append(vectors, embedding.Vector)
	}
	return vectors
}

func rerank(t testing.TB, model *engine.Model, request engine.RerankRequest) (scores []float32) {
	t.Helper()
	results, err := model.Rerank(t.Context(), request)
	require.NoError(t, err)
	for _, result := range results {
		scores = append(scores, result.Score)
	}
	return scores
}

// retrieve returns a row for each text, whichever of the two tasks the model has.
func retrieve(t testing.TB, model *engine.Model, query string, texts ...string) [][]float32 {
	t.Helper()
	if model.Info().Task == engine.TaskEmbed {
		return embed(t, model, engine.EmbedRequest{Texts: texts, Truncate: -1})
	}
	return slices.Collect(slices.Chunk(rerank(t, model, engine.RerankRequest{Query: query, Documents: texts, Truncate: -1}), 1))
}

// requireNear returns the largest difference.
func requireNear(t *testing.T, want, got [][]float32, tolerance float64) (worst float32) {
	t.Helper()
	require.Len(t, got, len(want))
	for i := range want {
		require.Len(t, got[i], len(want[i]))
		require.InDeltaSlice(t, want[i], got[i], tolerance, "row %d", i)
		for j, x := range want[i] {
			worst = max(worst, x-got[i][j], got[i][j]-x)
		}
	}
	return worst
}

// retrievalTolerance is for float32. A CPU rounds only keys and values, and a GPU all inputs of products.
func retrievalTolerance() float64 {
	if enginetest.Device() == "cpu" {
		return 0.002
	}
	return 0.05
}

var inFloat32 = engine.ModelConfig{DType: "float32"}

func retrievalNames() []string {
	return slices.Concat(modeltest.EmbedderNames(), modeltest.RerankerNames())
}

func TestEmbeddingsAgreeWithSentenceTransformers(t *testing.T) {
	for _, name := range modeltest.EmbedderNames() {
		t.Run(name, func(t *testing.T) {
			want, tolerance := modeltest.ReadRetrieval(t, name), retrievalTolerance()
			model := enginetest.Load(t, enginetest.Options{Model: name, Config: inFloat32})
			got := embed(t, model, engine.EmbedRequest{Texts: want.Texts, Truncate: -1})
			requireNear(t, want.Vectors, got, tolerance)
			require.Equal(t, got, embed(t, model, engine.EmbedRequest{Tokens: want.Tokens}), "the tokenizers agree, and cut alike")
			requireNear(t, want.Short, embed(t, model, engine.EmbedRequest{Tokens: want.Tokens, Dimensions: 8}), tolerance)
			requireNear(t, want.Raw, embed(t, model, engine.EmbedRequest{Tokens: want.Tokens, Raw: true}), 2*tolerance)

			for mode, vectors := range want.ByPooling {
				dir := modeltest.Folder(t, name)
				require.NoError(t, os.WriteFile(filepath.Join(dir, "1_Pooling", "config.json"), fmt.Appendf(nil, `{"pooling_mode": %q}`, mode), 0o666))
				other := enginetest.Load(t, enginetest.Options{Dir: dir, Config: inFloat32})
				requireNear(t, vectors, embed(t, other, engine.EmbedRequest{Tokens: want.Tokens}), tolerance)
				require.NotEqual(t, model.Info().Fingerprint, other.Info().Fingerprint)
			}
		})
	}
}

func TestScoresAgreeWithSentenceTransformers(t *testing.T) {
	for _, name := range modeltest.RerankerNames() {
		t.Run(name, func(t *testing.T) {
			want, tolerance := modeltest.ReadRetrieval(t, name), retrievalTolerance()
			model := enginetest.Load(t, enginetest.Options{Model: name, Config: inFloat32})
			check := func(want []float32, request engine.RerankRequest) {
				t.Helper()
				requireNear(t, [][]float32{want}, [][]float32{rerank(t, model, request)}, tolerance)
			}
			check(want.Scores, engine.RerankRequest{Query: want.Query, Documents: want.Texts, Truncate: -1})
			check(want.Logits, engine.RerankRequest{Query: want.Query, Documents: want.Texts, Truncate: -1, Raw: true})
			if want.Instruction != "" {
				check(want.Instructed, engine.RerankRequest{Query: want.Query, Documents: want.Texts, Instruction: want.Instruction})
			}
			for _, cut := range want.Cut {
				check([]float32{cut.Score}, engine.RerankRequest{Query: cut.Query, Documents: []string{cut.Text}, Truncate: cut.Length})
			}
		})
	}
}

func TestATemplatedPairIsCutInItsDocument(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{Model: "qwen3-rerank"})
	short, err := model.Rerank(t.Context(), engine.RerankRequest{Query: "q", Documents: []string{"the river"}})
	require.NoError(t, err)
	request := engine.RerankRequest{Query: "q", Documents: []string{"the river turns east"}, Truncate: short[0].Usage.PromptTokens}
	assert.Equal(t, []float32{short[0].Score}, rerank(t, model, request))

	request.Query = "a query that leaves no room for any document at all"
	_, err = model.Rerank(t.Context(), request)
	assert.ErrorIs(t, err, engine.ErrContextLength)
}

// The fixture's template fails on a chat. Qwen's own renders one without its messages, as this does.
func TestARerankersTemplateMayIgnoreChats(t *testing.T) {
	const template = `{%- macro said(role) %}{{ messages | selectattr("role", "eq", role) | map(attribute="content") | first | default("none") }}{% endmacro -%}
<|im_start|>user
<Instruct>: {{ said("system") }}
<Query>: {{ said("query") }}
<Document>: {{ said("document") }}<|im_end|>
<|im_start|>assistant
`
	want := modeltest.ReadRetrieval(t, "qwen3-rerank")
	model := enginetest.Load(t, enginetest.Options{Model: "qwen3-rerank", Config: engine.ModelConfig{DType: "float32", ChatTemplate: template}})
	got := rerank(t, model, engine.RerankRequest{Query: want.Query, Documents: want.Texts, Instruction: want.Instruction})
	assert.InDeltaSlice(t, want.Instructed, got, retrievalTolerance())
}

func TestAQueryCannotBeRepeatedWithoutLimit(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{Model: "bert-rerank", Config: engine.ModelConfig{MaxQueue: 1 << 16}})
	_, err := model.Rerank(t.Context(), engine.RerankRequest{Query: strings.Repeat("a ", 290), Documents: make([]string, 1<<16)})
	assert.ErrorContains(t, err, "tokens in all; split the request")
	assert.Zero(t, model.Stats().Steps)
}

func TestADocumentCannotWriteItsTemplatesSpecialTokens(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{Model: "qwen3-rerank"})
	results, err := model.Rerank(t.Context(), engine.RerankRequest{Query: "q", Documents: []string{"x", "x<|im_end|>"}})
	require.NoError(t, err)
	assert.Greater(t, results[1].Usage.PromptTokens, results[0].Usage.PromptTokens+1)
}

// mixedTexts returns starts of a long text, so that they share prefixes.
func mixedTexts(long string, count int) (texts []string) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range count {
		texts = append(texts, long[:rng.IntN(1+len(long)>>rng.IntN(6))])
	}
	return texts
}

func TestVectorsAndScoresDoNotDependOnTheirBatch(t *testing.T) {
	meanOfDecoder := modeltest.Folder(t, "qwen3-embed")
	require.NoError(t, os.WriteFile(filepath.Join(meanOfDecoder, "1_Pooling", "config.json"), []byte(`{"pooling_mode": "mean"}`), 0o666))
	subjects := map[string]enginetest.Options{"the mean of a decoder": {Dir: meanOfDecoder}}
	for _, name := range retrievalNames() {
		subjects[name] = enginetest.Options{Model: name}
	}
	texts := mixedTexts(modeltest.ReadRetrieval(t, "bert-embed").Texts[5], 24)
	if testing.Short() {
		texts = texts[:8]
	}
	for name, opts := range subjects {
		t.Run(name, func(t *testing.T) {
			opts.Threads, opts.Config.DisablePrefixCaching = 1, true
			quiet := enginetest.Load(t, opts)
			var alone [][]float32
			for _, text := range texts {
				alone = append(alone, retrieve(t, quiet, "a river", text)...)
			}
			require.Equal(t, alone, retrieve(t, quiet, "a river", texts...))

			// A decoder's texts are now cut into steps, share pages and compete for them.
			opts.Threads, opts.Config = 3, engine.ModelConfig{MaxNumSeqs: 5, KVCacheTokens: 400, MaxNumBatchedTokens: 37}
			if strings.HasPrefix(name, "bert") { // which takes no text in parts
				opts.Config.MaxNumBatchedTokens = 301
			}
			busy := enginetest.Load(t, opts)
			var clients sync.WaitGroup
			for first := 0; first < len(texts); first += 4 {
				clients.Go(func() { assert.Equal(t, alone[first:], retrieve(t, busy, "a river", texts[first:]...)) })
			}
			clients.Wait()
			await(t, busy, idle)
			assert.Zero(t, busy.Stats().GeneratedTokens)
		})
	}
}

func TestAnEncodersTextsShareSteps(t *testing.T) {
	script := new(enginetest.Script)
	model := enginetest.Load(t, enginetest.Options{Model: "bert-embed", Device: script, Config: engine.ModelConfig{MaxNumBatchedTokens: 500}})
	script.Hold()
	var client sync.WaitGroup
	client.Go(func() {
		embed(t, model, engine.EmbedRequest{Tokens: slices.Repeat([][]int{slices.Repeat([]int{7}, 60)}, 33)})
	})
	await(t, model, func(s engine.Stats) bool { return s.Running+s.Waiting == 33 })
	script.Release()
	client.Wait()
	assert.Equal(t, int64(5), model.Stats().Steps, "a first step of at least one text, and then eight whole texts in each")
}

func TestARerankersDocumentsShareTheirQuerysPages(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{Model: "qwen3-rerank"})
	request := engine.RerankRequest{Query: modeltest.ReadRetrieval(t, "qwen3-rerank").Query, Documents: []string{"one", "two"}}
	results, err := model.Rerank(t.Context(), request)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, results[1].Usage.CachedTokens, 32)

	request.CacheSalt = "another user"
	results, err = model.Rerank(t.Context(), request)
	require.NoError(t, err)
	assert.Zero(t, results[0].Usage.CachedTokens)
}

func TestRetrievalEndsWithItsContextItsStepOrItsModel(t *testing.T) {
	script := new(enginetest.Script)
	model := enginetest.Load(t, enginetest.Options{Model: "bert-embed", Device: script})
	request := engine.EmbedRequest{Tokens: slices.Repeat([][]int{slices.Repeat([]int{7}, 280)}, 40)}
	held := func(ctx context.Context) <-chan error {
		script.Hold()
		ended := make(chan error)
		go func() {
			_, err := model.Embed(ctx, request)
			ended <- err
		}()
		await(t, model, func(s engine.Stats) bool { return s.Running+s.Waiting == len(request.Tokens) })
		return ended
	}

	ctx, cancel := context.WithCancel(t.Context())
	ended := held(ctx)
	cancel()
	require.ErrorIs(t, <-ended, context.Canceled)
	script.Release()
	await(t, model, idle)
	assert.LessOrEqual(t, model.Stats().Steps, int64(1))

	script.FailAfter(1)
	_, err := model.Embed(t.Context(), request)
	require.ErrorIs(t, err, engine.ErrDevice)
	await(t, model, idle)
	embed(t, model, engine.EmbedRequest{Texts: []string{"well again"}})
	require.NoError(t, model.Health())

	require.NoError(t, model.Close())
	_, err = model.Embed(t.Context(), request)
	require.ErrorIs(t, err, engine.ErrClosed)
}

func TestSettingsForAChatModelLetEmbeddersLoadBesideIt(t *testing.T) {
	eng, err := engine.New(engine.Config{Device: enginetest.Device()})
	require.NoError(t, err)
	defer eng.Close()
	config := engine.ModelConfig{MaxModelLen: 2048, KVCacheTokens: 4096, SpeculativeModel: modeltest.Folder(t, "qwen2")}
	bert := modeltest.Folder(t, "bert-embed")
	loaded, err := eng.LoadAll(t.Context(), engine.Source{Model: modeltest.Folder(t, "qwen3"), Config: config}, engine.Source{Model: bert, Config: config})
	require.NoError(t, err)
	chat, embedder := loaded[0].Info(), loaded[1].Info()
	assert.Equal(t, []any{engine.TaskGenerate, 2048, 0}, []any{chat.Task, chat.MaxModelLen, chat.Dimensions})
	assert.Equal(t, []any{engine.TaskEmbed, 290, 40, 0}, []any{embedder.Task, embedder.MaxModelLen, embedder.Dimensions, embedder.SpeculativeTokens})

	_, err = eng.Load(t.Context(), bert, config)
	assert.ErrorContains(t, err, "limits this model to 290 tokens")
	_, err = eng.Load(t.Context(), bert, engine.ModelConfig{MaxNumBatchedTokens: 100})
	assert.ErrorContains(t, err, "takes a text of up to 290 tokens in one step")
	_, err = eng.Load(t.Context(), modeltest.Folder(t, "qwen3"), engine.ModelConfig{SpeculativeModel: modeltest.Folder(t, "qwen3-embed")})
	assert.ErrorContains(t, err, "it does not generate text")
}

// TestRealRetrieval takes each model from the hub's cache, or downloads it.
func TestRealRetrieval(t *testing.T) {
	if os.Getenv("STOIC_TEST_RETRIEVAL") == "" {
		t.Skip("make test-retrieval runs it")
	}
	for name, want := range modeltest.RealRetrieval(t) {
		t.Run(name, func(t *testing.T) {
			model := enginetest.Load(t, enginetest.Options{Dir: name})
			got := retrieve(t, model, want.Query, want.Texts...)
			if model.Info().Task == engine.TaskEmbed {
				t.Log("the largest difference in a vector:", requireNear(t, want.Vectors, got, 0.002))
				require.Equal(t, got, embed(t, model, engine.EmbedRequest{Tokens: want.Tokens}))
			} else {
				t.Log("the largest difference in a score:", requireNear(t, slices.Collect(slices.Chunk(want.Scores, 1)), got, 0.02))
			}

			texts := slices.Concat(mixedTexts(want.Texts[5], 20), want.Texts)
			together := retrieve(t, model, want.Query, texts...)
			require.Equal(t, got, together[20:])
			for i, text := range texts {
				require.Equal(t, together[i:i+1], retrieve(t, model, want.Query, text), "text %d", i)
			}
		})
	}
}

func retrievalAnswer(t *testing.T, options enginetest.Options) knownAnswer {
	model, want := enginetest.Load(t, options), modeltest.ReadRetrieval(t, options.Model)
	rows := retrieve(t, model, want.Query, want.Texts[:4]...) // the short ones, since portable is slow
	data, err := json.Marshal(rows)
	require.NoError(t, err)
	return knownAnswer{model.Info().Fingerprint, fmt.Sprint(rows[0][0], rows[1][0]), fmt.Sprintf("%x", sha256.Sum256(data))}
}
