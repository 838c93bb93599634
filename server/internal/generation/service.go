// Package generation takes a request of any dialect to the engine, and brings its
// events back. Whatever must not depend on the API that asked is decided here: the
// template's defaults, pictures, the status of each of the engine's errors, metrics,
// and the counts of tokens in the log.
//
// It keeps these invariants:
//
//   - Whatever can be refused is refused by Start, before a reply has begun. If one
//     prompt of a batch is refused, all are.
//   - A request's work ends when its exchange does, or its client leaves.
//   - Choices first appear in order of index.
//   - Once the engine has a request, the server holds none of its body.
package generation

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/media"
	"github.com/stoic-llm/stoic/server/internal/tracing"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// Request is what a dialect makes of a request's body.
type Request struct {
	Model *catalog.Model
	// Prompts holds at least one request. They differ only in their prompts. A
	// conversation comes alone, and its TemplateArgs are not nil.
	Prompts []engine.Request
	// Pictures fill the parts that the conversation has left nil.
	Pictures []Picture
	Renamed  []Renaming
	// Stream says that the reply is sent as it comes, and so is never held whole.
	Stream bool
}

// Service is shared by all requests.
type Service struct {
	Fetcher *media.Fetcher
	// TemplateArgs are defaults for each conversation's own.
	TemplateArgs map[string]any
	Tracer       tracing.Tracer
	// Seed, unless nil, decides the seeds of the prompts that have none, by their order.
	Seed *int64

	seeded atomic.Uint64 // how many prompts have had their seed from Seed
}

// Start submits req to the engine. The work lasts no longer than x. Start then clears
// req.Prompts and releases x's body, so that a request which waits takes little memory.
func (s *Service) Start(x *transport.Exchange, req Request) (*Generation, error) {
	span := s.Tracer.Start(x, req.Model.Name(), req.Prompts[0])
	if queue := req.Model.Info().MaxQueue; len(req.Prompts) > queue {
		return nil, transport.BadRequest("prompt",
			"prompt holds %d prompts, and at most %d may wait (--max-queue); split the request", len(req.Prompts), queue)
	}
	prompts := s.batch(req.Prompts)
	g := newGeneration(x, req.Model)
	g.span = span
	release, err := s.complete(g.ctx, x, req)
	if err != nil {
		return nil, rename(ClientError(err), req.Renamed)
	}
	defer release()
	g.offline.complete(req.Prompts[0], prompts)
	if err := g.submit(req, prompts); err != nil {
		return nil, rename(ClientError(err), req.Renamed)
	}
	clear(req.Prompts)
	x.ReleaseBody()
	return g, nil
}

// batch returns what differs between a request's prompts.
func (s *Service) batch(requests []engine.Request) []engine.Prompt {
	prompts := make([]engine.Prompt, len(requests))
	for i, r := range requests {
		prompts[i] = engine.Prompt{Text: r.Prompt, Tokens: r.Tokens}
	}
	if s.Seed == nil || requests[0].Seed != nil {
		return prompts
	}
	count := uint64(len(prompts))
	first := s.seeded.Add(count) - count
	for i := range prompts {
		const exactInJavaScript = 1 << 53
		prompts[i].Seed = new(int64(rand.NewPCG(uint64(*s.Seed), first+uint64(i)).Uint64() % exactInJavaScript))
	}
	return prompts
}

// Tokenize returns the token ids that Start would give the engine for req's only prompt.
func (s *Service) Tokenize(x *transport.Exchange, req Request) ([]int, error) {
	ctx := x.Watch()
	release, err := s.complete(ctx, x, req)
	if err != nil {
		return nil, rename(ClientError(err), req.Renamed)
	}
	defer release()
	tokens, err := req.Model.Tokenize(ctx, req.Prompts[0])
	if err == nil {
		x.ReleaseBody()
		err = x.Account.TryTake(8 * int64(len(tokens)))
	}
	if err != nil {
		return nil, rename(ClientError(CauseOr(ctx, err)), req.Renamed)
	}
	return tokens, nil
}

// Detokenize returns the text of tokens. That may be hundreds of times their size, so it is
// paid for first.
func (s *Service) Detokenize(x *transport.Exchange, model *catalog.Model, tokens []int) (text string, err error) {
	size := 0 // a token's entry in the vocabulary is at least as long as its text
	for some := range slices.Chunk(tokens, 4096) {
		spellings, err := model.Spellings(some)
		if err != nil {
			return "", ClientError(err)
		}
		for _, spelling := range spellings {
			size += len(spelling)
		}
	}
	if err := x.Take(size); err != nil {
		return "", err
	}
	err = x.Work(size, func() (err error) {
		text, err = model.Detokenize(tokens)
		return ClientError(err)
	})
	return text, err
}

// complete gives a conversation the template's defaults and its pictures' files. Call
// release once the engine has read the files.
func (s *Service) complete(ctx context.Context, x *transport.Exchange, req Request) (release func(), err error) {
	conversation := req.Prompts[0]
	for name, value := range s.TemplateArgs {
		if _, set := conversation.TemplateArgs[name]; !set && conversation.Messages != nil {
			conversation.TemplateArgs[name] = value
		}
	}
	return s.attachPictures(ctx, x, req)
}

// CauseOr returns why ctx has ended, if it has, and otherwise err. The engine can say
// only that it was cancelled, whereas the cause says whether the client left or the
// server is stopping.
func CauseOr(ctx context.Context, err error) error { return cmp.Or(context.Cause(ctx), err) }
