//go:build cuda

// Command kit is the runner in bin/gpu-kit, which build.sh makes and run.sh
// starts. It checks and measures Stoic on a machine that has a GPU but no Go and
// no network.
//
// A stage that fails or hangs costs the later ones nothing. The runner ends only
// processes that it started, and reports no speed of the emulator's.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// kit is what the stages share.
type kit struct {
	dir, scratch string
	programs     string // the folder that they were unpacked into
	python       string
	report       io.Writer
	size         size
	allLayers    bool // of the models with experts

	gpu      string // its name, once the stage "machine" has run
	cards    int
	emulated bool
	peaks    peaks
}

type stage struct {
	name string
	// share is the stage's part of the time. What one leaves goes to the next.
	share int
	run   func(*kit, context.Context) error
}

func (s stage) isCalled(name string) bool {
	return s.name == name || strings.HasPrefix(s.name, name+"/")
}

var stages = []stage{
	{"machine", 10, (*kit).describeMachine},
	{"driver", 10, (*kit).testDriver},
	{"conformance", 50, (*kit).testConformance},
	{"invariance", 80, (*kit).testInvariance},
	{"pytorch", 40, (*kit).measurePyTorch},
	{"transformers", 55, (*kit).compareWithTransformers},
	{"speed", 85, (*kit).measureSpeed},
	{"quantised", 50, (*kit).measureQuantised},
	{"adapters", 60, (*kit).measureAdapters},
	{"types", 20, (*kit).measureTypes},
	{"mixtral/transformers", 50, withExperts(mixtral, (*kit).compareWithTransformers)},
	{"mixtral/speed", 60, withExperts(mixtral, (*kit).measureSpeed)},
	{"mixtral/quantised", 50, withExperts(mixtral, (*kit).measureQuantised)},
	{"qwen3-moe/transformers", 45, withExperts(qwen3MoE, (*kit).compareWithTransformers)},
	{"qwen3-moe/speed", 50, withExperts(qwen3MoE, (*kit).measureSpeed)},
	{"qwen3-moe/quantised", 40, withExperts(qwen3MoE, (*kit).measureQuantised)},
	{"shards/one-card", 60, (*kit).testShardsOnOneCard},
	{"shards/cards", 50, (*kit).testShardsOnCards},
	{"shards/speed", 70, (*kit).measureShards},
	{"memcheck", 25, sanitize("memcheck")},
	{"synccheck", 20, sanitize("synccheck")},
	{"racecheck", 35, sanitize("racecheck")},
	{"profile", 25, (*kit).profile},
}

// skipped is the error of a stage that the machine lacks the means for.
type skipped string

func (s skipped) Error() string { return string(s) }

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gpu-kit:", err)
		os.Exit(1)
	}
}

func run() error {
	k := &kit{size: fullSize}
	flag.StringVar(&k.python, "python", "python3", "a `Python` that has PyTorch and transformers")
	rehearse := flag.Bool("rehearse", false, "use a tiny model and a few tests, as is always done on the emulator")
	flag.BoolVar(&k.allLayers, "all-layers", false, "measure the models with experts whole, not a quarter of their layers; in bfloat16, Mixtral then takes 94 GB and Qwen 61")
	limit := flag.Duration("time", 1020*time.Second, "limit on the whole run; raise it for a card slower than an H100")
	only := flag.String("only", "", "run just these `stages`, with commas between; the name before a slash means all of its stages. They are "+stageNames())
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Usage: run.sh [FLAG...] [REPORT]\nREPORT is by default report.txt, beside run.sh.")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 1 {
		return fmt.Errorf("unexpected %q: flags come before the report's path", flag.Arg(1))
	}
	chosen, err := choose(*only)
	if err != nil {
		return err
	}
	if *rehearse {
		k.size = rehearsalSize
	}
	if strings.Contains(k.python, "/") { // the stages run in another folder
		if k.python, err = filepath.Abs(k.python); err != nil {
			return err
		}
	}

	self, err := os.Executable()
	if err != nil {
		return err
	}
	k.dir, k.programs = os.Getenv("STOIC_KIT"), filepath.Dir(self) // see start
	if _, err := os.Stat(k.tokenizer()); err != nil {
		return fmt.Errorf("the kit reads its checkout's fixtures, so copy the checkout with bin/gpu-kit in it: %w", err)
	}
	path := filepath.Join(k.dir, "report.txt")
	if flag.NArg() == 1 {
		path = flag.Arg(0)
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	k.report = io.MultiWriter(file, os.Stdout)
	if k.scratch, err = os.MkdirTemp("", "stoic-gpu-kit"); err != nil {
		return err
	}
	defer os.RemoveAll(k.scratch)

	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // the file goes on if standard output closes
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if failed := k.runStages(ctx, chosen, *limit); len(failed) > 0 {
		return fmt.Errorf("failed: %s; see %s", strings.Join(failed, ", "), path)
	}
	return file.Close()
}

