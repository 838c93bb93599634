// Stoic serves language models with answers that do not depend on load. See
// docs/cli.md for its commands and flags.
//
// Standard output carries only a command's result; logs and progress go to
// standard error. A failure is one line there and a non-zero exit status. Text
// from a model, a file or a server never reaches the terminal as control codes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/stoic-llm/stoic/engine/logqueue"
	"github.com/stoic-llm/stoic/server/version"
)

func main() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr, signals))
}

// app is what the commands share.
type app struct {
	in      io.Reader
	out     io.Writer
	console *console
	log     *slog.Logger
	jsonLog bool // says that all of standard error must be JSON
	stopper stopper
}

// errReported ends a command whose failure has already been printed.
var errReported = errors.New("already reported")

// statusError ends a command with an exit status of its own.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// run executes a command line and returns its exit status.
func run(args []string, in io.Reader, out, errOut io.Writer, signals <-chan os.Signal) int {
	a := &app{in: in, out: out, console: newConsole(errOut)}
	a.log = slog.New(slog.NewTextHandler(a.console, nil))
	ctx, release := a.stopper.watch(signals)
	defer release()

	err := a.execute(ctx, args)
	logqueue.Flush(a.log)
	if err == nil {
		return 0
	}
	if stop, ok := errors.AsType[stopped](context.Cause(ctx)); ok && errors.Is(err, context.Canceled) {
		a.reportEnd(stop)
		return stop.status()
	}
	if !errors.Is(err, errReported) {
		a.reportEnd(err)
	}
	if own, ok := errors.AsType[statusError](err); ok {
		return own.status
	}
	return 1
}

func (a *app) execute(ctx context.Context, args []string) error {
	root := &cobra.Command{
		Use:               "stoic",
		Short:             "An inference server whose answers do not depend on load",
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},

		SuggestionsMinimumDistance: 1, // at 2, any two letters suggest rm
	}
	root.AddCommand(a.serveCommand(), a.chatCommand(), a.pullCommand(), a.listCommand(), a.rmCommand(), a.benchCommand(), a.auditCommand(),
		a.runBatchCommand(), a.verifyCommand())
	root.SetGlobalNormalizationFunc(hyphenate)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.SetVersionTemplate("stoic {{.Version}}\n")
	root.SetOut(a.out)
	root.SetErr(a.console)

	root.SetArgs(append([]string{}, args...)) // cobra reads nil as os.Args
	return root.ExecuteContext(ctx)
}

// report prints a message on standard error, as one line.
func (a *app) report(message string) {
	fmt.Fprintln(a.console, "stoic:", printable(strings.Join(strings.Fields(message), " ")))
}

// reportEnd says why a command failed, unless nobody reads standard error.
func (a *app) reportEnd(err error) {
	if a.jsonLog {
		a.log.Error(err.Error())
		logqueue.Flush(a.log)
		return
	}
	finishWithin(logqueue.Patience, func() { a.report(err.Error()) })
}

// finishWithin reports whether work ended in time. If not, it is left running.
func finishWithin(patience time.Duration, work func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}

func oneModel(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%s takes one MODEL, a hub id, a folder or a GGUF file; see %s --help", cmd.Name(), cmd.CommandPath())
	}
	return nil
}
