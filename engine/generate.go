package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/engine/bulk"
	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/engine/internal/reply"
)

// seedLimit keeps a drawn seed exact in JavaScript's numbers.
const seedLimit = 1 << 53

// Generate starts a request. Whatever can be refused is refused here: with a
// [RequestError], [ErrQueueFull] or [ErrClosed]. Cancelling ctx, or closing the
// stream, stops the request's work.
func (m *Model) Generate(ctx context.Context, request Request) (*Stream, error) {
	streams, err := m.GenerateBatch(ctx, request, []Prompt{{Text: request.Prompt, Tokens: request.Tokens}})
	if err != nil {
		return nil, err
	}
	return streams[0], nil
}

// GenerateBatch is Generate for several prompts, which replace the request's Prompt and
// Tokens. Each gets the stream that it would alone. But the options are prepared once, the
// prompts share one request's part of the model, and if one is refused, all are.
func (m *Model) GenerateBatch(ctx context.Context, request Request, prompts []Prompt) ([]*Stream, error) {
	if err := m.base.latest().require(TaskGenerate); err != nil {
		return nil, err
	}
	if len(prompts) == 0 {
		return nil, &RequestError{Param: "prompt", Message: "the batch holds no prompt"}
	}
	leased, err := m.lease()
	if err != nil {
		return nil, err
	}
	b := &batch{model: leased, request: &request, users: &accountUsers{lease: leased}}
	b.account, b.users.closeAccount = leased.engine.accountFor(ctx)
	b.users.count.Store(1)
	defer b.users.leave()

	err = b.prepare(ctx, prompts)
	streams, err := b.submit(ctx, err)
	return streams, publicError(err)
}

// batch takes a request's prompts to the loop.
type batch struct {
	model   lease
	request *Request
	jobs    []*loop.Job
	readers []*reply.Reader // one for each job

	account *budget.Account
	users   *accountUsers
}

// accountUsers counts GenerateBatch and each of its jobs that has not ended. Jobs point here
// and not at their batch, or they would keep the whole request in memory, unpaid for.
type accountUsers struct {
	count        atomic.Int32
	closeAccount func()
	lease        lease
}

func (u *accountUsers) leave() {
	left := u.count.Add(-1)
	if left == 0 {
		u.closeAccount()
		u.lease.release()
	}
}

// prepare makes a job of each prompt.
func (b *batch) prepare(ctx context.Context, prompts []Prompt) error {
	m, r := b.model, b.request
	options, stops, err := m.prepareOptions(ctx, b.account, r)
	if err != nil {
		return err
	}
	if m.adapter != nil {
		options.Adapter = *m.adapter.Adapter
	}
	options.Bulk = bulk.From(ctx) != nil
	// An overloaded model should not spend seconds on a prompt that it will refuse.
	if err := m.loop.Refusal(); err != nil {
		return err
	}
	shared := r.forPrompt(b.account, options.StopTokens)
	shared.MaxTokens = m.limitTokens(r.MaxTokens)
	shared.MinTokens, shared.Rescores = options.MinTokens, options.ScorePrompt && options.PromptOutput.Scores.Processed
	builder := m.prompts.NewBatch(shared)
	for i, p := range prompts {
		built, err := builder.Build(ctx, prompt.Input{Text: p.Text, Tokens: p.Tokens})
		if err == nil {
			err = b.add(ctx, built, options, r.forReply(p.Text, stops), or(p.Seed, or(r.Seed, rand.Int64N(seedLimit))))
		}
		if refusal, ok := errors.AsType[*prompt.Error](err); ok && len(prompts) > 1 {
			refusal.Message = fmt.Sprintf("prompt %d: %s", i, refusal.Message)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// add makes a prompt's job and its reader. Both come before Submit, so that no job runs
// without a reader.
func (b *batch) add(ctx context.Context, built *prompt.Prompt, options *loop.Options, writing reply.Options, seed int64) error {
	m, users, freePictures := b.model, b.users, built.Release
	if built.Cut != nil { // what is echoed is then the text of the tokens that are left
		writing.RawPrompt = ""
	}
	if err := b.account.Take(ctx, jobBytes(b.request, options, built, len(writing.RawPrompt))); err != nil {
		freePictures()
		return err
	}
	users.count.Add(1)
	built.Release = func() {
		freePictures()
		users.leave()
	}
	job := m.loop.NewJob(built, options, uint64(seed))
	b.jobs = append(b.jobs, job)
	for choice := range options.Choices {
		if saved := bulk.From(ctx).SavedAt((len(b.jobs)-1)*options.Choices + choice); len(saved) > 0 {
			if err := job.Redraw(ctx, choice, saved, m.vocabulary); err != nil {
				return err
			}
		}
	}
	var scratch int64
	if writing.Echo { // the reader tokenises the prompt again, to find each token's text
		scratch = m.tokenizer.Scratch(len(writing.RawPrompt), m.info.MaxModelLen)
	}
	return b.account.Work(ctx, scratch, func() error {
		b.readers = append(b.readers, reply.NewReader(job, m.tokenizer, writing))
		return nil
	})
}

// jobBytes estimates what a prompt holds until its stream is dropped.
func jobBytes(r *Request, o *loop.Options, p *prompt.Prompt, textBytes int) int64 {
	choices, tokens := o.Choices, len(p.Tokens)
	const perJob, perChoice, perEchoedToken = 10 << 10, 1 << 10, 24 // a job's includes a goroutine to read it
	bytes := perJob + int64(choices)*(perChoice+2*int64(len(r.Stop))) + 4*int64(tokens)
	if r.Echo {
		bytes += int64(textBytes) + perEchoedToken*int64(tokens)
	}
	if o.ScorePrompt {
		bytes += int64(tokens-p.LogprobStart) * loop.OutputBytes(o.PromptOutput.Top)
	}
	return bytes
}

// submit starts the jobs, unless err says that the request has been refused. If the loop
// refuses one, those before it are withdrawn.
func (b *batch) submit(ctx context.Context, err error) (streams []*Stream, _ error) {
	for i, job := range b.jobs {
		if err != nil {
			job.Prompt.Release()
			continue
		}
		err = b.model.loop.Submit(job)
		if err == nil {
			streams = append(streams, b.model.newStream(ctx, job, b.readers[i]))
		}
	}
	if err != nil {
		for _, stream := range streams {
			_ = stream.Close()
		}
		return nil, err
	}
	return streams, nil
}
