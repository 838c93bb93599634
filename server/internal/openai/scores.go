package openai

import (
	"unicode/utf8"

	"github.com/stoic-llm/stoic/engine"
)

// candidate is a token and its logprob, which the model computed as a float32. It is a
// ninth of the size of an engine.Token, and a reply may keep millions.
type candidate struct {
	id      int32
	logprob float32
}

// scoredToken is a token of a choice, with its logprobs.
type scoredToken struct {
	candidate
	top    []candidate
	offset int32 // of its text, in characters
	scored bool  // false for a prompt's first token, and those up to logprob_start_len
}

// score keeps the logprobs of an event's token, and returns about how many bytes they take.
func (r *reply) score(c *choice, event engine.Event) (kept int) {
	const perToken, perCandidate, perSpelling = 56, 8, 64
	offset := c.length
	c.length += textLength(event, r.hasStop)
	shared := event.Echo && !r.stream
	if first := &r.choices[c.index-c.index%r.n]; shared && first != c {
		c.echoed = first.echoed[:len(c.echoed)+1]
		return 0
	}

	known := len(r.spellings)
	t := scoredToken{r.keep(event.Token), make([]candidate, len(event.Token.Top)), int32(offset), event.Token.Scored}
	for i := range t.top {
		t.top[i] = r.keep(&event.Token.Top[i])
	}
	if shared {
		c.echoed = append(c.echoed, t)
	} else {
		c.scored = append(c.scored, t)
	}
	return perToken + perCandidate*len(t.top) + perSpelling*(len(r.spellings)-known)
}

func (r *reply) keep(t *engine.Token) candidate {
	r.spellings[int32(t.ID)] = t.Bytes
	return candidate{int32(t.ID), float32(t.Logprob)}
}

// textLength is how many characters an event's token adds to its choice.
func textLength(event engine.Event, hasStop bool) (length int) {
	if event.Echo || !hasStop {
		return utf8.RuneCountInString(event.Text)
	}
	// Text that may begin a stop string is held back until a later event, so count the
	// characters that start in the token itself.
	for _, b := range event.Token.Bytes {
		if utf8.RuneStart(b) {
			length++
		}
	}
	return length
}

// eachScored stands for a list with an item for each of a choice's scored tokens.
func eachScored[T any](r *reply, c *choice, batch int, item func(*scoredToken) T) any {
	return list(r.pieces, len(c.echoed)+len(c.scored), batch, func(i int) T {
		if i < len(c.echoed) {
			return item(&c.echoed[i])
		}
		return item(&c.scored[i-len(c.echoed)])
	})
}
