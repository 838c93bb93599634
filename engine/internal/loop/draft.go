package loop

import (
	"cmp"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/scheduler"
)

// MaxDraftTokens is the most tokens that a draft can have.
const MaxDraftTokens = 16

// Speculation says how the rows that a step has to spare are spent on drafts: guesses
// at a sequence's next tokens, which the step checks. The zero value turns it off.
type Speculation struct {
	Drafter Drafter
	// MaxTokens limits a draft. It is at most [MaxDraftTokens].
	MaxTokens int
}

// Drafter guesses how sequences go on. It affects only speed: a guess is kept only if
// it is the token that the model samples. Only the loop's goroutine calls it.
type Drafter interface {
	// Draft adds guesses to a step's drafts, in any order. It must not keep them. A step
	// with no rows to spare does not call it, so a sequence may have gained any number
	// of tokens since it was last shown.
	Draft(step *Drafting)
	// Forget says that a sequence has ended. The drafter may never have been shown it.
	Forget(SequenceID)
	// Close frees what the drafter holds.
	Close() error
}

// Draft is where a [Drafter] puts its guesses for one sequence.
type Draft struct {
	Sequence SequenceID
	// Tokens is the prompt and the reply so far. It only ever grows, and is read-only.
	Tokens []int32
	// Salt is the request's. What is cached under one salt must not speed up another.
	Salt string
	// Left is the most tokens that the reply may still gain.
	Left int
	// Room is how many more guesses Add may take.
	Room int

	step   *Drafting
	entry  *scheduler.Entry
	chance float32 // of the latest guess
	taken  int
	tokens [MaxDraftTokens]int32 // the guesses that Add has taken
}

// Sampling returns what the model will sample with, at the place of the next guess.
func (d *Draft) Sampling() kernels.Sampling {
	return sequenceOf(d.entry).sampling(d.tokens[:d.taken], &d.step.edits)
}

// Add offers the sequence's next guess, with the chance that it and all the guesses
// before it are right. It returns false if the guess is turned down, as all later ones
// will then be. The step may have rows for only some of those that it takes.
func (d *Draft) Add(token int32, chance float32) bool {
	// Guesses are later sorted by chance, which must keep those of one draft in order.
	d.chance = min(d.chance, chance)
	seq := sequenceOf(d.entry)
	if d.Room == 0 || seq.job.Options.StopTokens[token] || !d.step.pays(d.chance) || !seq.cursor.guess(token) {
		d.Room = 0
		return false
	}
	d.tokens[d.taken] = token
	d.Room, d.taken = d.Room-1, d.taken+1
	d.step.guesses = append(d.step.guesses, guess{d.entry, token, d.chance})
	return true
}

type guess struct {
	entry  *scheduler.Entry
	token  int32
	chance float32 // that it will be accepted
}

// Drafting is the state of one step's choice of guesses. Its memory serves step after step.
type Drafting struct {
	Drafts []Draft

	costs    scheduler.Costs
	freeRows bool    // a test wants every guess that fits
	rows     int     // in the step so far
	expected float32 // how many of those rows are expected to be of use
	invested float32 // the time that the drafter has spent
	guesses  []guess
	edits    []kernels.Edit // the memory behind the edits of [Draft.Sampling]
}

// Invest asks whether to spend time on making so many more guesses, whose chances are expected
// to add up to gain. If it returns true, the time counts as spent.
func (d *Drafting) Invest(cost float64, guesses int, gain float32) bool {
	rows, expected := d.rows+len(d.guesses), d.expected
	for _, g := range d.guesses {
		expected += g.chance
	}
	if !d.freeRows && (expected+gain)*d.stepCost(rows) <= expected*(d.stepCost(rows+guesses)+float32(cost)) {
		return false
	}
	d.invested += float32(cost)
	return true
}

// pays says whether one more row, for a guess with this chance, raises the tokens that
// the step is expected to give in a unit of time.
func (d *Drafting) pays(chance float32) bool {
	const minChance = 0.15 // below this a guess is not worth the sampling of its row
	return d.freeRows || chance >= minChance && (d.expected+chance)*d.stepCost(d.rows) > d.expected*d.stepCost(d.rows+1)
}

func (d *Drafting) stepCost(rows int) float32 {
	return d.invested + float32(d.costs.Products(rows, rows))
}

// draft adds guesses to a plan, likeliest first, for as long as they pay.
func (l *Loop) draft(plan *scheduler.Plan) {
	speculation, d := &l.config.Speculation, &l.drafting
	if speculation.Drafter == nil || len(plan.Entries) == 0 {
		return
	}
	*d = Drafting{costs: l.config.Costs, freeRows: l.config.Hooks.FreeRows(), Drafts: d.Drafts[:0], guesses: d.guesses[:0], edits: d.edits[:0]}
	for _, entry := range plan.Entries {
		d.rows += entry.Count
	}
	d.expected = float32(d.rows)
	// A step that is bound by arithmetic, or that encodes a picture, has no time to spare.
	const almostCertain = 0.99
	if !d.pays(almostCertain) || len(plan.Encodes) > 0 && !d.freeRows {
		return
	}

	for i := range plan.Entries {
		d.open(&plan.Entries[i], speculation.MaxTokens)
	}
	speculation.Drafter.Draft(d)
	clear(d.Drafts)

	slices.SortStableFunc(d.guesses, func(a, b guess) int { return cmp.Compare(b.chance, a.chance) })
	for _, g := range d.guesses {
		if !d.pays(g.chance) {
			break
		}
		if l.scheduler.Draft(g.entry, g.token) {
			d.rows, d.expected = d.rows+1, d.expected+g.chance
		}
	}
}

// open starts a draft for an entry, if the step samples its sequence's next token.
func (d *Drafting) open(entry *scheduler.Entry, maxTokens int) {
	seq := sequenceOf(entry)
	// A reply's last token is not worth guessing, since no row follows it.
	left := seq.job.Prompt.MaxTokens - seq.generated()
	room := min(maxTokens, left-1)
	if room > 0 && seq.saved == nil && entry.Offset+entry.Count == len(seq.Tokens) {
		d.Drafts = append(d.Drafts, Draft{Sequence: seq.id, Tokens: seq.Tokens, Salt: seq.Salt, Left: left, Room: room, step: d, entry: entry, chance: 1})
	}
}
