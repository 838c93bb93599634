package generation

import (
	"context"
	"log/slog"
	"sync"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/tracing"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// maxEchoedTokens limits an unstreamed reply that echoes its prompts. A generated reply
// grows only as fast as the model runs, but an echoed one costs a client nothing to ask for.
const maxEchoedTokens = 1 << 22

// Generation is the engine's work for one request: a stream for each prompt, with
// their events merged. Choice c of prompt p has the index p*N + c. Call one of
// Collect and Relay, once.
type Generation struct {
	exchange *transport.Exchange
	model    *catalog.Model
	ctx      context.Context
	span     *tracing.Span
	offline  *Offline // nil for a client's request

	streams    []*engine.Stream
	updates    chan update
	closed     chan struct{} // closed once nobody reads updates
	forwarders sync.WaitGroup

	unfinished int // streams whose last update has not been applied
	usage      engine.Usage
	unpaid     int // bytes that the reply has kept since it was last charged
}

// update is an event or, if last is set, the end of one prompt's stream.
type update struct {
	event engine.Event

	last  bool
	usage engine.Usage
	err   error
}

func newGeneration(x *transport.Exchange, model *catalog.Model) *Generation {
	g := &Generation{exchange: x, model: model, ctx: x.Watch(), updates: make(chan update, 64), closed: make(chan struct{})}
	g.offline = offlineOf(g.ctx)
	x.Defer(g.close)
	return g
}

// submit hands the prompts to the engine, as one request with these options.
func (g *Generation) submit(req Request, prompts []engine.Prompt) (err error) {
	options := req.Prompts[0]
	if g.streams, err = g.model.GenerateBatch(g.ctx, options, prompts); err != nil {
		return CauseOr(g.ctx, err)
	}
	if err := g.checkEchoed(&options); err != nil && !req.Stream {
		return err
	}

	n := options.N
	g.unfinished = len(g.streams)
	previous := make(chan struct{})
	close(previous)
	for i, stream := range g.streams {
		earlierBegun, begun := previous, make(chan struct{})
		g.forwarders.Go(func() { g.forward(stream, i*n, n, earlierBegun, begun) })
		previous = begun
	}
	return nil
}

// checkEchoed refuses a reply that would repeat too much of its prompts.
func (g *Generation) checkEchoed(r *engine.Request) error {
	var tokens, scored int
	for i := range g.streams {
		count, start := g.PromptTokens(i), 0
		if r.LogprobStart != nil {
			start = *r.LogprobStart
		}
		tokens += count
		if start >= 0 {
			scored += count - start
		}
	}
	param, advice, echoed := "echo", "stream it, or split the request", 0
	if r.Echo {
		echoed = r.N * (tokens + scored*r.TopLogprobs)
	}
	if r.PromptLogprobs != nil {
		copies := r.N
		if r.Messages != nil { // a chat has them once, and not in each choice
			copies = 1
		}
		param, advice = "prompt_logprobs", "ask for fewer, or split the request"
		echoed += copies * (tokens + scored**r.PromptLogprobs)
	}
	if echoed > maxEchoedTokens {
		return transport.BadRequest(param, "the reply would echo %d tokens, alternatives included, and the limit is %d; %s", echoed, maxEchoedTokens, advice)
	}
	return nil
}

// forward sends one prompt's events to g.updates, and times them. So that choices first
// appear in order of index, it starts only when all choices of earlier prompts have
// begun, and closes begun when its own n have.
func (g *Generation) forward(stream *engine.Stream, firstChoice, n int, earlierBegun <-chan struct{}, begun chan<- struct{}) {
	markBegun := sync.OnceFunc(func() { close(begun) })
	defer markBegun()
	<-earlierBegun

	end := update{last: true}
	end.err = g.exchange.Recover(func() error {
		meter := g.model.Metrics.NewMeter(g.exchange.Arrived, n)
		for event, err := range stream.Events() {
			if err != nil {
				return err
			}
			meter.Observe(event)
			lastChoice := event.Choice == n-1
			event.Choice += firstChoice
			if !g.send(update{event: event}) {
				return nil
			}
			if lastChoice {
				markBegun()
			}
		}
		end.usage = stream.Usage()
		latency := meter.Finish(end.usage)
		g.span.AddPrompt(end.usage, latency)
		return nil
	})
	g.send(end)
}

func (g *Generation) send(u update) bool {
	select {
	case g.updates <- u:
		return true
	case <-g.closed:
		return false
	}
}

// Prompt returns a new copy of a prompt's token ids.
func (g *Generation) Prompt(index int) []int { return g.streams[index].Prompt() }

// PromptLogprob is [engine.Stream.PromptLogprob] of a prompt. Call it after Collect.
func (g *Generation) PromptLogprob(prompt, index int) (token engine.Token, rank int) {
	return g.streams[prompt].PromptLogprob(index)
}

// PromptTokens counts a prompt's tokens.
func (g *Generation) PromptTokens(index int) int { return g.streams[index].Usage().PromptTokens }

// CachedTokens counts those of them that the cache supplied, once the prompt has begun to run.
func (g *Generation) CachedTokens(index int) int { return g.streams[index].Usage().CachedTokens }

// Seed returns the seed that a prompt runs with.
func (g *Generation) Seed(index int) int64 { return g.streams[index].Seed() }

// Fingerprint names the weights that all the prompts run on, with the server's defaults.
func (g *Generation) Fingerprint() string { return g.model.Fingerprint(g.streams[0].Fingerprint()) }

// Now returns the time that the chat template was told, or "" if it did not ask.
func (g *Generation) Now() string { return g.streams[0].Now() }

// Collect calls keep with each event, and returns the usage of all prompts together. The
// request is charged for the bytes that keep says it has kept, and fails if they find no room.
func (g *Generation) Collect(keep func(engine.Event) (bytes int)) (engine.Usage, error) {
	for g.unfinished > 0 {
		if err := g.apply(<-g.updates, keep); err != nil {
			return engine.Usage{}, err
		}
	}
	return g.usage, nil
}

// Relay is Collect for a streamed reply. It flushes what add gives to w, and calls
// keepAlive, which should also add to w, when the stream has been silent too long.
func (g *Generation) Relay(w *transport.EventWriter, add func(engine.Event) (bytes int), keepAlive func()) (engine.Usage, error) {
	for g.unfinished > 0 {
		if err := w.Flush(len(g.updates) > 0); err != nil {
			return engine.Usage{}, err
		}
		select {
		case u := <-g.updates:
			if err := g.apply(u, add); err != nil {
				return engine.Usage{}, err
			}
		case <-w.Silence():
			keepAlive()
		}
	}
	return g.usage, nil
}

// apply passes an event to add, or accounts for the end of a prompt's stream.
func (g *Generation) apply(u update, add func(engine.Event) (bytes int)) error {
	const chargeStep = 4 << 10 // so that few events take the budget's lock
	switch {
	case u.err != nil:
		return ClientError(CauseOr(g.ctx, u.err))
	case u.last:
		g.unfinished--
		g.usage.PromptTokens += u.usage.PromptTokens
		g.usage.CachedTokens += u.usage.CachedTokens
		g.usage.CompletionTokens += u.usage.CompletionTokens
		g.usage.ReasoningTokens += u.usage.ReasoningTokens
	default:
		g.unpaid += add(u.event) + g.offline.record(u.event)
	}
	if g.unpaid < chargeStep {
		return nil
	}
	defer func() { g.unpaid = 0 }()
	return ClientError(g.exchange.Account.Grow(int64(g.unpaid)))
}

// close stops whatever still runs, and notes the usage for the log.
func (g *Generation) close() {
	close(g.closed)
	for _, stream := range g.streams {
		stream.Close()
	}
	g.forwarders.Wait()
	if g.usage.PromptTokens > 0 {
		g.exchange.Note(
			slog.Int("prompt_tokens", g.usage.PromptTokens),
			slog.Int("cached_tokens", g.usage.CachedTokens),
			slog.Int("completion_tokens", g.usage.CompletionTokens))
	}
}