func stageNames() string {
	var names []string
	for _, s := range stages {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}

// choose always keeps the first stage, which tells a GPU from the emulator.
func choose(only string) ([]stage, error) {
	if only == "" {
		return stages, nil
	}
	names := append(strings.Split(only, ","), stages[0].name)
	for _, name := range names {
		if !slices.ContainsFunc(stages, func(s stage) bool { return s.isCalled(name) }) {
			return nil, fmt.Errorf("-only: there is no stage %q; choose from %s", name, stageNames())
		}
	}
	return slices.DeleteFunc(slices.Clone(stages), func(s stage) bool { return !slices.ContainsFunc(names, s.isCalled) }), nil
}

// runStages returns the names of those that failed.
func (k *kit) runStages(ctx context.Context, stages []stage, limit time.Duration) (failed []string) {
	shares := 0
	for _, s := range stages {
		shares += s.share
	}
	start := time.Now()
	k.say("Stoic GPU kit, %s", start.UTC().Format(time.RFC3339))
	var summary []string
	deadline := start
	for _, s := range stages {
		k.say("\n== %s", s.name)
		began := time.Now()
		deadline = deadline.Add(limit / time.Duration(shares) * time.Duration(s.share))
		verdict, err := k.runStage(ctx, s, deadline)
		line := fmt.Sprintf("%s  %-22s %4.0f s", verdict, s.name, time.Since(began).Seconds())
		if err != nil {
			line += "  " + err.Error()
		}
		if verdict == "FAIL" {
			failed = append(failed, s.name)
		}
		k.say("%s", line)
		summary = append(summary, line)
	}
	k.say("\n== summary, after %.0f s\n%s%s", time.Since(start).Seconds(), k.caveat(), strings.Join(summary, "\n"))
	return failed
}

func (k *kit) runStage(ctx context.Context, s stage, deadline time.Time) (verdict string, err error) {
	ctx, cancel := context.WithDeadlineCause(ctx, deadline, errors.New("out of time; see the flag -time"))
	defer cancel()
	if err = ctx.Err(); err == nil {
		err = s.run(k, ctx)
	}
	switch {
	case err == nil:
		return "PASS", nil
	case errors.As(err, new(skipped)):
		return "SKIP", err
	case ctx.Err() != nil:
		return "FAIL", context.Cause(ctx)
	}
	return "FAIL", err
}

func (k *kit) caveat() string {
	switch {
	case k.emulated:
		return "This is a rehearsal on the EMULATOR. No kernel ran on a GPU, and no speed is given.\n"
	case k.size.rehearsal:
		return "This is a rehearsal, with a tiny model and a few tests. No speed is given.\n"
	}
	return ""
}

func (k *kit) say(format string, args ...any) { fmt.Fprintf(k.report, format+"\n", args...) }

// figure formats a measure of speed, unless it would mean nothing.
func (k *kit) figure(format string, value float64) string {
	if k.size.rehearsal {
		return "-"
	}
	return fmt.Sprintf(format, value)
}
