package scheduler

import "github.com/stoic-llm/stoic/kvcache"

// Cache shows the tests the pages.
func (s *Scheduler) Cache() *kvcache.Cache { return s.cache }

// State shows the tests a sequence's age, the pages that it holds, and how many of
// its tokens they contain.
func (seq *Sequence) State() (age int, pages []int32, computed int) {
	return seq.age, seq.pages, seq.computed
}
