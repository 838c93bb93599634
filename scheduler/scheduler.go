// Package scheduler decides which tokens of which sequences run next. It has no
// clock, goroutines or I/O. It is one of the engine's parts, not an API.
//
// Requests share the slots, the pages, each step's rows and the vision tower. Within a
// request, sequences start in order and are preempted in reverse, so only its last
// running one can be part-way through a prompt.
//
// Every sequence finishes. One gets its age when it first comes to the front of its
// request's queue, so finitely many are older, and a batch's later choices are younger
// than a request that arrives meanwhile. The oldest is admitted at any cost, fits in the
// cache alone, and is never preempted. It advances in at least every second step, unless
// it is paused or waits for the tower, which encodes at most two other pictures first.
//
// Recomputation is bounded. A request is preempted for holding much only while the rows
// that it has recomputed are at most half of its tokens. After that, each preemption is a
// strike, which doubles the free pages that the sequence needs to start again, so it has
// at most 1+log2(Pages) of them. A request therefore recomputes under 3+log2(Pages)
// times its tokens, whatever else arrives.
//
// Drafts get only the rows, pages and slots that a finished plan leaves, and Commit frees the
// pages of wrong guesses. So drafts displace no token and preempt no sequence.
//
//	request.go    the sequences of a request, and the line that requests wait in
//	admission.go  who gets slots and pages, and who gives them up
//	prefix.go     what a sequence takes from the prefix cache, and gives to it
//	states.go     the slots and snapshots of recurrent state
//	rows.go       who gets a step's rows
//	budget.go     how many rows a step has
//	encodings.go  the vision tower's stages, and the pictures that it has encoded
package scheduler

import (
	"container/list"

	"github.com/stoic-llm/stoic/kvcache"
)

// Config bounds a scheduler. Its numbers are positive, where they are needed.
type Config struct {
	Pages         int
	PageSize      int
	MaxSequences  int // running at once; at most TokenBudget, since each needs a row
	TokenBudget   int // rows in a step
	PrefixCaching bool
	Costs         Costs
	// Whole gives a sequence all its rows in one step, as attention in both directions needs.
	// None may then be longer than TokenBudget, or be extended.
	Whole bool

	// States is the number of slots of recurrent state: 0, or at least MaxSequences.
	States int

	// Only sequences with pictures need these.
	Stages         int // in the encoding of a picture
	EncodingTokens int // the most rows in all kept encodings; enough for any one picture
}

// Scheduler is not safe for concurrent use.
type Scheduler struct {
	watcher  Watcher // may be nil
	config   Config
	cache    *kvcache.Cache
	states   *kvcache.Cache
	atBranch []bool // by slot: its snapshot was taken where prompts branch
	requests map[any]*request
	running  []*Sequence // oldest first
	line     []*Sequence // the first waiting sequence of each request, oldest first
	waiting  int
	lastAge  int

	encodings encodings
	turns     turns
	plan      Plan
	budget    budget
}

// New returns a scheduler with an empty cache.
func New(config Config) *Scheduler {
	return &Scheduler{
		config: config, cache: kvcache.New(config.Pages), requests: map[any]*request{},
		states: kvcache.New(config.States), atBranch: make([]bool, config.States),
	}
}

// Load returns the numbers of running and waiting sequences and of held pages.
func (s *Scheduler) Load() (running, waiting, pages int) {
	return len(s.running), s.waiting, s.config.Pages - s.cache.Free()
}

// Add queues a sequence, which must never outgrow the whole cache.
func (s *Scheduler) Add(seq *Sequence) {
	if s.requests[seq.Request] == nil {
		s.requests[seq.Request] = new(request)
	}
	seq.request, seq.prompt = s.requests[seq.Request], len(seq.Tokens)
	seq.request.tokens += seq.prompt
	s.changeQueue(seq.request, func(queue *list.List) { seq.place = queue.PushBack(seq) })
}

