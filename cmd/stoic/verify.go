package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stoic-llm/stoic/cmd/internal/batch"
)

func (a *app) verifyCommand() *cobra.Command {
	return a.withBatchFlags(&cobra.Command{
		Use:   "verify -i IN -o OUT --model [NAME=]MODEL",
		Short: "Check that a batch's saved replies are what the model gives",
		Long: "Check that a batch's saved replies are what the model gives, and name each that is not. Neither file is changed.\n" +
			"It exits with 0, or 1 if records differ or are missing, 2 if it could not check, and 3 for another fingerprint.",
		Example: "  stoic verify -i requests.jsonl -o results.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct",
	}, batchUsage{
		output: "the results to check, as JSONL; - for standard input",
		seed:   "the one that the batch must have been run with (default the one that its records name)",
	}, a.verify)
}

func (a *app) verify(ctx context.Context, f *batchFlags) error {
	if f.input == "-" && f.output == "-" {
		return errors.New("only one of -i and -o can be standard input")
	}
	in, err := batch.OpenInput(ctx, f.input, a.in, "")
	if err != nil {
		return err
	}
	defer in.Close()
	saved, err := batch.OpenSaved(ctx, f.output, a.in)
	if err != nil {
		return err
	}
	defer saved.Close()

	out := a.out
	if a.console.terminal && isTerminal(out) { // the console keeps lines apart from its bar
		out = a.console
	}
	var unwritten error
	say := func(line string) {
		_, err := fmt.Fprintln(out, printable(strings.ReplaceAll(line, "\n", " ")))
		unwritten = cmp.Or(unwritten, err)
	}
	var v batch.Verdict
	took, err := a.withBatch(ctx, f, "verifying", func(cfg batch.Config) (err error) {
		v, err = batch.Verify(ctx, cfg, in, saved, say)
		return err
	})
	if err != nil {
		return err
	}
	a.log.Info("finished", "verified", v.Verified, "generated_again", v.Regenerated, "duration", took)
	if v.Foreign > 0 {
		say(fmt.Sprintf("replies with another fingerprint: %d; %s", v.Foreign, v.FirstForeign))
	}
	say(fmt.Sprintf("verified: %d; faults: %d; not checked: %d", v.Verified, v.Faults, v.Foreign+v.Unchecked))
	switch {
	case v.Faults > 0:
		return statusError{fmt.Errorf("%s failed verification; standard output names each fault", f.output), statusFaults}
	case v.Foreign > 0:
		return statusError{errors.New("replies have another fingerprint, so this model cannot check them; " +
			"use the weights, flags, kind of device and version of Stoic that made them"), statusFingerprint}
	case v.Unchecked > 0:
		return errors.New("some replies could not be checked")
	}
	return unwritten
}
