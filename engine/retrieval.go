package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/retrieval"
)

// EmbedRequest asks for the vectors of some texts. Zero values are defaults.
type EmbedRequest struct {
	// A request has Texts, or else Tokens, to which no special ones are added.
	Texts  []string
	Tokens [][]int
	// BarePrompt adds no special tokens to Texts either.
	BarePrompt bool
	// Dimensions keeps only the start of each vector, which is then normalised if the model
	// normalises. That suits models that were trained for it.
	Dimensions int
	// Raw leaves the vectors as they are pooled, even if the model normalises them.
	Raw bool
	// Truncate cuts longer inputs to so many tokens, or with -1 to [Info.MaxModelLen].
	// By default, an input that is too long is refused with [ErrContextLength].
	Truncate int
	// TruncationSide is "right", the default, to drop an input's end, or "left".
	TruncationSide string
	// CacheSalt confines hits in the prefix cache to requests with the same one.
	CacheSalt string
}

// Embedding is the vector of one text.
type Embedding struct {
	Vector []float32
	Usage  Usage
}

// RerankRequest asks how well some documents answer a query. Zero values are defaults.
type RerankRequest struct {
	Query     string
	Documents []string
	// Instruction replaces the default one of a model that takes any, as Qwen3-Reranker does.
	Instruction string
	// Raw asks for logits, even if the model turns them into probabilities.
	Raw bool
	// Truncate and CacheSalt are as in [EmbedRequest]. The length is that of the query and a document together.
	Truncate  int
	CacheSalt string
}

// Relevance is the score of one document. Higher is better.
type Relevance struct {
	Score float32
	Usage Usage
}

// Embed returns a vector for each input, in order, from a model whose task is [TaskEmbed].
// For one [Info.Fingerprint], a vector is bit for bit a function of its input and the options.
// The errors are those of [Model.Generate] and its stream, and if one input fails, all do.
// Cancelling ctx stops the work.
func (m *Model) Embed(ctx context.Context, r EmbedRequest) ([]Embedding, error) {
	return m.base.latest().embed(ctx, r) // such a model has only ever one instance
}

func (m *instance) embed(ctx context.Context, r EmbedRequest) ([]Embedding, error) {
	switch err := m.require(TaskEmbed); {
	case err != nil:
		return nil, err
	case len(r.Texts) > 0 && len(r.Tokens) > 0:
		return nil, &RequestError{Param: "input", Message: "input holds only one of texts and token ids"}
	case r.Dimensions < 0 || r.Dimensions > m.info.Dimensions:
		return nil, &RequestError{Param: "dimensions", Message: fmt.Sprintf("dimensions is %d; for this model it must be from 1 to %d", r.Dimensions, m.info.Dimensions)}
	}
	var embeddings []Embedding
	err := m.pool(ctx, poolRequest{
		param: "input", count: len(r.Texts) + len(r.Tokens), truncate: r.Truncate, side: r.TruncationSide, cacheSalt: r.CacheSalt,
		prepare: func(b *retrieval.Batch) (textMaker, error) {
			return func(param string, i int) (retrieval.Text, error) {
				if len(r.Tokens) > 0 {
					return b.FromTokens(param, r.Tokens[i])
				}
				return b.FromText(ctx, param, r.Texts[i], r.BarePrompt)
			}, nil
		},
		take: func(pooled []float32, usage Usage) {
			vector := m.retrieval.Embedding(pooled, usage.PromptTokens, cmp.Or(r.Dimensions, m.info.Dimensions), r.Raw)
			embeddings = append(embeddings, Embedding{vector, usage})
		},
	})
	if err != nil {
		return nil, publicError(err)
	}
	return embeddings, nil
}

// Rerank returns a score for each document, in the order of the documents, from a model whose
// task is [TaskRerank]. All else is as for [Model.Embed].
func (m *Model) Rerank(ctx context.Context, r RerankRequest) ([]Relevance, error) {
	return m.base.latest().rerank(ctx, r)
}

