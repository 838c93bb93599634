package generation

import (
	"context"

	"github.com/stoic-llm/stoic/engine"
)

// Offline is what an offline batch decides for one of its requests, and what it learns that
// not every dialect's reply has. The request's context carries it.
type Offline struct {
	// Seeds are for prompts that have none: one for each, or the last for all the rest.
	Seeds []int64
	// Now, unless it is empty, is the time for a template that is told no other.
	Now string

	// Seeded says that Seeds were used.
	Seeded bool
	// Tokens has what each choice generated, and Shown the text of each of those.
	Tokens [][]int
	Shown  [][]Shown
}

// Shown is what a token spells, and what it added to its choice's thought, answer or arguments.
type Shown struct {
	Spelling []byte
	Added    string
}

type offlineKey struct{}

// WithOffline returns a context that carries o.
func WithOffline(ctx context.Context, o *Offline) context.Context {
	return context.WithValue(ctx, offlineKey{}, o)
}

// offlineOf returns nil for a client's request. The methods below then do nothing.
func offlineOf(ctx context.Context) *Offline {
	o, _ := ctx.Value(offlineKey{}).(*Offline)
	return o
}

// complete gives a request its seeds and its time. The server's own defaults must be in it already.
func (o *Offline) complete(request engine.Request, prompts []engine.Prompt) {
	if o == nil {
		return
	}
	if _, set := request.TemplateArgs["now"]; !set && request.Messages != nil && o.Now != "" {
		request.TemplateArgs["now"] = o.Now
	}
	o.Seeded = request.Seed == nil && len(o.Seeds) > 0
	for i := 0; o.Seeded && i < len(prompts); i++ {
		prompts[i].Seed = &o.Seeds[min(i, len(o.Seeds)-1)]
	}
}

// record keeps an event's token, and returns about how many bytes that takes.
func (o *Offline) record(event engine.Event) (kept int) {
	if o == nil {
		return 0
	}
	c := event.Choice
	for len(o.Tokens) <= c {
		o.Tokens, o.Shown = append(o.Tokens, []int{}), append(o.Shown, nil)
	}
	if event.Token == nil || event.Echo {
		return 0
	}
	shown := Shown{event.Token.Bytes, event.Reasoning + event.Text}
	for _, call := range event.ToolCalls {
		shown.Added += call.Arguments
	}
	o.Tokens[c], o.Shown[c] = append(o.Tokens[c], event.Token.ID), append(o.Shown[c], shown)
	const perToken = 48
	return perToken + len(shown.Added)
}
