package openai

import (
	"slices"

	"github.com/stoic-llm/stoic/server/internal/options"
)

var completionFormat = format{
	idPrefix:    "cmpl-",
	object:      "text_completion",
	chunkObject: "text_completion",
	wireChoice:  completionChoice,
}

func completionChoice(r *reply, c *choice) any {
	return &wireTextChoice{
		Index: c.index, Text: r.pieces.longText(string(c.text)), Logprobs: completionLogprobs(r, c), Finish: textOrNull(c.finish),
		Seed: r.ownSeed(c), PromptTokenIDs: r.promptIDs(c), PromptLogprobs: r.promptLogprobs(c), TokenIDs: r.tokenIDs(c),
	}
}

func completionLogprobs(r *reply, c *choice) *wireTextLogprobs {
	if !r.logprobs || (r.stream && len(c.scored) == 0) {
		return nil
	}
	return &wireTextLogprobs{
		Tokens: eachScored(r, c, tokensAtOnce, func(t *scoredToken) text { return r.tokenName(t.candidate) }),
		TokenLogprobs: eachScored(r, c, tokensAtOnce, func(t *scoredToken) *logprob {
			if !t.scored {
				return nil
			}
			return new(logprob(t.logprob))
		}),
		TopLogprobs: eachScored(r, c, alternativesAtOnce, func(t *scoredToken) *alternatives {
			if !t.scored {
				return nil
			}
			return &alternatives{r, t}
		}),
		TextOffset: eachScored(r, c, idsAtOnce, func(t *scoredToken) int32 { return t.offset }),
	}
}

// alternatives is an object from tokens' names to their logprobs. It is not a map,
// whose keys would be sorted: the likeliest token comes first, and the chosen one last
// if it is not among the likeliest. Of two tokens with one name, the likelier stays.
type alternatives struct {
	reply  *reply
	chosen *scoredToken
}

func (a *alternatives) MarshalJSON() ([]byte, error) {
	top := a.chosen.top
	b := append(make([]byte, 0, 32*(len(top)+1)), '{')
	names := make([]text, 0, options.MaxTopLogprobs+1)
	for i := range len(top) + 1 {
		t := a.chosen.candidate
		if i < len(top) {
			t = top[i]
		}
		name := a.reply.tokenName(t)
		if slices.Contains(names, name) {
			continue
		}
		names = append(names, name)
		if i > 0 {
			b = append(b, ',')
		}
		b = append(name.appendJSON(b), ':')
		b = logprob(t.logprob).appendJSON(b)
	}
	return append(b, '}'), nil
}
