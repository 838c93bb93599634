package server

import (
	"context"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/models/modeltest"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

const embeddingsPath, rerankPath = "/v1/embeddings", "/v1/rerank"

type wireEmbeddings[Vector any] struct {
	ID, Object, Model string
	Fingerprint       string `json:"system_fingerprint"`
	Usage             wireUsage
	Data              []struct {
		Object    string
		Index     int
		Embedding Vector
	}
}

type wireRanking struct {
	Usage   wireUsage
	Results []struct {
		Index    int
		Score    float32 `json:"relevance_score"`
		Document *struct{ Text string }
	}
}

func (f *fixture) vectors(body obj) (vectors [][]float32) {
	f.t.Helper()
	for i, item := range ok[wireEmbeddings[[]float32]](f.t, f.post(embeddingsPath, body)).Data {
		require.Equal(f.t, []any{"embedding", i}, []any{item.Object, item.Index})
		vectors = append(vectors, item.Embedding)
	}
	return vectors
}

func TestEmbeddingsHaveTheSameBitsInEveryFormOfInputAndOutput(t *testing.T) {
	f, want := start(t, setup{model: "bert-embed"}), modeltest.ReadRetrieval(t, "bert-embed")
	all := obj{"input": want.Texts, "truncate_prompt_tokens": -1}
	vectors := f.vectors(all)
	require.Len(t, vectors, len(want.Texts))
	for i, vector := range vectors {
		assert.InDeltaSlice(t, want.Vectors[i], vector, 0.02)
	}
	assert.Equal(t, vectors[:1], f.vectors(obj{"input": want.Texts[0], "encoding_format": "float", "user": "ignored"}))
	assert.Equal(t, vectors[:1], f.vectors(obj{"input": want.Tokens[0]}))
	assert.Equal(t, vectors, f.vectors(obj{"input": want.Tokens}))
	assert.Equal(t, vectors[:1], f.vectors(obj{"input": "[CLS]" + want.Texts[0] + "[SEP]", "add_special_tokens": false}))
	assert.Equal(t, f.vectors(obj{"input": want.Tokens[0][:5]}), f.vectors(obj{"input": want.Tokens[0], "truncate_prompt_tokens": 5}))
	ids, left := want.Tokens[0], obj{"truncate_prompt_tokens": 5, "truncation_side": "left"}
	assert.Equal(t, f.vectors(obj{"input": ids[len(ids)-5:]}), f.vectors(with(left, obj{"input": ids})))
	assert.Equal(t, f.vectors(obj{"input": slices.Concat(ids[:1], ids[len(ids)-4:])}), f.vectors(with(left, obj{"input": want.Texts[0]})), "[CLS] stays")
	assert.InDeltaSlice(t, want.Short[0], f.vectors(obj{"input": want.Texts[0], "dimensions": 8})[0], 0.02)
	assert.InDeltaSlice(t, want.Raw[0], f.vectors(obj{"input": want.Texts[0], "use_activation": false})[0], 0.05)
	// This reply is too long for one write.
	assert.Equal(t, slices.Repeat(vectors[:1], 300), f.vectors(obj{"input": slices.Repeat(want.Texts[:1], 300)}))

	packed := ok[wireEmbeddings[[]byte]](t, f.post(embeddingsPath, with(all, obj{"encoding_format": "base64"})))
	for i, vector := range vectors {
		data, err := binary.Append(nil, binary.LittleEndian, vector)
		require.NoError(t, err)
		assert.Equal(t, data, packed.Data[i].Embedding)
	}
	tokens := len(slices.Concat(want.Tokens...))
	assert.Equal(t, []any{"list", "tiny", f.model.Info().Fingerprint, tokens, tokens},
		[]any{packed.Object, packed.Model, packed.Fingerprint, packed.Usage.Prompt, packed.Usage.Total})
}

func TestRerankSortsDocumentsOnEachOfItsRoutes(t *testing.T) {
	f, want := start(t, setup{model: "qwen3-rerank"}), modeltest.ReadRetrieval(t, "qwen3-rerank")
	body := obj{"query": want.Query, "documents": append(slices.Clone(want.Texts), want.Texts[0])}
	scores := append(slices.Clone(want.Scores), want.Scores[0])
	ranking := ok[wireRanking](t, f.post(rerankPath, body))
	require.Len(t, ranking.Results, len(scores))
	assert.Positive(t, ranking.Usage.Total)
	for i, result := range ranking.Results {
		assert.InDelta(t, scores[result.Index], result.Score, 0.02)
		assert.Equal(t, want.Texts[result.Index%len(want.Texts)], result.Document.Text)
		if i > 0 {
			before := ranking.Results[i-1]
			assert.True(t, before.Score > result.Score || before.Score == result.Score && before.Index < result.Index, "ties keep their order")
		}
	}
	for _, path := range []string{"/rerank", "/v2/rerank"} {
		assert.Equal(t, ranking.Results[:2], ok[wireRanking](t, f.post(path, with(body, obj{"top_n": 2}))).Results)
	}

	one := obj{"query": want.Query, "documents": []obj{{"text": want.Texts[0]}}, "top_n": 9, "return_documents": false}
	results := ok[wireRanking](t, f.post(rerankPath, with(one, obj{"instruction": want.Instruction}))).Results
	require.Len(t, results, 1)
	assert.Nil(t, results[0].Document)
	assert.InDelta(t, want.Instructed[0], results[0].Score, 0.02)
	assert.InDelta(t, want.Logits[0], ok[wireRanking](t, f.post(rerankPath, with(one, obj{"use_activation": false}))).Results[0].Score, 0.05)
}

func TestRetrievalRefusalsNameTheirField(t *testing.T) {
	f := start(t, setup{neighbours: []string{"bert-embed", "bert-rerank"}, engine: engine.ModelConfig{MaxQueue: 3}})
	base := map[string]obj{
		embeddingsPath: {"model": "bert-embed", "input": "a"},
		rerankPath:     {"model": "bert-rerank", "query": "a", "documents": []string{"b"}},
		chatPath:       hello[chatPath],
		"/tokenize":    hello[chatPath],
	}
	long := strings.Repeat("a ", 400)
	for _, c := range []struct {
		path           string
		fields         obj
		param, message string
	}{
		{chatPath, obj{"model": "bert-embed"}, "model", "cannot generate text; it can embed texts, which a server offers at /v1/embeddings"},
		{"/tokenize", obj{"model": "bert-embed"}, "model", "it can embed texts"},
		{embeddingsPath, obj{"model": "tiny"}, "model", "cannot embed texts; it can generate text"},
		{embeddingsPath, obj{"model": "bert-rerank"}, "model", "it can rerank documents"},
		{rerankPath, obj{"model": "bert-embed"}, "model", "cannot rerank documents"},

		{embeddingsPath, obj{"input": nil}, "input", "is required"},
		{embeddingsPath, obj{"input": []any{}}, "input", "is empty"},
		{embeddingsPath, obj{"input": []any{[]int{}}}, "input[0]", "is empty"},
		{embeddingsPath, obj{"input": 3}, "input", "must be a string"},
		{embeddingsPath, obj{"input": []any{"a", nil}}, "input", "must be a string"},
		{embeddingsPath, obj{"input": []any{"a", []int{1}}}, "input", "only one of"},
		{embeddingsPath, obj{"input": []int{1, 1 << 32}}, "input[0]", "token id 4294967296"},
		{embeddingsPath, obj{"input": []string{"a", "b", "c", "d"}}, "input", "split the request"},
		{embeddingsPath, obj{"input": []string{"a", long}}, "input[1]", "402 tokens; this model's maximum context length is 290"},
		{embeddingsPath, obj{"input": strings.Repeat(long, 100)}, "input[0]", "comes to more than"},
		{embeddingsPath, obj{"dimensions": 0}, "dimensions", "at least 1"},
		{embeddingsPath, obj{"dimensions": 41}, "dimensions", "from 1 to 40"},
		{embeddingsPath, obj{"truncate_prompt_tokens": 291}, "truncate_prompt_tokens", "from 1 to 290"},
		{embeddingsPath, obj{"truncate_prompt_tokens": 2}, "truncate_prompt_tokens", "leaves no room"},
		{embeddingsPath, obj{"truncation_side": "top"}, "truncation_side", "left or right"},
		{rerankPath, obj{"truncation_side": "left"}, "truncation_side", "not supported"},
		{embeddingsPath, obj{"encoding_format": "bytes"}, "encoding_format", "float or base64"},
		{embeddingsPath, obj{"embed_dtype": "float16"}, "embed_dtype", "float32"},
		{embeddingsPath, obj{"cache_salt": strings.Repeat("s", 4097)}, "cache_salt", "at most 4096"},
		{rerankPath, obj{"cache_salt": strings.Repeat("s", 4097)}, "cache_salt", "at most 4096"},
		{embeddingsPath, obj{"instruction": "a"}, "instruction", "write it into"},
		{embeddingsPath, obj{"chat_template_kwargs": obj{"instruction": "a"}}, "chat_template_kwargs", "write it into"},

		{rerankPath, obj{"query": nil}, "query", "is required"},
		{rerankPath, obj{"query": long}, "query", "403 tokens"},
		{rerankPath, obj{"documents": []string{}}, "documents", "is empty"},
		{rerankPath, obj{"documents": []obj{{"title": "a"}}}, "documents[0].text", "is required"},
		{rerankPath, obj{"documents": []string{"a", long}}, "documents[1]", "set truncate_prompt_tokens to -1"},
		{rerankPath, obj{"top_n": -1}, "top_n", "at least 1"},
		{rerankPath, obj{"instruction": "a"}, "instruction", "takes no instruction"},
		{rerankPath, obj{"max_tokens_per_doc": 9}, "max_tokens_per_doc", "truncate_prompt_tokens"},
	} {
		e := refused(t, f.post(c.path, with(base[c.path], c.fields)), http.StatusBadRequest)
		assert.Equal(t, c.param, e.Param, e.Message)
		assert.Contains(t, e.Message, c.message)
		assert.Equal(t, strings.Contains(e.Message, "context length"), e.Code == "context_length_exceeded", e.Message)
	}
	for _, m := range f.server.models.Bases() {
		assert.Zero(t, m.Stats().Steps, "nothing of a refused request runs")
	}
}

func TestTheListOfModelsShowsThoseThatCannotChat(t *testing.T) {
	f := start(t, setup{neighbours: []string{"bert-embed", "bert-rerank"}})
	cards := ok[struct{ Data []struct{ Task string } }](t, f.get("/v1/models")).Data
	assert.Equal(t, []struct{ Task string }{{""}, {"embed"}, {"rerank"}}, cards)
}

// forBothRoutes runs a test on a fixture for each task. body has three texts, which take a step each.
func forBothRoutes(t *testing.T, s setup, test func(t *testing.T, f *fixture, path string, body obj)) {
	texts := slices.Repeat([]string{strings.Repeat("a ", 280)}, 3)
	for path, model := range map[string]string{embeddingsPath: "bert-embed", rerankPath: "bert-rerank"} {
		t.Run(model, func(t *testing.T) {
			s.model, s.engine.MaxNumBatchedTokens = model, 300
			test(t, start(t, s), path, obj{"input": texts, "query": "secret", "documents": texts})
		})
	}
}

// holdOne sends a request whose first step then waits.
func (f *fixture) holdOne(path string, body obj) *socket {
	f.script.Hold()
	s := f.dial().send(rawPost(f.t, path, body))
	f.await("its texts are in the engine", func() bool {
		stats := f.model.Stats()
		return stats.Running > 0 && stats.Running+stats.Waiting == 3
	})
	return s
}

func TestRetrievalNeedsAKeyAndIsCountedAndLogged(t *testing.T) {
	forBothRoutes(t, setup{server: Config{APIKeys: []string{"key"}}}, func(t *testing.T, f *fixture, path string, body obj) {
		refused(t, f.post(path, body), http.StatusUnauthorized)
		tokens := ok[wireRanking](t, f.post(path, body, "Authorization", "Bearer key")).Usage.Prompt
		f.awaitLog("prompt_tokens=" + string(marshal(t, tokens)))
		assert.NotContains(t, f.log.String(), "secret")
		metrics := f.get("/metrics").body
		assert.Contains(t, metrics, `vllm:request_success_total{finished_reason="stop",model_name="tiny"} 3`)
		assert.Contains(t, metrics, `vllm:prompt_tokens_total{model_name="tiny"} `+string(marshal(t, tokens)))
		assert.Contains(t, metrics, `vllm:generation_tokens_total{model_name="tiny"} 0`)
	})
}

func TestRetrievalStopsWhenItsClientLeaves(t *testing.T) {
	forBothRoutes(t, setup{}, func(t *testing.T, f *fixture, path string, body obj) {
		require.NoError(t, f.holdOne(path, body).Close())
		f.awaitLog("status=499")
		f.script.Release()
		f.awaitIdle()
		assert.Equal(t, int64(1), f.model.Stats().Steps)
	})
}

func TestRetrievalIsRefusedWhileTheQueueIsFull(t *testing.T) {
	forBothRoutes(t, setup{engine: engine.ModelConfig{MaxQueue: 3}}, func(t *testing.T, f *fixture, path string, body obj) {
		first := f.holdOne(path, body)
		assert.Equal(t, "queue_full", refused(t, f.post(path, body), http.StatusTooManyRequests).Code)
		f.script.Release()
		assert.Equal(t, http.StatusOK, first.response().status)
		f.awaitIdle()
	})
}

func TestRetrievalPaysForItsVectorsBeforeItRuns(t *testing.T) {
	small := budget.New(256<<10, time.Millisecond)
	f := start(t, setup{model: "bert-embed", adjust: func(c *transport.Config) { c.Budget = small }})
	other := small.Open()
	require.NoError(t, other.TryTake(1<<20)) // it is now the one account that may be overdrawn
	many := obj{"input": slices.Repeat([]string{"a"}, 500)}
	assert.Contains(t, refused(t, f.post(embeddingsPath, many), http.StatusTooManyRequests).Message, "memory")
	assert.Zero(t, f.model.Stats().Steps)
	other.Close()
	assert.Len(t, f.vectors(many), 500)
}

func TestShutdownEndsRetrievalThatItCannotWaitFor(t *testing.T) {
	forBothRoutes(t, setup{}, func(t *testing.T, f *fixture, path string, body obj) {
		s := f.holdOne(path, body)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, f.server.Shutdown(ctx), context.Canceled)
		assert.Equal(t, "shutting_down", refused(t, s.response(), http.StatusServiceUnavailable).Code)
	})
}
