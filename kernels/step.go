package kernels

import (
	"cmp"
	"slices"
)

// Step is the input of one forward pass. Its rows are the tokens of its
// sequences, laid end to end.
type Step struct {
	Tokens    []int32    // for each row
	Positions []Position // for each row
	Sequences []Sequence
	Outputs   []Output // in ascending order of row
	// Padding is how many ids at the vocabulary's end the tokenizer lacks. They
	// have their share of probability, as in transformers, but are never drawn
	// or listed.
	Padding int

	// Inputs is empty, or has for each row nil or the values that replace its token.
	Inputs [][]float32
	// Exports has room for each row of a step that exports, or nil for one that is not wanted. Collect fills it.
	Exports [][]float32
}

// Position is a row's place for RoPE: in time, down and across. For text all
// three are the same.
type Position [3]int32

// TextPosition returns the position of a token of text.
func TextPosition(n int) Position { return Position{int32(n), int32(n), int32(n)} }

// Sequence is one sequence's share of a step.
type Sequence struct {
	Offset int     // tokens already in the cache
	Count  int     // rows in this step
	Pages  []int32 // the page table, covering at least Offset+Count tokens
	// Adapter, unless it is zero, updates the products of these rows.
	Adapter Adapter

	// The rest is for a model with recurrences. State is the slot that holds their state after
	// Offset tokens, unless that is 0. Saves ascend, from above Offset to Offset+Count. Nothing else in
	// the step uses their slots, except that one may be State.
	State int32
	Saves []Save
}

// Draw, as an output's token, asks for a sample.
const Draw = -1

// MaxTop is the most alternatives that an output may ask for.
const MaxTop = 20

// Output asks for the token that follows a row.
type Output struct {
	Row      int
	Token    int32 // the token to score, or Draw
	Logprobs bool  // whether Result.Logprob and Result.Top are wanted
	Top      int   // how many of the likeliest tokens to report
	Ranked   bool  // with Logprobs: whether Result.Rank is wanted
	Scores   Scores
	Sampling Sampling // for a draw, and for processed scores
}

// Scores says what an output reports as logprobs. The zero value is the model's own
// logprobs. It never changes which token is drawn, and a token has the same score
// whether it was drawn or given.
type Scores struct {
	// Processed scores are those of the distribution that [Sampling] draws from:
	//
	//   - Logits are those after step 1, with padding ids banned. They decide Result.Top and
	//     Result.Rank, so dropped tokens are listed after the kept, and banned ones last.
	//   - Temperature 0 counts as 1, with MinP, TopK and TopP off.
	//   - A token that is banned, or that step 4 drops, scores minus infinity. A weight
	//     of 0 alone does not drop a token.
	//   - Another's logprob is (logit - top logit) / Temperature - ln(W / 2^32), where W is
	//     the sum of the kept tokens' weights.
	Processed bool
	// Logits asks for logits in place of logprobs. A processed one is logit / Temperature,
	// capped at the largest finite float32.
	Logits bool
}

// Sampling makes a token a pure function of a row's logits:
//
//  1. Edits change the logits, and Mask bans tokens.
//  2. Tokens are ranked by logit, ties going to the lowest id. At temperature 0
//     the first is the answer.
//  3. Each token weighs floor(2^32 * exp((logit - top logit) / Temperature)).
//     All sums from here on are of these integers, so their order is free.
//  4. MinP drops the tokens that weigh less than MinP * 2^32. TopK keeps the
//     first TopK of the rest. TopP keeps the fewest first of those that hold
//     at least that share of their weight, and at least one.
//  5. The kept tokens race. Each takes the time -ln(1 - u) / weight, where u is
//     Uniform(Random, id), and the first to finish is the answer.
//
// The race is Gumbel-max sampling. Since a token's luck is its own, two models with
// nearly the same distribution mostly draw the same token, which drafts rely on.
type Sampling struct {
	Temperature float32 // 0, or large enough that its inverse is finite
	TopK        int     // 0 is off
	TopP        float32 // 1 is off
	MinP        float32 // 0 is off
	Random      uint64
	Edits       []Edit // at most one for each token
	// SharedEdits are edits of the tokens that Edits lacks, in order of token. Many outputs
	// can have one list, however long it is.
	SharedEdits []Edit
	// Mask is nil, or has a bit set for each token that may be drawn, lowest
	// first. Tokens beyond its end may not.
	Mask []uint32
}

// Random returns the output at an index of SplitMix64, which takes one step for any index.
func Random(seed uint64, index int) uint64 {
	z := seed + uint64(index+1)*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// Uniform makes of Random an odd multiple of 2^-53, so that neither it nor 1 less it is 0.
func Uniform(seed uint64, index int) float64 {
	return float64(float64(int64(Random(seed, index)>>11|1)) * 0x1p-53)
}

// Edit changes one token's logit. Bias is added; the sum is divided by
// Repetition if positive and multiplied by it if not; Penalty is subtracted.
// The result is capped at the largest finite float32.
type Edit struct {
	Token      int32
	Bias       float32 // minus infinity bans the token
	Repetition float32 // 1 is off
	Penalty    float32
}

// FindEdit returns the place of a token's edit in a list that is in order of token.
func FindEdit(edits []Edit, token int32) (index int, found bool) {
	return slices.BinarySearchFunc(edits, token, func(e Edit, token int32) int { return cmp.Compare(e.Token, token) })
}

// Invalid is a result's token when the row's logits held a NaN or had no
// finite maximum, or when every token was banned from a draw or from processed scores.
const Invalid = -1

// Candidate is a token with its logprob, or what else its output's [Scores] ask for.
type Candidate struct {
	Token   int32
	Logprob float32
}

// Result answers an Output.
type Result struct {
	Candidate
	// Rank is 1 more than the number of tokens, padding aside, that have a higher logit, or
	// the same and a lower id. It is 0 unless it was wanted.
	Rank int32
	Top  []Candidate // in rank order
}
