package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/scheduler"
)

// asker is the sequence behind one of a step's outputs.
type asker struct {
	seq    *sequence
	prompt bool    // the output scores a token of the prompt
	draft  []int32 // the guesses that the output follows

	// These are known after the step.
	void   bool // a guess was wrong, or the sequence ended before it
	finish FinishReason
}

var errNotFinite = fmt.Errorf("%w: the model's logits are not finite; its weights may be damaged, or overflow their type", ErrDevice)

// runStep is schedule, run, commit. It returns false if nothing could run, for want
// of masks.
func (l *loop) runStep() bool {
	plan := l.scheduler.Schedule()
	if l.totals.Preemptions += int64(plan.Preempted); len(plan.Entries) == 0 {
		return false
	}
	l.drafter.draft(l.scheduler, plan, l.hooks.FreeRows())
	for _, entry := range plan.Entries {
		if seq := entry.Sequence.Owner.(*sequence); !seq.started {
			l.begin(seq, entry.Offset)
		}
	}
	l.state.start = time.Now()
	l.publish()

	results, err := l.execute(plan)
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrDevice, err)
	}
	l.totals.Steps++
	l.state = stepState{fault: cmp.Or(err, l.judgeWeights(results))}
	if err != nil {
		l.abandon(plan, err)
		return true
	}

	l.advance(results)
	l.scheduler.Commit(plan)
	l.retire(results)
	l.follow()
	// First, so that whoever has seen a request end also sees its pages freed.
	l.publish()
	for i, a := range l.asked {
		switch {
		case a.void:
		case results[i].Token == kernels.Invalid:
			a.seq.job.fail(errNotFinite)
		default:
			a.seq.job.send(output{Result: results[i], choice: a.seq.choice, prompt: a.prompt, finish: a.finish})
		}
	}
	clear(l.asked)
	clear(l.step.Inputs)
	return true
}

// judgeWeights faults a model whose every output has been invalid. One that has
// given a token stays healthy, or a single prompt could take a replica down.
func (l *loop) judgeWeights(results []kernels.Result) error {
	for _, result := range results {
		if result.Token == kernels.Invalid {
			l.sawNotFinite = true
		} else {
			l.sawFinite = true
		}
	}
	if l.sawNotFinite && !l.sawFinite {
		return errNotFinite
	}
	return nil
}

// describe turns a plan into the device's step.
func (l *loop) describe(plan *scheduler.Plan) {
	step := &l.step
	step.Tokens, step.Positions, step.Sequences = step.Tokens[:0], step.Positions[:0], step.Sequences[:0]
	step.Inputs, step.Outputs, l.asked, l.edits = step.Inputs[:0], step.Outputs[:0], l.asked[:0], l.edits[:0]
	for _, entry := range plan.Entries {
		seq, end := entry.Sequence.Owner.(*sequence), entry.Offset+entry.Count
		if entry.Count == 0 {
			continue
		}
		o := seq.job.options
		for i := entry.FirstOutput; i < end; i++ {
			out := kernels.Output{Row: len(step.Tokens) + i - entry.Offset, Logprobs: o.logprobs, Top: o.top}
			a := asker{seq: seq, prompt: i+1 < len(seq.Tokens)}
			if a.prompt {
				out.Token = seq.Tokens[i+1]
			} else {
				a.draft = entry.Draft[:i+1-len(seq.Tokens)]
				out.Token, out.Sampling = l.hooks.Token(seq.generated()+len(a.draft)), seq.sampling(a.draft, &l.edits)
			}
			step.Outputs, l.asked = append(step.Outputs, out), append(l.asked, a)
		}
		step.Tokens = append(append(step.Tokens, seq.Tokens[entry.Offset:end-len(entry.Draft)]...), entry.Draft...)
		for i := entry.Offset; i < end; i++ {
			position, picture := locate(seq.Pictures, i)
			var input []float32
			if picture != nil {
				input = l.encoder.rows[picture.Digest][i-picture.Offset]
			}
			step.Positions, step.Inputs = append(step.Positions, position), append(step.Inputs, input)
		}
		step.Sequences = append(step.Sequences, kernels.Sequence{Offset: entry.Offset, Count: entry.Count, Pages: entry.Pages})
	}
}

func (l *loop) execute(plan *scheduler.Plan) ([]kernels.Result, error) {
	if err := l.hooks.BeforeStep(); err != nil {
		return nil, err
	}
	encoded, err := l.encoder.run(plan)
	if l.totals.EncodedImages += encoded; err != nil {
		return nil, err
	}
	if l.describe(plan); len(l.step.Tokens) == 0 {
		return nil, nil
	}
	return compute(l.runner, &l.step, l.forward)
}

func compute(runner kernels.Runner, step *kernels.Step, forward func(kernels.Ops)) ([]kernels.Result, error) {
	if err := runner.Submit(step, forward); err != nil {
		return nil, err
	}
	return runner.Collect()
}

// advance extends each sequence by the tokens that it drew. A draft row's output
// stands only if the output before it does, and drew that row's very token.
func (l *loop) advance(results []kernels.Result) {
	for i := range l.asked {
		a := &l.asked[i]
		if place := len(a.draft) - 1; place >= 0 {
			before := &l.asked[i-1]
			a.void = before.void || before.finish != "" || results[i-1].Token != a.draft[place]
			l.totals.countGuess(place, !a.void)
		}
		if a.prompt || a.void || results[i].Token == kernels.Invalid {
			continue
		}
		if a.seq.job.options.maxTokens > 0 {
			l.totals.GeneratedTokens++
		}
		a.finish = a.seq.extend(results[i].Token)
	}
}

func (s *Stats) countGuess(place int, accepted bool) {
	if s.DraftTokens++; place == 0 {
		s.Drafts++
	}
	if accepted {
		s.AcceptedTokens++
		s.acceptedAt[place]++
	}
}

// retire ends the sequences that finished or failed in a step.
func (l *loop) retire(results []kernels.Result) {
	for i, a := range l.asked {
		switch {
		case a.void:
		case results[i].Token == kernels.Invalid:
			l.endJob(a.seq.job)
		case a.finish != "":
			l.end(a.seq)
		}
	}
}

// abandon fails the requests of a failed step. None of its pages is published.
func (l *loop) abandon(plan *scheduler.Plan, err error) {
	l.logger.Error("a step failed", "sequences", len(plan.Entries), "error", err)
	l.scheduler.ForgetEncodings()
	l.encoder.forget()
	for _, entry := range plan.Entries {
		l.endJob(entry.Sequence.Owner.(*sequence).job)
	}
	l.publish()
	for _, entry := range plan.Entries {
		entry.Sequence.Owner.(*sequence).job.fail(err)
	}
}

func (l *loop) endJob(j *job) {
	for _, seq := range j.sequences {
		l.end(seq)
	}
}
