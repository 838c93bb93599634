package loop

import (
	"cmp"
	"math"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

// sampling returns the parameters for the token that follows the sequence's own tokens
// and then a draft. They are a function of those tokens and the options alone, so they
// are the same as if the draft had been generated. Edits that differ from the
// sequence's own are kept in store.
func (s *sequence) sampling(draft []int32, store *[]kernels.Edit) kernels.Sampling {
	edits := s.edits.after(s.job.Options, s.generated(), draft, store)
	return s.samplingAt(s.generated()+len(draft), edits, s.cursor.mask(len(draft)))
}

// samplingAt returns the parameters for a place in the reply, given the edits and the grammar's mask there.
func (s *sequence) samplingAt(place int, edits []kernels.Edit, mask []uint32) kernels.Sampling {
	o := s.job.Options
	sampling := o.Sampling
	sampling.Random = random(s.job.Seed, s.choice, len(s.job.Prompt.Tokens)+place)
	sampling.Edits, sampling.SharedEdits = edits, o.biases(place)
	if mask != nil {
		sampling.Mask = mask
	}
	return sampling
}

// random keys a token's draw by the seed, the choice and the position alone.
func random(seed uint64, choice, position int) uint64 {
	return kernels.Random(kernels.Random(kernels.Random(seed, 0), choice), position)
}

// banStops makes the biases of a reply that is short of MinTokens.
func (o *Options) banStops() {
	if o.MinTokens == 0 {
		return
	}
	o.earlyBias = slices.DeleteFunc(slices.Clone(o.Bias), func(edit kernels.Edit) bool { return o.StopTokens[edit.Token] })
	for id := range o.StopTokens {
		o.earlyBias = append(o.earlyBias, kernels.Edit{Token: id, Bias: float32(math.Inf(-1)), Repetition: 1})
	}
	slices.SortFunc(o.earlyBias, func(a, b kernels.Edit) int { return cmp.Compare(a.Token, b.Token) })
}

// biases returns the edits that all of a request's replies share after so many tokens.
func (o *Options) biases(generated int) []kernels.Edit {
	if generated < o.MinTokens {
		return o.earlyBias
	}
	return o.Bias
}

// bias returns one token's edit among those, which may change nothing.
func (o *Options) bias(token int32, generated int) kernels.Edit {
	biases := o.biases(generated)
	if i, found := kernels.FindEdit(biases, token); found {
		return biases[i]
	}
	return kernels.Edit{Token: token, Repetition: 1}
}

// logitEdits are the edits of the tokens that a sequence penalises, each with its bias.
// They are kept up to date token by token.
type logitEdits struct {
	list    []kernels.Edit
	byToken map[int32]editState
}

type editState struct {
	index int // in list
	count int // of the token in the reply
}

// start makes the edits for a reply's first token.
func (e *logitEdits) start(o *Options, prompt []int32) {
	if o.Repetition != 1 {
		for _, id := range prompt {
			e.of(o, id, 0).Repetition = o.Repetition
		}
	}
}

// of returns a token's edit, which it adds if there is none.
func (e *logitEdits) of(o *Options, token int32, generated int) *kernels.Edit {
	state, ok := e.byToken[token]
	if !ok {
		if e.byToken == nil {
			e.byToken = map[int32]editState{}
		}
		state.index = len(e.list)
		e.byToken[token] = state
		e.list = append(e.list, o.bias(token, generated))
	}
	return &e.list[state.index]
}

// extend takes account of a token, with which the reply has so many.
func (e *logitEdits) extend(o *Options, token int32, generated int) {
	if o.penalises() {
		edit := e.of(o, token, generated)
		state := e.byToken[token]
		state.count++
		e.byToken[token] = state
		o.penalise(edit, state.count)
	}
	if generated == o.MinTokens {
		o.allowStops(e.list)
	}
}

// after returns the edits that a reply of so many tokens would have, once extended by
// a draft. If they differ from its present ones, they are a copy at the end of store.
func (e *logitEdits) after(o *Options, generated int, draft []int32, store *[]kernels.Edit) []kernels.Edit {
	if len(draft) == 0 || !o.penalises() {
		return e.list
	}

	first := len(*store)
	*store = append(*store, e.list...)
	for i, token := range draft {
		if slices.Contains(draft[:i], token) {
			continue
		}
		state, ok := e.byToken[token]
		if !ok {
			state.index, *store = len(*store)-first, append(*store, o.bias(token, generated))
		}
		for _, other := range draft[i:] {
			if other == token {
				state.count++
			}
		}
		o.penalise(&(*store)[first+state.index], state.count)
	}
	edits := (*store)[first:]
	if generated < o.MinTokens && generated+len(draft) >= o.MinTokens {
		o.allowStops(edits)
	}
	return edits
}

// allowStops lifts the bans on stop tokens from a sequence's edits.
func (o *Options) allowStops(edits []kernels.Edit) {
	for i, edit := range edits {
		if o.StopTokens[edit.Token] {
			edits[i].Bias = o.bias(edit.Token, o.MinTokens).Bias
		}
	}
}

func (o *Options) penalises() bool { return o.Repetition != 1 || o.Presence != 0 || o.Frequency != 0 }

// penalise sets the edit of a token that the reply holds so many times.
func (o *Options) penalise(edit *kernels.Edit, count int) {
	edit.Repetition, edit.Penalty = o.Repetition, o.Presence+float32(o.Frequency*float32(count))
}
