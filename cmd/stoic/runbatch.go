package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/stoic-llm/stoic/cmd/internal/batch"
	"github.com/stoic-llm/stoic/server/offline"
)

func (a *app) runBatchCommand() *cobra.Command {
	return a.withBatchFlags(&cobra.Command{
		Use:   "run-batch -i IN -o OUT --model [NAME=]MODEL",
		Short: "Answer a file of requests in OpenAI's batch format",
		Long: "Answer a file of requests in OpenAI's batch format. Run again, it keeps the results in OUT and finishes the rest.\n" +
			"It exits with 0, or 1 if some lines failed, 2 if it could not run, and 3 if OUT has another fingerprint.",
		Example: "  stoic run-batch -i requests.jsonl -o results.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct",
	}, batchUsage{
		output: "the results, as JSONL; - for standard output, which cannot be resumed",
		seed:   "a line without a seed gets one from this and its custom_id (default 0)",
	}, a.runBatch)
}

func (a *app) runBatch(ctx context.Context, f *batchFlags) error {
	out, err := batch.OpenOutput(f.output, a.out)
	if err != nil {
		return err
	}
	defer out.Close()
	in, err := batch.OpenInput(ctx, f.input, a.in, out.Dir())
	if err != nil {
		return err
	}
	defer in.Close()
	if err := out.CheckApart(in); err != nil {
		return err
	}

	var s batch.Summary
	took, err := a.withBatch(ctx, f, "answering", func(cfg batch.Config) (err error) {
		s, err = batch.Run(ctx, cfg, in, out)
		return err
	})
	if errors.Is(err, batch.ErrFingerprint) {
		return statusError{err, statusFingerprint}
	} else if err != nil {
		return err
	}
	a.log.Info("finished", "answered", s.Answered, "kept", s.Kept, "failed", s.Failed, "generated_tokens", s.Tokens, "duration", took)
	if s.Failed > 0 {
		return statusError{fmt.Errorf("%d of %d lines failed, and have error records; the first is %s", s.Failed, s.Kept+s.Answered+s.Failed, s.FirstFailure), statusFaults}
	}
	return nil
}

// withBatch loads the models, and shows the progress of work on them. It returns how long the work took.
func (a *app) withBatch(ctx context.Context, f *batchFlags, doing string, work func(batch.Config) error) (time.Duration, error) {
	eng, err := a.startEngine(&f.loadFlags)
	if err != nil {
		return 0, err
	}
	defer a.closeWithin(stepGrace, eng)
	if _, err := a.loadServed(ctx, eng, &f.serveFlags); err != nil {
		return 0, err
	}
	served := f.server
	served.Seed = nil // a line's seed must not depend on the order of arrival
	srv, err := offline.New(served)
	if err != nil {
		return 0, err
	}

	progress, began := &lineProgress{console: a.console, name: doing}, time.Now()
	defer progress.end()
	// As many lines wait as can run, so that each step has new prompts at hand.
	const defaultSequences = 256
	window := 2 * cmp.Or(f.model.MaxNumSeqs, defaultSequences) * len(served.Models)
	err = work(batch.Config{Server: srv, Seed: f.server.Seed, Window: window, Progress: progress.show, Log: a.log})
	return time.Since(began).Round(time.Millisecond), err
}
