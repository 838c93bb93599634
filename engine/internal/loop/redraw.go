package loop

import (
	"context"
	"errors"
	"slices"

	"github.com/stoic-llm/stoic/engine/internal/grammar"
	"github.com/stoic-llm/stoic/kernels"
)

// savedReply is a reply that a sequence checks, and does not generate. To the scheduler its
// tokens are more of the prompt, whose outputs are wanted. So they are cut into steps, cached
// and preempted as a prompt is, and a model with recurrent state saves none for each row.
type savedReply struct {
	// tokens are those that another token could follow, so an honest reply's last is not among them.
	tokens []int32
	// masks has one for each place, from before the first token to after the last, or none without a grammar.
	masks [][]uint32
}

// Redraw has a choice check saved tokens: it is drawn anew at each of their places, and ends with
// the first token that is not the saved one. Ids from vocabulary on are not the model's. Call it before Submit.
func (j *Job) Redraw(ctx context.Context, choice int, saved []int, vocabulary int) error {
	o, reply := j.Options, &savedReply{}
	for place, id := range saved {
		if id < 0 || id >= vocabulary || j.finishWith(int32(id), place+1) != "" {
			break
		}
		reply.tokens = append(reply.tokens, int32(id))
	}
	const perToken, perMask = 8, 24
	if err := o.Account.Take(ctx, int64(4*len(j.Prompt.Tokens)+(perToken+perMask)*len(reply.tokens))); err != nil {
		return err
	}
	switch err := reply.findMasks(ctx, j); {
	case errors.Is(err, grammar.ErrNoToken): // only generating shows whether the model comes to this dead end
		return nil
	case err != nil:
		return err
	}
	seq := j.sequences[choice]
	seq.saved, seq.Tokens = reply, slices.Concat(j.Prompt.Tokens, reply.tokens)
	return nil
}

// findMasks follows the tokens through the job's grammar, and drops them from the first that it bans.
func (r *savedReply) findMasks(ctx context.Context, j *Job) (err error) {
	if constraint := j.Prompt.Constraint; constraint != nil {
		r.masks, err = constraint.Masks(ctx, r.tokens, func(bytes int64) error { return j.Options.Account.Take(ctx, bytes) })
		r.tokens = r.tokens[:len(r.masks)-1]
	}
	return err
}

// redrawing returns the parameters for the token at a place of the saved reply. It must be called
// once for each place, in order.
func (s *sequence) redrawing(place int, store *[]kernels.Edit) kernels.Sampling {
	var mask []uint32
	if s.saved.masks != nil {
		mask = s.saved.masks[place]
	}
	sampling := s.samplingAt(place, nil, mask)
	sampling.SharedEdits, sampling.Edits = s.known.next(s.job.Options, s.job.Prompt.Tokens, s.saved.tokens[:place], store)
	return sampling
}

// check returns why the token that was drawn at a place of the saved reply is the last, if it is.
func (s *sequence) check(place int, token int32) Finish {
	finish := s.job.finishWith(token, place+1)
	if finish == "" && (place == len(s.saved.tokens) || token != s.saved.tokens[place]) {
		return FinishLength
	}
	return finish
}
