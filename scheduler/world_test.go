package scheduler_test

import (
	"cmp"
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kvcache"
	"github.com/stoic-llm/stoic/scheduler"
)

// world plays the engine and the device around a scheduler, and checks each plan.
// Its memory records which salt and tokens each slot was computed from.
type world struct {
	told      watcher
	t         require.TestingT
	config    scheduler.Config
	scheduler *scheduler.Scheduler
	memory    map[[2]int]string // by page and slot
	states    map[int32]string  // likewise, by slot of state
	live      []*sequence       // in order of arrival
	// batch, unless nil, is the request that new sequences join.
	batch *request

	encoded map[scheduler.Digest]int // the tokens of each kept encoding
	tower   scheduler.Encode         // the latest

	// guess, unless nil, gives the draft for a sequence of so many tokens.
	guess func(length int) []int32
	// pause, unless nil, says whether a sequence must wait after its new token.
	pause func() bool

	oldest *sequence
	idled  int // steps since the oldest became that, or advanced

	cost float64 // of the latest step

	steps, computed, preemptions, encodings, evictions, accepted, rejected, sittings int
}

// request totals its sequences' tokens, and the rows that they computed a second time.
type request struct{ tokens, recomputed int }

// costs has a step of up to four rows take one unit, as on a CPU.
type costs struct{}

func (costs) Products(rows, _ int) float64 { return max(1, float64(rows)/4) }

func (costs) Attention(offset, count int) float64 { return float64(count*(2*offset+count)) / 8000 }

// watcher keeps the pages that it has been told are cached.
type watcher map[kvcache.Name]scheduler.Page

func (w watcher) Stored(page scheduler.Page) { w[page.Name] = page }
func (w watcher) Evicted(name kvcache.Name)  { delete(w, name) }

func (w *world) checkWatcher() {
	told, cache := w.told, w.scheduler.Cache()
	require.Len(w.t, told, cache.Published())
	for name, page := range told {
		if _, cached := cache.Lookup(name); !cached || name != page.Parent.Child(page.Tokens, page.Pictures...) {
			require.FailNow(w.t, "the watcher was told of a page that is not cached")
		}
	}
}

type sequence struct {
	scheduler.Sequence
	request    *request
	prompt     int // its length at first
	length     int // at which it ends
	nextOutput int
	reached    int // the most tokens that it has had in pages
	cached     int // at its first step; -1 before
}

func newWorld(t require.TestingT, config scheduler.Config) *world {
	config.Costs = costs{}
	w := &world{t: t, config: config, scheduler: scheduler.New(config), memory: map[[2]int]string{}, states: map[int32]string{}, encoded: map[scheduler.Digest]int{}, told: watcher{}}
	w.scheduler.Watch(w.told)
	return w
}

func (w *world) add(prompt []int32, salt string, generate int, score bool, pictures ...scheduler.Picture) *sequence {
	r := &sequence{request: cmp.Or(w.batch, new(request)), prompt: len(prompt), length: len(prompt) + generate, cached: -1}
	r.request.tokens += len(prompt)
	if !score {
		r.nextOutput = len(prompt) - 1
	}
	r.Sequence = scheduler.Sequence{Tokens: slices.Clone(prompt), Pictures: pictures, Request: r.request, Salt: salt, Wanted: r.nextOutput, Owner: r}
	w.live = append(w.live, r)
	w.scheduler.Add(&r.Sequence)
	return r
}

func (w *world) remove(r *sequence) {
	w.scheduler.Remove(&r.Sequence)
	w.live = slices.DeleteFunc(w.live, func(other *sequence) bool { return other == r })
}

func (w *world) slot(entry scheduler.Entry, token int) [2]int {
	return [2]int{int(entry.Pages[token/w.config.PageSize]), token % w.config.PageSize}
}

// contents spells, for each token, all that its keys and values depend on.
func contents(entry scheduler.Entry) func(token int) string {
	seq := entry.Sequence
	spelled := []byte(seq.Salt + ":")
	for _, token := range slices.Concat(seq.Tokens, entry.Draft) {
		spelled = append(spelled, byte(token), byte(token>>8))
	}
	for _, picture := range seq.Pictures {
		for i := range picture.Tokens {
			at := len(seq.Salt) + 1 + 2*(picture.Offset+i)
			spelled[at], spelled[at+1] = byte(i), 0x80|picture.Digest[0]
		}
	}
	whole := string(spelled)
	return func(token int) string { return whole[:len(seq.Salt)+1+2*(token+1)] }
}

