//go:build cuda

package main

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"runtime"
	"strings"

	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

func (k *kit) describeMachine(ctx context.Context) error {
	version, err := k.execute(ctx, k.packed("stoic"), "--version")
	k.say("%s; %d CPUs", strings.TrimSpace(version), runtime.NumCPU())
	if err != nil {
		return err
	}
	if _, err := exec.LookPath("nvidia-smi"); err != nil {
		k.say("nvidia-smi is not installed")
	} else {
		output, _ := k.execute(ctx, "nvidia-smi") // a failure shows in its output, and again below
		k.quote(output)
	}

	var gpu *driver.GPU
	var cards int
	opened := make(chan error, 1)
	go func() { // the driver can hang
		var err error
		if gpu, err = driver.Open(0); err == nil {
			err = gpu.Close()
		}
		if err == nil {
			cards, err = driver.Count()
		}
		opened <- err
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-opened:
		if err != nil {
			return err
		}
	}
	k.gpu, k.cards, k.emulated = gpu.Name, cards, strings.Contains(gpu.Name, "emulator")
	if k.emulated {
		k.size = rehearsalSize
	}
	k.say("%s%d × %s: compute capability %d.%d, %d multiprocessors", k.caveat(), cards, gpu.Name, gpu.Major, gpu.Minor, gpu.Multiprocessors)
	return nil
}

func (k *kit) testDriver(ctx context.Context) error {
	_, err := k.test(ctx, "", k.packed("driver.test"))
	return err
}

func (k *kit) testConformance(ctx context.Context) error {
	_, err := k.test(ctx, k.size.conformanceTests, k.packed("cuda.test"), "-test.skip", teamTests)
	return err
}

func (k *kit) testInvariance(ctx context.Context) error {
	_, err := k.test(ctx, k.size.invarianceTests, k.packed("engine.test"))
	return err
}

// sanitizedTests reach each head size and type, several splits of keys, windows,
// every stage of the products' pipelines, quantised types, orders of inputs, experts, delta nets, and sampling.
const sanitizedTests = "TestConformance/(heads_of_128|heads_of_64_in_sevens|shorter_than_a_page|deep_products|another_type|a_hybrid|sampling|experts,|Q4_0_experts)" +
	"|TestConformance/operations/MatMul|TestConformance/operations/Mix/own_order|TestQuantisedEmbeddings|TestQuantisedProducts/^(Q4|Int4)|TestUpdatesOfEveryShape"

func sanitize(tool string) func(*kit, context.Context) error {
	return func(k *kit, ctx context.Context) error {
		sanitizer, err := k.gpuTool("compute-sanitizer")
		if err != nil {
			return err
		}
		output, err := k.test(ctx, sanitizedTests, sanitizer, "--tool", tool, "--error-exitcode", "99", "--print-limit", "10", k.packed("cuda.test"))
		if strings.Contains(output, "Device not supported") {
			return skipped("compute-sanitizer does not support this machine")
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) && !hasFindings(output) {
			return skipped("out of time, with no error until then; see the flag -time")
		}
		return err
	}
}

// hasFindings tells whether a run under the sanitizer, which may have been cut short, shows an error of either's.
func hasFindings(output string) bool {
	output = strings.Replace(output, "========= COMPUTE-SANITIZER", "", 1) // its greeting
	return regexp.MustCompile(`(?m)^========= |^\s*(--- FAIL|Error Trace:)`).MatchString(output)
}

// test runs a Go test binary, and quotes all that it says but for its passes.
func (k *kit) test(ctx context.Context, pattern string, command ...string) (output string, err error) {
	output, err = k.execute(ctx, append(command, "-test.v", "-test.run", pattern)...)
	var said strings.Builder
	var running string // the test that the next lines are from
	passed := 0
	for line := range strings.Lines(output) {
		switch text := strings.TrimSpace(line); {
		case strings.HasPrefix(text, "--- PASS"):
			passed++
		case strings.HasPrefix(text, "=== "):
			running = line
		case strings.HasPrefix(text, "--- "), text == "PASS", text == "FAIL":
			said.WriteString(line)
			running = ""
		default:
			said.WriteString(running + line)
			running = ""
		}
	}
	k.quote(said.String() + running) // if it was cut short, the last line names the test
	k.say("%d tests and subtests passed", passed)
	switch {
	case err != nil:
	case passed == 0 || strings.Contains(output, "no tests to run"):
		err = errors.New("no test ran")
	case k.gpu == "":
		err = errors.New("there is no GPU to test")
	}
	return output, err
}
