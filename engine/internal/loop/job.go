package loop

import (
	"slices"
	"sync"
	"time"

	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/kernels"
)

// Options say how a request's tokens are chosen. They have been checked, and have
// their defaults filled in. The jobs of all of a request's prompts share them.
type Options struct {
	// Account pays for the outputs that wait for their reader.
	Account *budget.Account

	Choices    int
	MinTokens  int
	StopTokens map[int32]bool
	CacheSalt  string
	Adapter    Adapter // zero for none
	// Bulk requests have one share of the scheduler between them.
	Bulk bool

	Sampling kernels.Sampling // without Random and Edits; it has a Mask only if there is no grammar
	Bias     []kernels.Edit   // in order of token
	// Repetition is 1, and the other penalties are 0, when they are off.
	Repetition, Presence, Frequency float32

	Logprobs    bool
	TopLogprobs int
	Scores      kernels.Scores
	// ScorePrompt asks for an output like PromptOutput for each token of a prompt after its LogprobStart.
	ScorePrompt  bool
	PromptOutput kernels.Output

	// earlyBias is Bias with the stop tokens banned. The first job makes it.
	earlyBias []kernels.Edit
	prepared  sync.Once
}

// Output is a generated token, or a scored token of the prompt.
type Output struct {
	kernels.Result
	Choice int
	// InPrompt marks a token of the prompt. Those come once, before all others.
	InPrompt bool
	// Finish is set on a choice's last output. If the prompt's MaxTokens is 0, that is
	// the choice's only one, and its token is to be ignored.
	Finish Finish
}

// Finish is why a choice ended. Its values are those of engine.FinishReason.
type Finish string

// The reasons that the loop knows of.
const (
	FinishStop   Finish = "stop"
	FinishLength Finish = "length"
)

// Job is an accepted request: all that the loop and the request's reader share. One
// goroutine at a time may call Take, and any may call the other methods.
type Job struct {
	// These never change.
	Prompt  *prompt.Prompt
	Options *Options
	Seed    uint64

	mailbox   *mailbox
	sequences []*sequence // one for each choice; only the loop looks inside
	live      int         // how many of them have not ended; only the loop uses it
	arrived   time.Time
	wake      chan struct{} // has a value when there may be something to take

	// These are for a text that is embedded or ranked. Only the loop uses pooled until it sends the job's output.
	secondType int
	pooled     []float32

	mu           sync.Mutex
	outputs      []Output // never more than the request's own tokens
	err          error    // comes after the outputs
	cachedTokens int
	queueTime    time.Duration
	// These are the bytes of outputs, of those that Take last returned, and what the
	// account has been charged for both.
	unread, taken, paid int64
}

// chargeStep is how much a job pays for at a time, so that few outputs take the budget's lock.
const chargeStep = 4 << 10

// NewJob returns a job for [Loop.Submit]. The options must not change afterwards.
func (l *Loop) NewJob(p *prompt.Prompt, o *Options, seed uint64) *Job {
	o.prepared.Do(o.banStops)
	j := &Job{Prompt: p, Options: o, Seed: seed, mailbox: &l.mailbox, live: o.Choices, arrived: time.Now(), wake: make(chan struct{}, 1)}
	for choice := range o.Choices {
		j.sequences = append(j.sequences, newSequence(j, choice))
	}
	return j
}

// Take waits for outputs, and returns all that there are. After the last of a job
// that failed, it returns the error. It reuses spare, the slice that it returned before.
func (j *Job) Take(spare []Output) ([]Output, error) {
	const mostSpare = 32 // a larger slice is left from a backlog, and is no longer paid for
	if cap(spare) > mostSpare {
		spare = nil
	}
	for {
		j.mu.Lock()
		j.taken = 0
		j.refund(2 * chargeStep)
		outputs, err := j.outputs, j.err
		if len(outputs) > 0 {
			j.outputs, j.taken, j.unread = spare[:0], j.unread, 0
			j.mu.Unlock()
			return outputs, nil
		}
		j.mu.Unlock()
		if err != nil {
			return nil, err
		}
		<-j.wake
	}
}

// Discard drops all outputs, and any that are still to come. Take must not be called again.
func (j *Job) Discard() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.outputs, j.unread, j.taken, j.err = nil, 0, 0, ErrClosed
	j.refund(0)
}

// refund returns what the account has paid for outputs that are gone, if that is more
// than slack. It needs the lock held.
func (j *Job) refund(slack int64) {
	if surplus := j.paid - j.unread - j.taken; surplus > slack {
		j.Options.Account.Shrink(surplus)
		j.paid -= surplus
	}
}

// Admission returns how many of the prompt's tokens the prefix cache supplied, and
// how long the job waited. Both are zero until its first step.
func (j *Job) Admission() (cachedTokens int, queueTime time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.cachedTokens, j.queueTime
}

// EndChoice stops one choice before the next step. Outputs made until then still come.
func (j *Job) EndChoice(choice int) { j.mailbox.cancel(j.sequences[choice]) }

// Abort stops every choice, and makes Take return err after the outputs so far.
func (j *Job) Abort(err error) {
	j.mailbox.cancel(j.sequences...)
	j.fail(err)
}

func (j *Job) admit(cachedTokens int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cachedTokens, j.queueTime = cachedTokens, time.Since(j.arrived)
}

// send keeps an output for the reader. The loop cannot wait for a reader that has fallen
// behind, so if the budget has no room for the output, the job fails.
func (j *Job) send(out Output) {
	if err := j.keep(out); err != nil {
		j.Abort(err)
	}
	j.notify()
}

func (j *Job) keep(out Output) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err != nil {
		return nil
	}
	if !out.InPrompt { // those were paid for with the prompt
		j.unread += OutputBytes(len(out.Top))
	}
	if j.unread+j.taken > j.paid {
		if err := j.Options.Account.Grow(chargeStep); err != nil {
			j.outputs, j.unread = nil, 0
			j.refund(0)
			return err
		}
		j.paid += chargeStep
	}
	out.Top = slices.Clone(out.Top) // the device reuses its own
	j.outputs = append(j.outputs, out)
	return nil
}

// OutputBytes is the memory of an output with so many alternatives, in a slice that grows.
func OutputBytes(alternatives int) int64 { return 88 + 8*int64(alternatives) }

// fail keeps the first error.
func (j *Job) fail(err error) {
	j.mu.Lock()
	if j.err == nil {
		j.err = err
	}
	j.mu.Unlock()
	j.notify()
}

func (j *Job) notify() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}
