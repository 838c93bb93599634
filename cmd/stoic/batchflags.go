package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The exit statuses of run-batch and verify, which like diff keep 1 for a finding.
const (
	statusFaults      = 1 // the work was done, and some lines failed or differ
	statusTrouble     = 2 // it could not be done
	statusFingerprint = 3 // the output is of another model
)

// servingFlags are those of serve that mean nothing without a port. They are accepted, so that one
// configuration file serves both.
var servingFlags = []string{
	"host", "port", "root-path", "api-key", "ssl-certfile", "ssl-keyfile", "allowed-origins", "enable-admin-routes", "max-connections",
	"rate-limit", "shutdown-timeout", "kv-events-config", "sse-keepalive", "otlp-traces-endpoint",
}

// batchFlags are those of run-batch and verify.
type batchFlags struct {
	serveFlags
	input, output string
}

// batchUsage is the help for the flags whose meaning is the command's own.
type batchUsage struct{ output, seed string }

// withBatchFlags completes a command that takes batchFlags.
func (a *app) withBatchFlags(cmd *cobra.Command, usage batchUsage, run func(context.Context, *batchFlags) error) *cobra.Command {
	var f batchFlags
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.VarP(value(&f.input, "file", fileName), "input-file", "i", "the requests, as JSONL; - for standard input")
	flags.VarP(value(&f.output, "file", fileName), "output-file", "o", usage.output)
	f.register(flags)
	for _, name := range servingFlags {
		flags.Lookup(name).Hidden = true
	}
	flags.Lookup("model").Usage = "a hub id, a folder or a GGUF file, as `[NAME=]MODEL`; NAME is what the requests call it"
	flags.Lookup("seed").Usage = usage.seed

	cmd.DisableFlagParsing = true // f.parse reads what Python's argparse does
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := f.parse(flags, args)
		if errors.Is(err, pflag.ErrHelp) {
			return cmd.Help()
		}
		a.startQueuedLog(f.log)
		if err == nil {
			if len(f.idle) > 0 {
				a.log.Info("these flags have no effect here", "flags", strings.Join(f.idle, " "))
			}
			err = run(cmd.Context(), &f)
		}
		if _, decided := errors.AsType[statusError](err); err != nil && !decided {
			return statusError{err, statusTrouble}
		}
		return err
	}
	return cmd
}

func (f *batchFlags) parse(flags *pflag.FlagSet, args []string) error {
	if err := f.serveFlags.parse(flags, args); err != nil {
		return err
	}
	if f.input == "" || f.output == "" {
		return fmt.Errorf("%s needs -i and -o, the files of requests and of results; see stoic %[1]s --help", flags.Name())
	}
	flags.Visit(func(flag *pflag.Flag) {
		if slices.Contains(servingFlags, flag.Name) {
			f.idle = append(f.idle, "--"+flag.Name)
		}
	})
	f.model.KVEventsConfig, f.model.ReserveForUpdates, f.server.EnableAdminRoutes = "", false, false
	return nil
}
