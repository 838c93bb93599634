package loop

import (
	"cmp"
	"fmt"
	"time"

	"github.com/stoic-llm/stoic/kernels"
)

// Stats is a loop's load and totals. engine.Stats documents the fields.
type Stats struct {
	Running, Waiting, Snapshots                 int
	CacheUsage, StateUsage                      float64
	Steps, Preemptions, EncodedImages           int64
	PromptTokens, CachedTokens, GeneratedTokens int64
	Drafts, DraftTokens, AcceptedTokens         int64
	AcceptedAt                                  [MaxDraftTokens]int64
}

// Add counts in the sequences and the totals of another loop. The figures of the cache stay s's own.
func (s *Stats) Add(other Stats) {
	s.Running += other.Running
	s.Waiting += other.Waiting
	s.Steps += other.Steps
	s.Preemptions += other.Preemptions
	s.EncodedImages += other.EncodedImages
	s.PromptTokens += other.PromptTokens
	s.CachedTokens += other.CachedTokens
	s.GeneratedTokens += other.GeneratedTokens
	s.Drafts += other.Drafts
	s.DraftTokens += other.DraftTokens
	s.AcceptedTokens += other.AcceptedTokens
	for place, count := range other.AcceptedAt {
		s.AcceptedAt[place] += count
	}
}

// countGuess records the fate of the guess at a place in its draft.
func (s *Stats) countGuess(place int, accepted bool) {
	s.DraftTokens++
	if place == 0 {
		s.Drafts++
	}
	if accepted {
		s.AcceptedTokens++
		s.AcceptedAt[place]++
	}
}

// status is what other goroutines may learn of the loop.
type status struct {
	Stats
	stepBegan time.Time // zero between steps
	fault     error     // of the latest step to end
}

// publish shows the loop's status to other goroutines, and its streams to other models.
func (l *Loop) publish() {
	var pages int
	l.status.Running, l.status.Waiting, pages = l.scheduler.Load()
	l.status.CacheUsage = float64(pages) / float64(l.network.limits.Pages)
	held, snapshots := l.scheduler.StateLoad()
	l.status.StateUsage, l.status.Snapshots = float64(held)/float64(max(1, l.network.limits.States)), snapshots
	l.config.Share.SetStreamCost(l.scheduler.StreamCost())
	l.mailbox.mu.Lock()
	defer l.mailbox.mu.Unlock()
	l.mailbox.status = l.status
}

// Stats never waits for a step.
func (l *Loop) Stats() Stats {
	m := &l.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := m.status.Stats
	stats.Waiting += len(m.mail.arrivals)
	return stats
}

// Health is an error if the loop is closed, a step is stuck, or the latest one failed.
func (l *Loop) Health() error {
	m := &l.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	switch began := m.status.stepBegan; {
	case m.closing:
		return ErrClosed
	case !began.IsZero() && time.Since(began) > cmp.Or(l.config.Hooks.StuckAfter(), l.config.StuckAfter):
		return fmt.Errorf("a step has been running for %v", time.Since(began).Round(time.Second))
	}
	return m.status.fault
}

// logitsSeen records which kinds of logits the model has given since it was loaded.
type logitsSeen struct{ finite, notFinite bool }

// check records a step's results, and returns an error while the model has given only
// logits that are not finite, as damaged weights do. A model that has given one good
// token stays healthy, or a single odd prompt could take a replica down.
func (s *logitsSeen) check(results []kernels.Result) error {
	for _, result := range results {
		if result.Token == kernels.Invalid {
			s.notFinite = true
		} else {
			s.finite = true
		}
	}
	if s.notFinite && !s.finite {
		return errNotFinite
	}
	return nil
}