// step runs one step, and returns whose entries it had. One that fails leaves
// rubbish wherever it was to write.
func (w *world) step(fail bool) []*sequence {
	plan := w.schedule()
	w.steps, w.preemptions = w.steps+1, w.preemptions+plan.Preempted
	w.draft(plan)
	var ran []*sequence
	rows, writers := w.encode(plan), map[int]*sequence{}
	attention := 0.0
	for _, entry := range plan.Entries {
		r := entry.Sequence.Owner.(*sequence)
		attention += costs{}.Attention(entry.Offset, entry.Count)
		ran, rows = append(ran, r), rows+entry.Count
		require.True(w.t, entry.Count > 0 || len(r.Pictures) > 0)
		for _, picture := range r.Pictures {
			if max(picture.Offset, entry.Offset) < min(picture.Offset+picture.Tokens, entry.Offset+entry.Count) {
				require.Contains(w.t, w.encoded, picture.Digest, "a row's picture is not encoded")
			}
		}
		if r.cached < 0 {
			r.cached = entry.Offset
		}
		content := contents(entry)
		for token := range entry.Offset {
			if content(token) != w.memory[w.slot(entry, token)] {
				require.FailNow(w.t, "a sequence reads other content", "at token %d", token)
			}
		}
		for token := entry.Offset; token < entry.Offset+entry.Count; token++ {
			writers[w.slot(entry, token)[0]] = r
		}
	}
	require.LessOrEqual(w.t, rows, w.config.TokenBudget)
	w.cost = costs{}.Products(rows, 0) + attention
	running, waiting, pages := w.scheduler.Load()
	require.LessOrEqual(w.t, running, w.config.MaxSequences)
	held := map[int32]bool{}
	for _, r := range w.live {
		_, own, _ := r.State()
		if r.Paused && len(own) > 0 {
			w.sittings++
		}
		for _, page := range own {
			held[page] = true
			if writer, written := writers[int(page)]; written && writer != r {
				require.FailNow(w.t, "a page that is being written has a second user")
			}
		}
	}

	w.recur(plan, fail)
	for _, entry := range plan.Entries {
		content := contents(entry)
		for token := entry.Offset; token < entry.Offset+entry.Count; token++ {
			if w.memory[w.slot(entry, token)] = content(token); fail {
				w.memory[w.slot(entry, token)] = "rubbish"
			}
		}
	}
	require.Equal(w.t, []int{len(w.live), len(held)}, []int{running + waiting, pages}, "a sequence or page leaked")

	if fail {
		w.scheduler.ForgetEncodings()
		clear(w.encoded)
		w.tower = scheduler.Encode{}
		for _, r := range ran {
			w.remove(r)
		}
		return ran
	}
	w.computed += rows
	unneeded := 0
	for i, entry := range plan.Entries {
		kept := len(entry.Pages)
		if w.deliver(ran[i], entry); len(entry.Draft) > 0 {
			kept = (ran[i].nextOutput + w.config.PageSize - 1) / w.config.PageSize
		}
		unneeded += len(entry.Pages) - kept
		w.account(ran[i], entry)
	}
	w.scheduler.Commit(plan)
	w.checkWatcher()
	_, _, pages = w.scheduler.Load()
	require.Equal(w.t, len(held)-unneeded, pages, "a wrong draft keeps a page")
	for _, r := range ran {
		if len(r.Tokens) == r.length {
			w.remove(r)
		}
	}
	return ran
}

// recur plays the recurrent layers, and checks the rules for slots that devices rely on.
func (w *world) recur(plan *scheduler.Plan, fail bool) {
	readers, written := map[int32]int{}, map[int32]bool{}
	for _, entry := range plan.Entries {
		if w.config.States > 0 && entry.Offset > 0 {
			require.Equal(w.t, contents(entry)(entry.Offset-1), w.states[entry.State], "a sequence starts from another state")
			readers[entry.State]++
		}
	}
	for _, entry := range plan.Entries {
		end := entry.Offset
		for _, save := range entry.Saves {
			inPlace := entry.Offset > 0 && save.Slot == entry.State && readers[save.Slot] == 1
			require.True(w.t, save.End > end && !written[save.Slot] && (readers[save.Slot] == 0 || inPlace), "a slot has two uses")
			if end, written[save.Slot], w.states[save.Slot] = save.End, true, contents(entry)(save.End-1); fail {
				w.states[save.Slot] = "rubbish"
			}
		}
		require.True(w.t, w.config.States == 0 || end == entry.Offset+entry.Count, "the last row's state is not saved")
	}
}

