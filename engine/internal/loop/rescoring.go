package loop

import (
	"cmp"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

// For processed scores, a prompt's tokens after its LogprobStart count as a reply. Each is
// scored with the penalties, biases and mask that it would have been drawn with.

// promptOutput asks a step's row, which holds the prompt's token at an index, for the score of
// the next token. A sequence's calls come once for each index, in order. Edits are kept in store.
func (s *sequence) promptOutput(row, index int, store *[]kernels.Edit) kernels.Output {
	o, p := s.job.Options, s.job.Prompt
	out := o.PromptOutput
	out.Row, out.Token = row, p.Tokens[index+1]
	if !out.Scores.Processed {
		return out
	}
	context, reply := p.Tokens[:p.LogprobStart+1], p.Tokens[p.LogprobStart+1:index+1]
	out.Sampling = o.Sampling
	out.Sampling.SharedEdits, out.Sampling.Edits = s.known.next(o, context, reply, store)
	if len(reply) < len(p.Masks) {
		out.Sampling.Mask = p.Masks[len(reply)]
	}
	return out
}

// knownEdits are the edits of a reply whose tokens are known. A step has hundreds of its rows,
// and a copy of all the edits for each could take gigabytes. So rows share a copy, and each lists
// only the edits that have changed since.
type knownEdits struct {
	edits  logitEdits
	shared []kernels.Edit // the edits and biases after so many tokens of the reply:
	copied int
}

// next returns the edits that follow a reply, which is empty or a token longer than in the last call.
func (r *knownEdits) next(o *Options, context, reply []int32, store *[]kernels.Edit) (shared, own []kernels.Edit) {
	const rowsPerCopy = 64
	generated := len(reply)
	if !o.penalises() {
		return o.biases(generated), nil
	}
	if generated == 0 {
		r.edits = logitEdits{}
		r.edits.start(o, context)
	} else {
		r.edits.extend(o, reply[generated-1], generated)
	}
	if generated%rowsPerCopy == 0 || generated == o.MinTokens {
		// A token's own edit includes its bias, and being first, is the one that stays.
		all := slices.Concat(r.edits.list, o.biases(generated))
		slices.SortStableFunc(all, func(a, b kernels.Edit) int { return cmp.Compare(a.Token, b.Token) })
		r.shared, r.copied = slices.CompactFunc(all, func(a, b kernels.Edit) bool { return a.Token == b.Token }), generated
	}
	first, recent := len(*store), reply[r.copied:]
	for i, token := range recent {
		if !slices.Contains(recent[:i], token) {
			*store = append(*store, *r.edits.of(o, token, generated))
		}
	}
	return r.shared, (*store)[first:]
}