func (m *instance) rerank(ctx context.Context, r RerankRequest) ([]Relevance, error) {
	if err := m.require(TaskRerank); err != nil {
		return nil, err
	}
	var scores []Relevance
	err := m.pool(ctx, poolRequest{
		param: "documents", count: len(r.Documents), truncate: r.Truncate, cacheSalt: r.CacheSalt,
		prepare: func(b *retrieval.Batch) (textMaker, error) {
			pair, err := b.ForQuery(ctx, r.Instruction, r.Query)
			return func(param string, i int) (retrieval.Text, error) { return pair(param, r.Documents[i]) }, err
		},
		take: func(pooled []float32, usage Usage) {
			scores = append(scores, Relevance{m.retrieval.Score(pooled, r.Raw), usage})
		},
	})
	if err != nil {
		return nil, publicError(err)
	}
	return scores, nil
}

// poolRequest is what embedding and reranking have in common.
type poolRequest struct {
	param           string // names the list of inputs
	count, truncate int
	side, cacheSalt string
	prepare         func(*retrieval.Batch) (textMaker, error)
	take            func(pooled []float32, usage Usage) // is given each input's, in order
}

// textMaker returns the text of input i, or an error that calls the input param.
type textMaker func(param string, i int) (retrieval.Text, error)

// pool runs a request's texts, which share one request's part of the model.
func (m *instance) pool(ctx context.Context, r poolRequest) (err error) {
	switch {
	case r.count == 0:
		return &RequestError{Param: r.param, Message: r.param + " is empty"}
	case r.count > m.info.MaxQueue:
		return &RequestError{Param: r.param, Message: fmt.Sprintf("%s holds %d texts, and at most %d may wait (--max-queue); split the request", r.param, r.count, m.info.MaxQueue)}
	}
	// An overloaded model should not spend seconds on texts that it will refuse.
	if err := m.loop.Refusal(); err != nil {
		return err
	}
	account, done := m.engine.accountFor(ctx)
	defer done()
	jobs, err := m.preparePooling(ctx, r, loop.PoolingOptions(account, r.cacheSalt))
	if err != nil {
		return err
	}

	abort := func(jobs []*loop.Job, err error) {
		for _, job := range jobs {
			job.Abort(err)
		}
	}
	for i, job := range jobs {
		if err := m.loop.Submit(job); err != nil {
			abort(jobs[:i], err)
			return err
		}
	}
	unwatch := context.AfterFunc(ctx, func() { abort(jobs, ctx.Err()) })
	defer unwatch()
	for i, job := range jobs {
		pooled, err := job.Pooled()
		if err != nil {
			abort(jobs[i:], err)
			return err
		}
		usage := Usage{PromptTokens: len(job.Prompt.Tokens)}
		usage.CachedTokens, usage.QueueTime = job.Admission()
		r.take(pooled, usage)
	}
	return nil
}

// preparePooling makes a job of each input, and pays for it and for its pooled row.
func (m *instance) preparePooling(ctx context.Context, r poolRequest, options *loop.Options) (jobs []*loop.Job, err error) {
	const perJob = 2 << 10
	// Each document repeats its query, so a small request could ask for gigabytes of tokens.
	const maxTokens = 1 << 24
	tokens := 0
	batch, err := m.retrieval.NewBatch(options.Account, r.truncate, r.side)
	if err != nil {
		return nil, err
	}
	makeText, err := r.prepare(batch)
	if err != nil {
		return nil, err
	}
	for i := range r.count {
		text, err := makeText(fmt.Sprintf("%s[%d]", r.param, i), i)
		if err != nil {
			return nil, err
		}
		if tokens += len(text.Tokens); tokens > maxTokens {
			return nil, &RequestError{Param: r.param, Message: fmt.Sprintf("%s comes to more than %d tokens in all; split the request", r.param, maxTokens)}
		}
		if err := options.Account.Take(ctx, perJob+4*int64(cap(text.Tokens)+m.retrieval.Width)); err != nil {
			return nil, err
		}
		jobs = append(jobs, m.loop.NewPoolingJob(text.Tokens, text.SecondType, options))
	}
	return jobs, nil
}
