package scheduler

import (
	"container/list"

	"github.com/stoic-llm/stoic/kvcache"
)

// Sequence is one choice of one request.
type Sequence struct {
	// Tokens is the prompt, and then what its owner appends after each step
	// that computes its last row: one token, and one more for each draft token
	// that proved right.
	Tokens []int32
	// Pictures lie in the prompt, in order.
	Pictures []Picture
	// Request is any comparable value. Sequences with the same one are one request,
	// and have one share of the scheduler between them.
	Request any
	// Salt confines cache hits to sequences with the same one.
	Salt string
	// Adapter does so too. It is zero for none.
	Adapter Adapter
	// Wanted is the first row whose output is still wanted. It starts as the
	// prompt's last row, or as 0 to score the prompt, and Commit advances it. Earlier
	// rows may come from the cache, and give no output when they are recomputed.
	Wanted int
	// Paused leaves the sequence's last row out of plans. Its owner may set it after a
	// step that computed its last row, and must clear it later, since other sequences
	// may be waiting for its pages.
	Paused bool
	// Owner is for the caller; the scheduler ignores it.
	Owner any

	request *request
	prompt  int           // its length when it was added
	age     int           // lower is older; 0 until it comes to the front of its request's queue
	place   *list.Element // in that queue, while it waits
	cached  int           // the tokens that the prefix cache had at its first turn in the line; -1 before
	strikes int           // the times that it was preempted while its request was overdrawn

	computed int            // tokens whose keys and values are in pages
	reached  int            // the most that computed has been
	pages    []int32        // empty unless running
	borrowed int            // how many of the first pages are counted for other sequences that hold them
	names    []kvcache.Name // of the first full pages of Tokens
	draft    []int32        // the memory behind its entries' drafts
	state    state

	// These are set only while a plan is being made.
	planned bool // it gets an entry
	rows    int
}

// end is the first row that is neither computed nor planned.
func (seq *Sequence) end() int { return seq.computed + seq.rows }

// ready is how many of the sequence's rows can be computed now.
func (seq *Sequence) ready() int {
	if seq.Paused {
		return len(seq.Tokens) - 1
	}
	return len(seq.Tokens)
}

// streaming says that the sequence is generating, and lacks only its last row.
func (seq *Sequence) streaming() bool {
	return len(seq.Tokens) > seq.prompt && seq.computed == len(seq.Tokens)-1
}

// picturesAhead returns the pictures that have rows left to plan.
func (seq *Sequence) picturesAhead() []Picture {
	pictures := seq.Pictures
	for len(pictures) > 0 && pictures[0].Offset+pictures[0].Tokens <= seq.end() {
		pictures = pictures[1:]
	}
	return pictures
}

// Adapter identifies a LoRA adapter, which changes a sequence's keys and values.
type Adapter struct {
	Name   string
	Digest Digest
}

// Digest identifies a picture or an adapter by its content.
type Digest = [32]byte

// Picture is a run of a prompt's rows that come from a picture's encoding.
type Picture struct {
	Offset, Tokens int
	Digest         Digest
	// StageCost is what one stage of encoding it takes from a step's budget.
	StageCost int
	// Owner is for the caller; the scheduler ignores it.
	Owner any
}

// Plan is one step's work. It is valid until the next call of Schedule.
type Plan struct {
	// The step drops the Evicted encodings first, then runs Encodes in order, and
	// then computes Entries, which are oldest first.
	Evicted []Digest
	Encodes []Encode
	Entries []Entry
	// Preempted counts the sequences that lost their pages to make room.
	Preempted int
}

// Empty says that there is no step to run. A plan that only preempts is not empty, since
// the next one may use the room.
func (p *Plan) Empty() bool { return len(p.Evicted)+len(p.Encodes)+len(p.Entries)+p.Preempted == 0 }

// Encode is the stages From up to To of one picture's encoding. Unless From is 0, it
// continues the Encode before it, which was of a picture with the same digest.
type Encode struct {
	Picture  *Picture
	From, To int
}

// Entry is one sequence's share of a plan: the rows from Offset to Offset+Count.
// It may have none, as while the next row's picture is being encoded.
type Entry struct {
	Sequence *Sequence
	Offset   int
	Count    int
	Pages    []int32
	// FirstOutput and the entry's later rows are to be scored or sampled. It is
	// Offset+Count if no row is.
	FirstOutput int
	// Draft is the guessed tokens, if any, that follow the sequence's own. They are
	// the entry's last rows, and Count includes them.
	Draft []int32
	// The rest is for a model with recurrent layers. State is the slot that has their state
	// after Offset tokens, unless that is 0. Saves ascend, and end with the entry's last row.
	State int32
	Saves []Save
}
