package openai

import (
	"strconv"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/fields"
)

// readPromptLogprobs follows vLLM, whose streams have no place for them, and take only 0.
func readPromptLogprobs(o fields.Object, stream bool) *int {
	n := o.Integer("prompt_logprobs")
	if n == nil || !stream {
		return n
	}
	if *n != 0 {
		o.Fail("prompt_logprobs", "prompt_logprobs are not available in a stream; set stream to false, or use echo with logprobs on /v1/completions")
	}
	return nil
}

// promptLogprobs stands for the scores of a choice's prompt, or is nil if they are not asked
// for. They are written straight from the engine's memory, which all the choices share.
func (r *reply) promptLogprobs(c *choice) any {
	if !r.ranksPrompts {
		return nil
	}
	return list(r.pieces, c.promptTokens, alternativesAtOnce, func(i int) *rankedTokens {
		token, rank := r.promptLogprob(c.index/r.n, i)
		if !token.Scored {
			return nil
		}
		return &rankedTokens{token, rank}
	})
}

// rankedTokens is an object from ids to their logprobs, ranks and texts. As in vLLM, the
// prompt's own token comes first, and then the likeliest others.
type rankedTokens struct {
	own  engine.Token
	rank int
}

func (t *rankedTokens) MarshalJSON() ([]byte, error) {
	b := appendRanked(append(make([]byte, 0, 96*(len(t.own.Top)+1)), '{'), &t.own, t.rank)
	for i := range t.own.Top {
		if other := &t.own.Top[i]; other.ID != t.own.ID {
			b = appendRanked(append(b, ','), other, i+1)
		}
	}
	return append(b, '}'), nil
}

func appendRanked(b []byte, t *engine.Token, rank int) []byte {
	b = strconv.AppendInt(append(b, '"'), int64(t.ID), 10)
	b = logprob(t.Logprob).appendJSON(append(b, `":{"logprob":`...))
	b = strconv.AppendInt(append(b, `,"rank":`...), int64(rank), 10)
	b = spelledName(t.Bytes).appendJSON(append(b, `,"decoded_token":`...))
	return append(b, '}')
}
