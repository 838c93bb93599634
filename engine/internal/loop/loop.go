// Package loop runs a model's requests, on one goroutine for each model. Again and
// again it schedules a step, runs it on the device, and commits the results.
//
// Only that goroutine touches the scheduler, the sequences and the device. Others
// reach it through a mailbox, whose lock is never held during a step, and it never
// waits for one of them. A sequence's tokens are a function of its prompt and its
// options, whatever else is in its steps. Every job that [Loop.Submit] accepts gets a
// finish reason for each choice, or an error.
//
// A request passes through the files in this order:
//
//	mailbox.go   Submit hands a job to the loop, if queue.go has a place for it
//	loop.go      the loop receives it, and waits for the device
//	sequence.go  each of its choices is a sequence
//	step.go      schedule, run, commit
//	draft.go     spare rows go to a Drafter's guesses
//	batch.go     the plan becomes the device's step, with sampling.go's parameters
//	network.go   the device runs it, after encoder.go has encoded its pictures
//	pooling.go   or, for a model that embeds or ranks, its rows are pooled and nothing is sampled
//	commit.go    tokens are accepted, and masks.go follows them in their grammars
//	job.go       the request's reader takes them
//
// changes.go has what else is done between steps: adapters, and the prefix cache.
// redraw.go has a sequence check a saved reply, in the steps of a prompt.
// rescoring.go has it score the end of its prompt as a reply.
package loop

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/stoic-llm/stoic/engine/internal/kvevents"
	"github.com/stoic-llm/stoic/engine/internal/seam"
	"github.com/stoic-llm/stoic/engine/internal/timeshare"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/scheduler"
)

// Config configures a loop.
type Config struct {
	// Padding is how many ids at the vocabulary's end the tokenizer lacks.
	Padding       int
	PrefixCaching bool
	// MaxQueue is the number of places for jobs that wait for their first step.
	MaxQueue    int
	Costs       scheduler.Costs
	Speculation Speculation
	// Share is the model's claim on the device's time.
	Share *timeshare.Share
	// StuckAfter is how long a step may take before Health reports it.
	StuckAfter time.Duration
	Hooks      seam.Hooks
	Logger     *slog.Logger
}

// Loop runs one model. Its exported methods are safe for concurrent use.
type Loop struct {
	config  Config
	mailbox mailbox

	// Only the loop's goroutine uses these.
	network    *Network
	scheduler  *scheduler.Scheduler
	live       map[*sequence]struct{} // the sequences that have not ended
	lastID     SequenceID
	batch      batch
	drafting   Drafting
	paused     int // sequences that wait for masks
	maskMakers sync.WaitGroup
	status     status // publish copies it to the mailbox
	logits     logitsSeen
	events     *kvevents.Publisher // nil unless the changes to the prefix cache are published

	done     chan struct{}
	closeErr error // set before done is closed
}

// Start starts a loop, which owns the network and the drafter from now on.
func Start(network *Network, config Config) *Loop {
	l := &Loop{config: config, network: network, live: map[*sequence]struct{}{}, done: make(chan struct{})}
	l.mailbox.changed.L, l.mailbox.queue = &l.mailbox.mu, newQueue(config.MaxQueue)
	l.batch.step.Padding = config.Padding
	l.scheduler = scheduler.New(scheduler.Config{
		Pages: network.limits.Pages, PageSize: kernels.PageSize, PrefixCaching: config.PrefixCaching,
		MaxSequences: network.limits.Sequences, TokenBudget: network.limits.Rows, Costs: config.Costs, Whole: network.textEncoder != nil,
		States: network.limits.States, Stages: network.encoder.stages, EncodingTokens: network.encoder.capacity,
	})
	go func() {
		defer close(l.done)
		for l.mailbox.wait() {
			l.serve()
		}
		l.shutDown()
	}()
	return l
}

// serve runs steps, each when the device is this model's, until no sequence can run
// or the loop is closed.
func (l *Loop) serve() {
	share := l.config.Share
	defer share.Release()
	defer l.flushEvents()
	for share.Acquire(); l.receive(); share.Acquire() {
		began := time.Now()
		if !l.step() {
			break
		}
		l.flushEvents()
		took := time.Since(began)
		share.Charge(took)
		if len(l.live) == l.paused {
			return
		}
		l.awaitMasks(took)
	}
	l.publish()
}

// receive acts on the mail, and says whether to run a step.
func (l *Loop) receive() bool {
	mail, closing := l.mailbox.take()
	for _, change := range mail.changes {
		change()
	}
	for _, seq := range mail.arrivals {
		l.lastID++
		seq.id, l.live[seq] = l.lastID, struct{}{}
		if !seq.job.Options.Bulk && !l.config.Hooks.OneQueue() {
			seq.Request = seq.job.Options
		}
		l.scheduler.Add(&seq.Sequence)
	}
	for _, seq := range mail.cancelled {
		l.end(seq)
	}
	for _, made := range mail.masks {
		l.resume(made)
	}
	return len(l.live) > 0 && !closing
}

// shutDown fails the jobs that are left, and frees the device's memory.
func (l *Loop) shutDown() {
	l.receive()
	for seq := range l.live {
		l.end(seq)
		seq.job.fail(ErrClosed)
	}
	l.publish()
	l.maskMakers.Wait()
	l.closeErr = l.network.Close()
	if drafter := l.config.Speculation.Drafter; drafter != nil {
		l.closeErr = errors.Join(l.closeErr, drafter.Close())
	}
}
