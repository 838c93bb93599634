package retrieval

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/fields"
	"github.com/stoic-llm/stoic/server/internal/options"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

type wireResult struct {
	Index    int           `json:"index"`
	Document *wireDocument `json:"document,omitzero"`
	Score    float32       `json:"relevance_score"`
}

type wireDocument struct {
	Text string `json:"text"`
}

type rerankParams struct {
	engine.RerankRequest
	top             int // 0 for all
	returnDocuments bool
}

func (a api) serveRerank(x *transport.Exchange) error {
	var p rerankParams
	model, err := a.readBody(x, func(body fields.Object) { p = readRerank(body) })
	if err != nil {
		return err
	}
	scores, tokens, err := a.service.Rerank(x, model, p.RerankRequest)
	if err != nil {
		return err
	}
	// The body stays paid for, since the reply repeats its documents.
	results := make([]wireResult, len(scores))
	for i, relevance := range scores {
		results[i] = wireResult{Index: i, Score: relevance.Score}
		if p.returnDocuments {
			results[i].Document = &wireDocument{p.Documents[i]}
		}
	}
	slices.SortStableFunc(results, func(a, b wireResult) int { return cmp.Compare(b.Score, a.Score) })
	count := min(cmp.Or(p.top, len(results)), len(results))
	x.SendJSONPieces(withList(newHead("rerank-"+x.ID, model, tokens), "results", count, func(i int) any { return results[i] }))
	return nil
}

func readRerank(o fields.Object) rerankParams {
	o.RefuseUnless("truncation_side", "a query and a document are cut at their ends", `"right"`)
	for _, name := range []string{"max_tokens_per_doc", "max_tokens_per_query", "max_chunks_per_doc"} {
		o.RefuseUnless(name, "limit the query and a document together, with truncate_prompt_tokens", "0")
	}
	o.RefuseUnless("rank_fields", "send each document as one text", "[]", `["text"]`)
	o.RefuseUnless("chat_template_kwargs", "send an instruction as instruction", "{}")
	o.Require("query")
	p := rerankParams{top: o.IntegerOr("top_n", 0), returnDocuments: o.Flag("return_documents", true)}
	if p.top < 0 {
		o.MustBe("top_n", "at least 1, or 0 for all")
	}
	p.RerankRequest = engine.RerankRequest{
		Query: o.Text("query"), Documents: readDocuments(o), Instruction: o.Text("instruction"),
		Raw: !o.Flag("use_activation", true), Truncate: readTruncation(o), CacheSalt: options.CacheSalt(o),
	}
	return p
}

func readDocuments(o fields.Object) (documents []string) {
	o.Require("documents")
	if text, ok := fields.AsText(o.Raw("documents")); ok {
		return []string{text}
	}
	for i, item := range o.List("documents", "a list of strings, or of objects that have a text", maxTexts) {
		text, ok := fields.AsText(item)
		if !ok {
			document := o.Item(fmt.Sprintf("documents[%d]", i), item)
			document.Require("text")
			text = document.Text("text")
		}
		documents = append(documents, text)
	}
	return documents
}
