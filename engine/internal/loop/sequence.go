package loop

import (
	"slices"

	"github.com/stoic-llm/stoic/scheduler"
)

// SequenceID tells a loop's sequences apart. It is never reused.
type SequenceID uint64

// sequence is the loop's state for one choice of a job.
type sequence struct {
	scheduler.Sequence
	id      SequenceID
	job     *Job
	choice  int
	started bool // it has been in a step
	ended   bool
	edits   logitEdits
	cursor  cursor
	saved   *savedReply // nil if the reply is generated
	known   knownEdits
}

func newSequence(j *Job, choice int) *sequence {
	s, tokens := &sequence{job: j, choice: choice}, j.Prompt.Tokens
	s.Sequence = scheduler.Sequence{
		// Clipping lets the choices share the prompt's memory until each appends a token.
		Tokens: slices.Clip(tokens), Pictures: j.Prompt.Pictures, Wanted: len(tokens) - 1, Owner: s,
		Salt: j.Options.CacheSalt, Adapter: j.Options.Adapter.cached,
	}
	// Choice 0 scores the prompt for all. A request's sequences start in order, so it is done before another samples.
	if j.Options.ScorePrompt && choice == 0 {
		s.Wanted = j.Prompt.LogprobStart
	}
	return s
}

func sequenceOf(entry *scheduler.Entry) *sequence { return entry.Sequence.Owner.(*sequence) }

func (s *sequence) generated() int { return len(s.Tokens) - len(s.job.Prompt.Tokens) }

// start readies the sequence for sampling. That waits until its first step, so that a
// long queue holds no copies of the edits.
func (s *sequence) start() {
	s.started = true
	s.edits.start(s.job.Options, s.job.Prompt.Tokens)
	if s.saved == nil {
		s.cursor.start(s.job.Prompt.Constraint)
	}
}

// extend appends a generated token, and returns why it is the last, if it is.
func (s *sequence) extend(token int32) Finish {
	s.Tokens = append(s.Tokens, token)
	finish := s.job.finishWith(token, s.generated())
	if finish == "" {
		s.edits.extend(s.job.Options, token, s.generated())
	}
	return finish
}

// finishWith returns why a token, with which a reply has so many, is its last, if it is.
func (j *Job) finishWith(token int32, generated int) Finish {
	switch o, maxTokens := j.Options, j.Prompt.MaxTokens; {
	case maxTokens > 0 && o.StopTokens[token] && generated > o.MinTokens:
		return FinishStop
	case generated >= maxTokens:
		return FinishLength
	}
	return ""
}

// begin records a sequence's first step, for which the prefix cache supplied so many tokens.
func (l *Loop) begin(seq *sequence, cachedTokens int) {
	l.leaveQueue(seq)
	seq.start()
	l.status.PromptTokens += int64(len(seq.job.Prompt.Tokens))
	l.status.CachedTokens += int64(cachedTokens)
	if seq.choice == 0 {
		seq.job.admit(cachedTokens)
	}
}

// end frees all that a sequence holds, unless it has ended already.
func (l *Loop) end(seq *sequence) {
	if seq.ended {
		return
	}
	seq.ended = true
	l.unpause(seq)
	l.leaveQueue(seq)
	l.scheduler.Remove(&seq.Sequence)
	seq.Tokens, seq.edits, seq.cursor, seq.saved = nil, logitEdits{}, cursor{}, nil // the job keeps the sequence until its reader has done
	seq.known = knownEdits{}
	delete(l.live, seq)
	if drafter := l.config.Speculation.Drafter; drafter != nil {
		drafter.Forget(seq.id)
	}
	seq.job.live--
	if seq.job.live == 0 {
		seq.job.Prompt.Release()
	}
}

func (l *Loop) endJob(j *Job) {
	for _, seq := range j.sequences {
		l.end(seq)
	}
}

// leaveQueue frees a job's place in the queue, which it has until its choice 0 starts or ends.
func (l *Loop) leaveQueue(seq *sequence) {
	if seq.choice == 0 && !seq.started {
		l.mailbox.dequeue(seq.job)
	}
}
