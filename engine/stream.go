package engine

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/engine/internal/reply"
)

// Stream is a running request. One goroutine at a time may range over Events;
// the other methods are safe for concurrent use. The model does not wait for
// the reader: tokens that have not been read are kept.
type Stream struct {
	model   lease // which the job releases
	job     *loop.Job
	reader  *reply.Reader
	ctx     context.Context
	unwatch func() bool // stops the cancelling of ctx from aborting the job
	closed  atomic.Bool
	failed  bool // Events has yielded an error
}

func (m lease) newStream(ctx context.Context, job *loop.Job, reader *reply.Reader) *Stream {
	unwatch := context.AfterFunc(ctx, func() { job.Abort(ctx.Err()) })
	return &Stream{model: m, job: job, reader: reader, ctx: ctx, unwatch: unwatch}
}

// Events yields the request's events as they come. It ends after the last event
// of every choice, or with one error: the context's, [ErrClosed] or [ErrDevice], or
// [ErrQueueFull] if requests hold gigabytes and its own unread tokens are many.
// After a break, ranging over it again goes on from the next event.
func (s *Stream) Events() iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for s.more() {
			event, err := s.next()
			s.failed = err != nil
			if !s.more() {
				s.unwatch()
			}
			if !yield(event, err) {
				return
			}
		}
	}
}

func (s *Stream) more() bool { return !s.failed && s.reader.More() }

func (s *Stream) next() (Event, error) {
	if err := s.ctx.Err(); err != nil {
		s.job.Abort(err)
		return Event{}, err
	}
	if s.closed.Load() {
		return Event{}, errStreamClosed
	}
	event, err := s.reader.Next()
	if err != nil {
		return Event{}, publicError(err)
	}
	return s.model.publicEvent(&event), nil
}

// Prompt returns the prompt's tokens.
func (s *Stream) Prompt() []int { return prompt.ConvertIDs[int](s.job.Prompt.Tokens) }

// Seed returns the request's seed, or else the one that was drawn for it, which is below 2^53.
func (s *Stream) Seed() int64 { return int64(s.job.Seed) }

// Fingerprint returns the [Info.Fingerprint] of the weights that the request runs on.
func (s *Stream) Fingerprint() string {
	if s.model.adapter != nil {
		return s.model.adapter.fingerprint
	}
	return s.model.info.Fingerprint
}

// Now returns the time that the chat template was told, or "" if it did not ask. Given as
// "now" in [Request.TemplateArgs], it makes the same prompt on another day.
func (s *Stream) Now() string { return s.job.Prompt.Now }

// Usage counts what has been read so far. It is final once Events has ended.
func (s *Stream) Usage() Usage {
	usage := Usage{PromptTokens: len(s.job.Prompt.Tokens)}
	usage.CompletionTokens, usage.ReasoningTokens = s.reader.Counts()
	usage.CachedTokens, usage.QueueTime = s.job.Admission()
	return usage
}

// Close stops the request's work, if any is left. It always returns nil.
func (s *Stream) Close() error {
	if !s.closed.Swap(true) {
		s.unwatch()
		s.job.Abort(errStreamClosed)
	}
	return nil
}
