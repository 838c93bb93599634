// Package retrieval is OpenAI's embeddings API, and the rerank API that vLLM shares with Jina
// and Cohere. It translates a body into a request for the engine, and the results into a reply.
// docs/retrieval.md is its specification.
//
// It keeps these invariants:
//
//   - A parameter that would change the answer is honoured or refused, never ignored.
//   - Every number reads back as the engine's float32, bit for bit.
//   - A reply is written one result at a time, and never held whole.
package retrieval

import (
	"iter"

	"github.com/valyala/fasthttp"

	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/fields"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// maxTexts bounds a list while it is read. A model's queue, which is usually shorter, bounds it after that.
const maxTexts = 1 << 16

type api struct {
	models  *catalog.Catalog
	service *generation.Service
}

// Routes returns the dialect's routes. Their errors have the server's own shape.
func Routes(models *catalog.Catalog, service *generation.Service) []transport.Route {
	a := api{models, service}
	return []transport.Route{
		{Method: fasthttp.MethodPost, Path: "/v1/embeddings", Serve: a.serveEmbeddings},
		{Method: fasthttp.MethodPost, Path: "/v1/rerank", Serve: a.serveRerank},
		{Method: fasthttp.MethodPost, Path: "/v2/rerank", Serve: a.serveRerank},
		{Method: fasthttp.MethodPost, Path: "/rerank", Serve: a.serveRerank},
	}
}

// readBody is [catalog.Catalog.ReadBody], with the refusals that both routes share.
func (a api) readBody(x *transport.Exchange, read func(fields.Object)) (*catalog.Model, error) {
	return a.models.ReadBody(x, func(body fields.Object) {
		read(body)
		body.RefuseUnless("priority", "requests have no priorities", "0")
	})
}

// readCount returns a number that is not 0, or 0 if there is none. The engine checks its range.
func readCount(o fields.Object, name, want string) int {
	n := o.IntegerOr(name, 0)
	if n == 0 && o.Has(name) {
		o.MustBe(name, want)
	}
	return n
}

func readTruncation(o fields.Object) int {
	return readCount(o, "truncate_prompt_tokens", "at least 1, or -1 for the model's limit")
}

// wireHead is what both replies have besides their list.
type wireHead struct {
	ID          string    `json:"id"`
	Object      string    `json:"object,omitzero"`
	Created     int64     `json:"created,omitzero"`
	Model       string    `json:"model"`
	Fingerprint string    `json:"system_fingerprint"`
	Usage       wireUsage `json:"usage"`
}

type wireUsage struct {
	PromptTokens int `json:"prompt_tokens"`
	TotalTokens  int `json:"total_tokens"`
}

func newHead(id string, model *catalog.Model, tokens int) wireHead {
	// The server's own fingerprint adds defaults for chats, which change nothing here.
	return wireHead{ID: id, Model: model.Name(), Fingerprint: model.Info().Fingerprint, Usage: wireUsage{tokens, tokens}}
}

// withList yields the JSON of head with one more field: a list of so many items, each made when its turn comes.
func withList(head wireHead, name string, count int, item func(i int) any) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		start := transport.Marshal(head)
		if !yield(append(start[:len(start)-1], `,"`+name+`":[`...)) {
			return
		}
		for i := range count {
			if i > 0 && !yield([]byte(",")) || !yield(transport.Marshal(item(i))) {
				return
			}
		}
		yield([]byte("]}"))
	}
}
