package scheduler

import (
	"slices"
	"sort"

	"github.com/stoic-llm/stoic/kvcache"
)

// A model with recurrent layers has state beside its pages, in slots that are kept as pages are.
//
// Each running sequence owns one slot. A cached prefix serves only up to a snapshot: a slot that
// is published under the name of the page at whose end it was taken. Snapshots are large, so they
// are taken only where requests are likely to return:
//
//	near a prompt's end   the next turn repeats the prompt, perhaps but for its last few tokens
//	at a branch           another prompt was seen to share the pages up to there, or scoring starts there
//	at the latest page    the next turn may repeat the reply, and a preempted sequence resumes there
//
// The first two are a sequence's marks. The last moves along with it, and is published when it stops.
//
// Config.MaxSequences slots are reserved for running sequences, so none ever waits for its own. The
// other slots are spare, and bound all else that is held: snapshots that are being taken or
// resumed from, and the states after a draft's rows. Unheld snapshots may fill any slot, and
// are evicted least recently used first, after those that a later turn has superseded. A snapshot
// that is held only during its step may fill any slot too, since no sequence starts then;
// spareStates is negative until Commit if it took a reserved slot.

// leastGain is the number of pages that a snapshot must save to be worth a slot.
const leastGain = 2

// Save asks for a sequence's state, as it is after its first End tokens, to be left in a slot.
type Save struct {
	End  int
	Slot int32
}

// state is a running sequence's slots. It has a hold on each, for each time that it is listed.
type state struct {
	own     []int32 // its one slot, or none while it waits
	current []int32 // the slot that has its state after the computed tokens; none if that is empty
	latest  []Save  // its moving snapshot, if any
	saves   []Save  // of the latest plan
	marks   []int   // ascending
	// branches are the marks that another prompt shares.
	branches []int
	// anchor is the end of the last snapshot that it resumed from or published.
	anchor int
}

func (s *Scheduler) recurrent() bool { return s.config.States > 0 }

func (s *Scheduler) spareStates() int {
	return s.states.Free() - (s.config.MaxSequences - len(s.running))
}

// StateLoad returns the number of slots that are held, and of snapshots, held or not.
func (s *Scheduler) StateLoad() (held, snapshots int) {
	return s.config.States - s.states.Free(), s.states.Published()
}

// lastSnapshot returns how many of the named pages a snapshot covers, and its slot if any does.
func (s *Scheduler) lastSnapshot(names []kvcache.Name) (pages int, slot int32) {
	for pages = len(names); pages > 0; pages-- {
		if slot, ok := s.states.Lookup(names[pages-1]); ok {
			return pages, slot
		}
	}
	return 0, 0
}

// canResume says whether there is room to hold the snapshot that a sequence's hits end with.
func (s *Scheduler) canResume(seq *Sequence, hits []int32) bool {
	if !s.recurrent() || len(hits) == 0 {
		return true
	}
	_, slot := s.lastSnapshot(seq.names[:len(hits)])
	return s.states.Held(slot) || s.spareStates() > 0
}

// resume gives a waiting sequence the snapshot at the end of its hits, and its marks.
func (s *Scheduler) resume(seq *Sequence) {
	seq.state.anchor = seq.computed
	if pages, slot := s.lastSnapshot(seq.names[:len(seq.pages)]); pages > 0 {
		s.hold(&seq.state.current, slot)
	}
	if !s.config.PrefixCaching {
		return
	}
	promptEnd := s.pagesNearPromptEnd(seq)
	if promptEnd > len(seq.pages) {
		s.mark(seq, promptEnd)
	}
	if branch := min(len(s.cachedPages(seq)), promptEnd); branch >= len(seq.pages)+leastGain {
		s.markBranch(seq, branch)
	}
	// A prompt that is scored from some token on is likely to return with another ending.
	if scored := seq.Wanted / s.config.PageSize; scored < promptEnd && scored >= len(seq.pages)+leastGain {
		s.markBranch(seq, scored)
	}
}

// pagesNearPromptEnd leaves out at least a page of tokens. Templates end a prompt with a few,
// such as an opening of thought, that they drop once the turn is history.
func (s *Scheduler) pagesNearPromptEnd(seq *Sequence) int { return seq.prompt/s.config.PageSize - 1 }

func (s *Scheduler) mark(seq *Sequence, pages int) {
	end := pages * s.config.PageSize
	if i, found := slices.BinarySearch(seq.state.marks, end); !found {
		seq.state.marks = slices.Insert(seq.state.marks, i, end)
	}
}

func (s *Scheduler) markBranch(seq *Sequence, pages int) {
	s.mark(seq, pages)
	if end := pages * s.config.PageSize; !slices.Contains(seq.state.branches, end) {
		seq.state.branches = append(seq.state.branches, end)
	}
}

// awaitsSnapshot says whether a running sequence has yet to pass the place where a waiting one
// branches from it. If so, it marks that place, and the waiting one does not compute the way there.
func (s *Scheduler) awaitsSnapshot(seq *Sequence, hits []int32) bool {
	names := s.usableNames(seq)
	names = names[:min(len(names), max(0, s.pagesNearPromptEnd(seq)))]
	for _, other := range s.running {
		// A name covers all the pages before it.
		shared := sort.Search(min(len(names), len(other.names)), func(i int) bool { return names[i] != other.names[i] })
		if shared >= len(hits)+leastGain && other.computed < shared*s.config.PageSize && s.config.States > s.config.MaxSequences {
			s.markBranch(other, shared)
			return true
		}
	}
	return false
}

