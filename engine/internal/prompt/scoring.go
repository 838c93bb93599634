package prompt

import (
	"context"
	"errors"
	"slices"

	"github.com/stoic-llm/stoic/engine/internal/grammar"
)

// logprobStart takes the prompt's length, as SGLang does, and -1 for its last token.
func (r *Request) logprobStart(tokens int) (int, error) {
	const param = "logprob_start_len"
	switch start := r.LogprobStart; {
	case start == nil:
		return 0, nil
	case *start > tokens:
		return 0, Invalid(param, "%s is %d, but the prompt has only %d tokens", param, *start, tokens)
	case *start >= 0 && *start < tokens:
		return *start, nil
	}
	return tokens - 1, nil
}

// replyMasks returns the masks of the tokens that are rescored. The last is that of a stop token,
// or of one that the grammar bans, and any further tokens are free.
func (p *Prompt) replyMasks(ctx context.Context, r *Request) ([][]uint32, error) {
	if !r.Rescores || p.Constraint == nil {
		return nil, nil
	}
	reply := p.Tokens[p.LogprobStart+1:]
	if stop := slices.IndexFunc(reply, func(id int32) bool { return r.StopTokens[id] }); stop >= 0 {
		reply = reply[:stop]
	}
	const perMask = 24
	if err := r.Account.Take(ctx, perMask*int64(len(reply))); err != nil {
		return nil, err
	}
	// Each token may have a mask of its own, so these are held to the limit on a reply's memory.
	masks, err := p.Constraint.Masks(ctx, reply, r.Account.Grow)
	if errors.Is(err, grammar.ErrNoToken) { // the reply has come to a dead end
		return masks, nil
	}
	return masks, err
}

// Masks follows a known reply, without stop tokens, so that its steps never wait for a mask. It
// returns the mask before each token and after the last, but ends at a token that is banned, or
// at an error. Each is paid for, since they are kept even if the grammar's cache drops them.
func (c *Constraint) Masks(ctx context.Context, reply []int32, pay func(bytes int64) error) (masks [][]uint32, err error) {
	state, paid := c.Start, map[*uint32]bool{}
	masks = append(make([][]uint32, 0, len(reply)+1), state.Mask)
	for _, token := range reply {
		if !state.Allows(token) {
			break
		}
		if state, err = c.Grammar.Next(ctx, state, token); err != nil {
			return masks, err
		}
		if mask := state.Mask; len(mask) > 0 && !paid[&mask[0]] {
			paid[&mask[0]] = true
			if err := pay(4 * int64(len(mask))); err != nil {
				return masks, err
			}
		}
		masks = append(masks, state.Mask)
	}
	return masks, nil
}
