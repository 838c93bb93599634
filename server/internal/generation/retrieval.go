package generation

import (
	"log/slog"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// Embed returns the vectors of a request's inputs, and how many tokens those had.
func (s *Service) Embed(x *transport.Exchange, model *catalog.Model, req engine.EmbedRequest) ([]engine.Embedding, int, error) {
	return retrieve(s, x, model, func() ([]engine.Embedding, error) { return model.Embed(x.Watch(), req) },
		func(e engine.Embedding) engine.Usage { return e.Usage })
}

// Rerank is Embed for the scores of a request's documents.
func (s *Service) Rerank(x *transport.Exchange, model *catalog.Model, req engine.RerankRequest) ([]engine.Relevance, int, error) {
	return retrieve(s, x, model, func() ([]engine.Relevance, error) { return model.Rerank(x.Watch(), req) },
		func(r engine.Relevance) engine.Usage { return r.Usage })
}

// retrieve runs a request that has a result for each text. As in vLLM, the metrics count
// each text as a request that generated nothing.
func retrieve[T any](s *Service, x *transport.Exchange, model *catalog.Model, run func() ([]T, error), usageOf func(T) engine.Usage) (results []T, tokens int, err error) {
	span := s.Tracer.Start(x, model.Name(), engine.Request{})
	if results, err = run(); err != nil {
		return nil, 0, ClientError(CauseOr(x.Watch(), err))
	}
	cached := 0
	for _, result := range results {
		meter, usage := model.Metrics.NewMeter(x.Arrived, 1), usageOf(result)
		meter.Observe(engine.Event{Finish: engine.FinishStop})
		span.AddPrompt(usage, meter.Finish(usage))
		tokens, cached = tokens+usage.PromptTokens, cached+usage.CachedTokens
	}
	x.Note(slog.Int("prompt_tokens", tokens), slog.Int("cached_tokens", cached))
	return results, tokens, nil
}