// planSaves gives each entry its saves: the marks that it passes, its latest page, and its end.
// Marks come first, since spare slots may run out.
func (s *Scheduler) planSaves() {
	for _, entry := range s.plan.Entries {
		for _, end := range entry.Sequence.state.marks {
			if seq, last := entry.Sequence, entry.Offset+entry.Count; entry.Offset < end && end < last {
				s.saveInPassing(seq, end)
			} else if entry.Offset < end && end == last {
				s.saveApart(seq, end) // the next step starts from it
			}
		}
	}
	for i := range s.plan.Entries {
		entry := &s.plan.Entries[i]
		seq, end := entry.Sequence, entry.Offset+entry.Count
		saved := func() int {
			if saves := seq.state.saves; len(saves) > 0 {
				return saves[len(saves)-1].End
			}
			return entry.Offset
		}
		if page := end / s.config.PageSize * s.config.PageSize; page > saved() && s.keepsLatest(seq, page) {
			s.saveApart(seq, page)
		}
		if end > saved() {
			s.states.Share(seq.state.own[0])
			seq.state.saves = append(seq.state.saves, Save{end, seq.state.own[0]})
		}
		if entry.Saves = seq.state.saves; entry.Offset > 0 {
			entry.State = seq.state.current[0]
		}
	}
}

// keepsLatest says whether a sequence should move its snapshot to the end of a page. Such snapshots
// are held for long, so a first one must leave half of the spare slots.
func (s *Scheduler) keepsLatest(seq *Sequence, end int) bool {
	anchor := seq.state.anchor
	for _, mark := range seq.state.marks {
		if mark <= end {
			anchor = max(anchor, mark)
		}
	}
	return s.config.PrefixCaching && end-anchor >= leastGain*s.config.PageSize &&
		(len(seq.state.latest) > 0 || 2*(s.spareStates()-1) >= s.config.States-s.config.MaxSequences)
}

// saveApart plans a save to a spare slot, and reports whether there was one.
func (s *Scheduler) saveApart(seq *Sequence, end int) bool {
	if s.spareStates() <= 0 {
		return false
	}
	seq.state.saves = append(seq.state.saves, Save{end, s.states.Allocate()})
	return true
}

// saveInPassing plans a save that Commit publishes and lets go of, so any unheld slot serves.
// Without spare slots it plans none, since no sequence could hold the snapshot to resume from it.
func (s *Scheduler) saveInPassing(seq *Sequence, end int) {
	if s.states.Free() > 0 && s.config.States > s.config.MaxSequences {
		seq.state.saves = append(seq.state.saves, Save{end, s.states.Allocate()})
	}
}

// commitSaves keeps what it needs of the saves that computed tokens reach. The others follow wrong guesses.
func (s *Scheduler) commitSaves(seq *Sequence, entry *Entry) {
	t, size := &seq.state, s.config.PageSize
	anchor := t.anchor
	for _, save := range t.saves {
		switch {
		case save.End > seq.computed:
			continue
		case save.Slot == t.own[0] || save.End%size != 0:
		case slices.Contains(t.marks, save.End):
			s.publishSnapshot(seq, save)
			s.releaseSaves(&t.latest)
			t.anchor = save.End
		case save.End <= entry.Offset+entry.Count-len(entry.Draft) || s.keepsLatest(seq, save.End):
			s.states.Share(save.Slot)
			s.releaseSaves(&t.latest)
			t.latest = append(t.latest, save)
		}
		if save.End == seq.computed {
			s.hold(&t.current, save.Slot)
		}
	}
	s.releaseSaves(&t.saves)
	t.marks = slices.DeleteFunc(t.marks, func(end int) bool { return end <= seq.computed })
	// The next turn resumes from the newer snapshot, so only other conversations need the older.
	if anchor > 0 && t.anchor > anchor {
		if older, ok := s.states.Lookup(seq.names[anchor/size-1]); ok && !s.atBranch[older] {
			s.states.Demote(older)
		}
	}
}

func (s *Scheduler) publishSnapshot(seq *Sequence, save Save) {
	s.states.Publish(save.Slot, seq.names[save.End/s.config.PageSize-1])
	s.atBranch[save.Slot] = slices.Contains(seq.state.branches, save.End)
}

// renewPages keeps a stopping sequence's snapshots within reach, which is only through published
// pages. Cached pages past a snapshot are computed again, and those copies stay private. So each
// is exchanged for its original, which then counts as just used, or takes its name if that has gone.
func (s *Scheduler) renewPages(seq *Sequence) {
	for i, name := range seq.names[:min(len(seq.names), seq.computed/s.config.PageSize)] {
		if original, ok := s.cache.Lookup(name); !ok {
			s.publish(seq, i)
		} else if original != seq.pages[i] {
			s.cache.Share(original)
			s.cache.Release(seq.pages[i : i+1])
			seq.pages[i] = original
		}
	}
}

// releaseState publishes a sequence's moving snapshot, and gives up all its slots.
func (s *Scheduler) releaseState(seq *Sequence) {
	t := &seq.state
	for _, save := range t.latest {
		s.publishSnapshot(seq, save)
	}
	s.releaseSaves(&t.saves)
	s.states.Release(t.own)
	s.states.Release(t.current)
	s.releaseSaves(&t.latest)
	*t = state{}
}

// hold makes a slot the only one in a list.
func (s *Scheduler) hold(list *[]int32, slot int32) {
	s.states.Share(slot)
	s.states.Release(*list)
	*list = append((*list)[:0], slot)
}

func (s *Scheduler) releaseSaves(saves *[]Save) {
	for _, save := range *saves {
		s.states.Release([]int32{save.Slot})
	}
	*saves = (*saves)[:0]
}