// schedule makes a plan, and checks the argument for progress.
func (w *world) schedule() *scheduler.Plan {
	var oldest *sequence
	leastAge, computed, paused := math.MaxInt, 0, false
	for _, r := range w.live {
		paused = paused || r.Paused
		if age, _, tokens := r.State(); age > 0 && age < leastAge {
			oldest, leastAge, computed = r, age, tokens
		}
	}
	plan := w.scheduler.Schedule(0)
	require.Equal(w.t, oldest == nil, len(w.live) == 0)
	require.True(w.t, paused || plan.Empty() == (oldest == nil), "a plan is empty although no sequence is paused")
	if oldest == nil {
		return plan
	}
	_, pages, kept := oldest.State()
	require.True(w.t, len(pages) > 0 && kept >= computed, "the oldest sequence does not run, or was preempted")

	advances := slices.ContainsFunc(plan.Entries, func(e scheduler.Entry) bool { return e.Sequence == &oldest.Sequence && e.Count > 0 })
	if oldest != w.oldest {
		w.oldest, w.idled = oldest, 0
	}
	w.idled++
	if advances || oldest.Paused {
		w.idled = 0
	}
	require.LessOrEqual(w.t, w.idled, w.patience(), "the oldest sequence stands still")
	return plan
}

// patience is the most steps in a row that may give the oldest sequence no row. With
// pictures, it may wait for two others to be encoded, and then for its own.
func (w *world) patience() int {
	if w.config.Stages == 0 {
		return 1
	}
	return 3 * (2*w.config.Stages + 1)
}

// account checks the bound on recomputation.
func (w *world) account(r *sequence, entry scheduler.Entry) {
	end := min(entry.Offset+entry.Count, r.nextOutput)
	r.request.recomputed += max(0, min(end, r.reached)-entry.Offset)
	r.request.tokens += max(0, end-max(r.reached, r.prompt))
	r.reached = max(r.reached, end)
	require.LessOrEqual(w.t, float64(r.request.recomputed), (3+math.Log2(float64(w.config.Pages)))*float64(r.request.tokens))
}

// draft offers each sequence's guesses, even after one has been refused.
func (w *world) draft(plan *scheduler.Plan) {
	for i := range plan.Entries {
		entry := &plan.Entries[i]
		if w.guess == nil || entry.Offset+entry.Count < len(entry.Sequence.Tokens) {
			continue
		}
		guesses, taken := w.guess(len(entry.Sequence.Tokens)), 0
		for _, token := range guesses {
			if w.scheduler.Draft(entry, token) {
				taken++
			}
		}
		require.True(w.t, slices.Equal(guesses[:taken], entry.Draft))
	}
}

// encode plays the vision tower, and returns the least that its work must cost:
// the last stage may overrun the budget.
func (w *world) encode(plan *scheduler.Plan) (cost int) {
	for _, digest := range plan.Evicted {
		require.Contains(w.t, w.encoded, digest)
		delete(w.encoded, digest)
		w.evictions++
	}
	for i, run := range plan.Encodes {
		require.NotContains(w.t, w.encoded, run.Picture.Digest, "a kept picture is encoded again")
		if run.From > 0 {
			require.Equal(w.t, w.tower.Picture.Digest, run.Picture.Digest)
			require.Equal(w.t, w.tower.To, run.From)
		}
		if w.tower = run; run.To == w.config.Stages {
			w.encoded[run.Picture.Digest] = run.Picture.Tokens
			w.encodings++
		}
		if cost += (run.To - run.From) * run.Picture.StageCost; i == len(plan.Encodes)-1 {
			cost -= run.Picture.StageCost - 1
		}
	}
	kept := 0
	for _, tokens := range w.encoded {
		kept += tokens
	}
	require.LessOrEqual(w.t, kept, w.config.EncodingTokens)
	return cost
}

func (w *world) deliver(r *sequence, entry scheduler.Entry) {
	for row := entry.FirstOutput; row < entry.Offset+entry.Count-len(entry.Draft); row++ {
		require.Equal(w.t, r.nextOutput, row, "an output was skipped or repeated")
		r.nextOutput++
	}
	if r.nextOutput < len(r.Tokens) {
		return
	}
	r.Tokens, r.Paused = append(r.Tokens, tokenAt(len(r.Tokens))), w.pause != nil && w.pause()
	for _, token := range entry.Draft {
		if token != r.Tokens[len(r.Tokens)-1] || len(r.Tokens) == r.length {
			w.rejected++
			break
		}
		r.Tokens, r.nextOutput = append(r.Tokens, tokenAt(len(r.Tokens))), r.nextOutput+1
		w.accepted++
	}
}

// tokenAt is the model. Few distinct tokens make replies collide with later prompts.
func tokenAt(position int) int32 { return int32(position % 2) }

// drain runs until idle. schedule fails the test if the oldest sequence stands still.
func (w *world) drain() {
	for len(w.live) > 0 {
		for _, r := range w.live {
			r.Paused = false
		}
		w.step(false)
	}
	w.step(false)
	held, _ := w.scheduler.StateLoad()
	require.Zero(w.t, held, "a slot of state leaked")
}
