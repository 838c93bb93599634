package openai

import (
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// format is how the replies of one completion route differ from the other's.
type format struct {
	idPrefix, object, chunkObject string
	// wireChoice returns the route's own type of choice.
	wireChoice func(*reply, *choice) any
	// chat has roles, and has prompt_token_ids and prompt_logprobs in the reply, not in each choice.
	chat bool
}

// reply gathers events into choices, and makes wire types of those: all at the end if
// it is unstreamed, and one choice after each event if it is streamed.
type reply struct {
	format
	replyOptions
	stream   bool
	n        int // choices for each prompt
	logprobs bool
	hasStop  bool

	head    wireHead
	choices []choice
	prompt  func(index int) []int // gives a prompt's token ids
	seed    func(index int) int64 // gives a prompt's seed
	// promptLogprob gives a token of a prompt.
	promptLogprob func(prompt, index int) (token engine.Token, rank int)
	ranksPrompts  bool
	// spellings has the bytes of each token that a choice has scored.
	spellings map[int32][]byte
	pieces    *piecewise // nil in a stream, whose chunks are short
}

func newReply(x *transport.Exchange, p params, f format) *reply {
	options := p.Prompts[0]
	r := &reply{
		format: f, replyOptions: p.replyOptions,
		stream: p.Stream, n: options.N, logprobs: options.Logprobs, hasStop: len(options.Stop) > 0,
		spellings: map[int32][]byte{}, ranksPrompts: options.PromptLogprobs != nil,
		head: wireHead{
			ID: text(f.idPrefix + x.ID), Object: f.object, Created: x.Arrived.Unix(),
			Model: text(p.Model.Name()),
		},
	}
	if r.stream {
		r.head.Object = f.chunkObject
	} else {
		r.pieces = new(piecewise)
	}
	return r
}

func (r *reply) addChoices(g *generation.Generation, prompts int) {
	r.prompt, r.seed, r.choices = g.Prompt, g.Seed, make([]choice, prompts*r.n)
	r.promptLogprob = g.PromptLogprob
	r.head.Fingerprint, r.head.Seed, r.head.Now = text(g.Fingerprint()), new(g.Seed(0)), text(g.Now())
	for i := range prompts {
		if g.Seed(i) != g.Seed(0) {
			r.head.Seed = nil
		}
	}
	for i := range r.choices {
		r.choices[i] = choice{index: i, promptTokens: g.PromptTokens(i / r.n)}
	}
}

// sendReply waits for the generation's end, and sends all of it.
func sendReply(x *transport.Exchange, g *generation.Generation, r *reply) error {
	usage, err := g.Collect(func(event engine.Event) int { return r.add(r.shown(event)) })
	if err != nil {
		return err
	}
	x.SendJSONPieces(r.pieces.marshal(r.wire(r.choices, finalUsage(usage))))
	return nil
}

// shown returns an event without what the client asked not to see.
func (r *reply) shown(event engine.Event) engine.Event {
	if r.hideReasoning {
		event.Reasoning = ""
	}
	return event
}

// add takes in an event, and returns about how many bytes it has kept.
func (r *reply) add(event engine.Event) (kept int) {
	c := &r.choices[event.Choice]
	kept = c.add(event)
	if event.Token != nil && r.logprobs {
		kept += r.score(c, event)
	}
	return kept
}

// wire returns a reply or chunk that holds these choices.
func (r *reply) wire(choices []choice, usage any) *wireReply {
	w := &wireReply{wireHead: r.head, Usage: usage}
	if r.chat && len(choices) > 0 && choices[0].index == 0 {
		w.PromptTokenIDs, w.PromptLogprobs = r.promptIDs(&choices[0]), r.promptLogprobs(&choices[0])
	}
	w.Choices = list(r.pieces, len(choices), 1, func(i int) any { return r.wireChoice(r, &choices[i]) })
	return w
}

// ownSeed returns the seed of a choice's prompt, or nil if the reply has one for all.
func (r *reply) ownSeed(c *choice) *int64 {
	if r.head.Seed != nil {
		return nil
	}
	return new(r.seed(c.index / r.n))
}

// promptIDs returns nil if they are not asked for, or have been sent.
func (r *reply) promptIDs(c *choice) any {
	if c.begun || !r.returnTokenIDs {
		return nil
	}
	return r.pieces.ids(r.prompt(c.index / r.n))
}

// tokenIDs returns nil, which leaves the field out, only if ids are not asked for.
func (r *reply) tokenIDs(c *choice) any {
	if !r.returnTokenIDs {
		return nil
	}
	return r.pieces.ids(c.ids)
}

// tokenName returns the string that stands for a token among logprobs.
func (r *reply) tokenName(t candidate) text {
	if r.tokensAsIDs {
		return text("token_id:" + strconv.Itoa(int(t.id)))
	}
	return spelledName(r.spellings[t.id])
}

// spelledName writes part of a character as bytes:\xf0\x9f, so that such tokens stay distinct.
func spelledName(spelling []byte) text {
	if utf8.Valid(spelling) {
		return text(spelling)
	}
	name := []byte("bytes:")
	for _, b := range spelling {
		name = fmt.Appendf(name, `\x%02x`, b)
	}
	return text(name)
}

func usageSoFar(prompt, completion int) wireUsage {
	return wireUsage{Prompt: prompt, Completion: completion, Total: prompt + completion}
}

func finalUsage(usage engine.Usage) wireUsage {
	w := usageSoFar(usage.PromptTokens, usage.CompletionTokens)
	w.PromptDetails = &wirePromptDetails{Cached: usage.CachedTokens}
	w.CompletionDetails = &wireCompletionDetails{Reasoning: usage.ReasoningTokens}
	return w
}