// Remove ends a sequence. Its published pages stay until they are evicted.
func (s *Scheduler) Remove(seq *Sequence) {
	if seq.place != nil {
		s.dequeue(seq)
	} else {
		s.stop(seq)
	}
	if r := seq.request; len(r.running)+r.queue.Len() == 0 {
		delete(s.requests, seq.Request)
	}
	s.encodings.abandon(seq)
	seq.names = nil
}

// Schedule plans the next step. neighbour is the least [Scheduler.StreamCost] of the
// device's other models that have streams, or 0 if none has.
//
// The plan is empty only if there is no sequence, or one is paused. After the step,
// either Commit the plan, or Remove all of its sequences and call ForgetEncodings.
func (s *Scheduler) Schedule(neighbour float64) *Plan {
	clear(s.plan.Entries)
	s.plan = Plan{Entries: s.plan.Entries[:0]}
	s.admitOldest()
	s.grow()
	s.shareRows(neighbour)
	for _, seq := range s.running {
		if seq.planned {
			s.plan.Entries = append(s.plan.Entries, Entry{
				Sequence: seq, Offset: seq.computed, Count: seq.rows, Pages: seq.pages, FirstOutput: min(seq.Wanted, seq.end()),
			})
		}
		seq.planned, seq.rows = false, 0
	}
	if s.recurrent() {
		s.planSaves()
	}
	return &s.plan
}

// Draft adds a row for a guessed token to an entry of the latest plan, which must
// hold its sequence's last row. It returns false if there is no budget, page or slot of state for
// the row, and then does so for the entry's later guesses too.
func (s *Scheduler) Draft(entry *Entry, token int32) bool {
	seq := entry.Sequence
	full := entry.Offset+entry.Count == len(seq.pages)*s.config.PageSize
	if s.budget.left == 0 || full && s.cache.Free() == 0 || s.recurrent() && !s.saveApart(seq, entry.Offset+entry.Count+1) {
		return false
	}
	entry.Saves = seq.state.saves
	if full {
		seq.pages = append(seq.pages, s.cache.Allocate())
	}
	seq.draft = append(seq.draft[:len(entry.Draft)], token)
	entry.Count, entry.Pages, entry.Draft = entry.Count+1, seq.pages, seq.draft
	s.budget.left--
	return true
}

// Commit records that a plan's step succeeded, and publishes the pages it filled.
// Call it after appending the step's tokens, and before removing any sequence.
// A draft's rows count as computed as far as they agree with those tokens. The keys
// and values of the others lie past the sequence's end, so they are overwritten
// before anything reads them.
func (s *Scheduler) Commit(plan *Plan) {
	for _, entry := range plan.Entries {
		seq := entry.Sequence
		seq.computed += entry.Count - len(entry.Draft)
		if len(entry.Draft) > 0 {
			s.keepAccepted(seq, entry.Draft)
		}
		seq.account(entry.Offset)
		seq.Wanted = max(seq.Wanted, seq.computed)
		names := s.names(seq)
		for i := entry.Offset / s.config.PageSize; i < min(len(names), seq.computed/s.config.PageSize); i++ {
			s.publish(seq, i)
		}
		s.commitSaves(seq, &entry)
	}
}

// keepAccepted keeps the rows of a draft that proved right, and frees the pages past
// them. As without a draft, the sequence's last token is left for the next step.
func (s *Scheduler) keepAccepted(seq *Sequence, draft []int32) {
	for len(draft) > 0 && seq.computed+1 < len(seq.Tokens) && draft[0] == seq.Tokens[seq.computed] {
		seq.computed, draft = seq.computed+1, draft[1:]
	}
	kept := s.pagesFor(seq.computed)
	s.cache.Release(seq.pages[kept:])
	seq.pages = seq.pages[:kept]
}

func (s *Scheduler) pagesFor(tokens int) int {
	return (tokens + s.config.PageSize - 1) / s.config.PageSize
}
