//go:build cuda

package cuda

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/conformance"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
	"github.com/stoic-llm/stoic/kernels/shard"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/modeltest"
)

// inBothModes runs a test with a card for each member, and with one card for all.
func inBothModes(t *testing.T, test func(t *testing.T, shared bool)) {
	for mode, name := range []string{"NCCL", "one card"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(sharedCardVariable, fmt.Sprint(mode))
			test(t, mode == 1)
		})
	}
}

func openTeam(t *testing.T, size int) kernels.Team {
	t.Setenv("STOIC_EMULATOR_DEVICES", "8")
	if cards, err := driver.Count(); err == nil && cards < size && os.Getenv(sharedCardVariable) != "1" {
		t.Skipf("needs %d cards", size)
	}
	opened, err := NewTeam(Options{MemoryShare: 0.9}, size)
	require.NoError(t, err)
	t.Cleanup(func() {
		if err := opened.Close(); opened.(*team).failed.Err() == nil { // closing may repeat a fault
			require.NoError(t, err)
		}
	})
	return opened
}

func emulated(t *testing.T) bool {
	gpu, err := driver.Open(0)
	require.NoError(t, err)
	require.NoError(t, gpu.Close())
	return strings.Contains(gpu.Name, "emulator")
}

func needEmulator(t *testing.T) {
	if !emulated(t) {
		t.Skip("only the emulator can be told to misbehave")
	}
}

// STOIC_TEST_TEAMS lists other sizes, with commas between.
func TestTeams(t *testing.T) {
	inBothModes(t, func(t *testing.T, _ bool) {
		sizes := []int{3}
		if list := os.Getenv("STOIC_TEST_TEAMS"); list != "" {
			require.NoError(t, json.Unmarshal([]byte("["+list+"]"), &sizes))
		}
		conformance.RunTeams(t, conformance.Teams{
			Subject:  conformance.Subject{Tolerance: 0.06, QuantisedTolerance: 0.1, Open: func(t *testing.T, _ int) kernels.Device { return open(t) }},
			OpenTeam: openTeam, Sizes: sizes,
		})
	})
}

// The second member gets only the last part, which alone would be multiplied in another order or type.
func TestATeamMultipliesEachPartAsTheWholeMatrixDoes(t *testing.T) {
	const inputs, rows = 1024, 32
	rng := rand.New(rand.NewPCG(1, 2))
	noise := func(count int) (values []float32) {
		for range count {
			values = append(values, float32(rng.NormFloat64()))
		}
		return values
	}
	input, weights := noise(inputs), noise(rows*inputs)
	for _, types := range [][2]kernels.DType{{kernels.Q8_0, kernels.BF16}, {kernels.BF16, kernels.F16}} {
		layout, w := kernels.Layout{InputWidth: inputs}, kernels.Weights{Inputs: inputs}
		for _, dtype := range types {
			stored := make([]byte, dtype.Bytes(len(weights)))
			if dtype.Quantised() {
				_, _ = rand.NewChaCha8([32]byte{}).Read(stored)
				for block := range slices.Chunk(stored, dtype.Bytes(32)) {
					dtype.SetScales(block, 0.01, 0)
				}
			} else {
				for i, weight := range weights {
					dtype.Put(stored, i, weight)
				}
			}
			w.Parts = append(w.Parts, kernels.Part{Type: dtype, Rows: rows, Read: func(first int, dst []byte) error {
				copy(dst, stored[dtype.Bytes(first*inputs):])
				return nil
			}})
		}
		matrix, src, dst := layout.Matrix(w), layout.Buffer(inputs), layout.Buffer(2*rows)
		product := func(device kernels.Device) []float32 {
			runner, err := device.Load(t.Context(), &layout, kernels.Limits{Rows: 1, Sequences: 1})
			require.NoError(t, err)
			defer runner.Close()
			step := kernels.Step{
				Tokens: []int32{0}, Positions: make([]kernels.Position, 1), Sequences: []kernels.Sequence{{Count: 1}},
				Inputs: [][]float32{input}, Exports: [][]float32{make([]float32, 2*rows)},
			}
			require.NoError(t, runner.Submit(&step, func(ops kernels.Ops) {
				ops.Import(src)
				ops.MatMul(dst, src, matrix)
				ops.Export(dst)
			}))
			_, err = runner.Collect()
			require.NoError(t, err)
			require.NotContains(t, step.Exports[0], float32(0))
			return step.Exports[0]
		}
		require.Equal(t, product(open(t)), product(shard.Group(openTeam(t, 2))), types)
	}
}

// served is a tiny model on a device.
type served struct {
	kernels.Runner
	forward func(kernels.Ops)
	layout  *kernels.Layout
	adapter kernels.Adapter
}

func serve(t *testing.T, device kernels.Device) served {
	model, err := models.Open(modeltest.Folder(t, "qwen3"), models.Options{})
	require.NoError(t, err)
	defer model.Close()
	runner, err := device.Load(t.Context(), &model.Layout, kernels.Limits{Rows: 16, Sequences: 1, Context: 16, Pages: 1, AdapterBytes: 1 << 20})
	require.NoError(t, err)
	t.Cleanup(func() { _ = runner.Close() }) // it may repeat a fault
	return served{Runner: runner, forward: model.Forward, layout: &model.Layout}
}

// next returns the greedy token after so many. One token is replayed as a graph, and 12 are not.
func (s served) next(tokens int, edits ...kernels.Edit) (kernels.Candidate, error) {
	step := kernels.Step{
		Sequences: []kernels.Sequence{{Count: tokens, Pages: []int32{0}, Adapter: s.adapter}},
		Outputs:   []kernels.Output{{Row: tokens - 1, Token: kernels.Draw, Logprobs: true, Sampling: kernels.Sampling{Edits: edits}}},
	}
	for at := range tokens {
		step.Tokens, step.Positions = append(step.Tokens, int32(500-40*at)), append(step.Positions, kernels.TextPosition(at))
	}
	if err := s.Submit(&step, s.forward); err != nil {
		return kernels.Candidate{}, err
	}
	results, err := s.Collect()
	if len(results) == 0 { // as of a team's later members
		return kernels.Candidate{}, err
	}
	return results[0].Candidate, nil
}

func (s served) must(t *testing.T, tokens int, edits ...kernels.Edit) kernels.Candidate {
	got, err := s.next(tokens, edits...)
	require.NoError(t, err)
	return got
}

func TestATeamReplaysItsGathersInGraphs(t *testing.T) {
	t.Setenv(sharedCardVariable, "0")
	want, s := serve(t, open(t)).must(t, 1), serve(t, shard.Group(openTeam(t, 2)))
	var passes atomic.Int32
	forward := s.forward
	s.forward = func(ops kernels.Ops) {
		passes.Add(1)
		forward(ops)
	}
	require.Equal(t, want, s.must(t, 1))
	require.Equal(t, want, s.must(t, 1))
	require.EqualValues(t, 2, passes.Load())
}

func TestAMemberWhoseBatchAloneGrowsMakesItsTeamCaptureAgain(t *testing.T) {
	opened := openTeam(t, 2)
	model, err := models.Open(modeltest.Folder(t, "qwen3"), models.Options{})
	require.NoError(t, err)
	defer model.Close()
	var members [2]served
	for i, part := range shard.Split(&model.Layout, 2) {
		runner, err := opened.Members()[i].Load(t.Context(), part, kernels.Limits{Rows: 1, Sequences: 1, Context: 16, Pages: 1})
		require.NoError(t, err)
		defer runner.Close()
		members[i] = served{Runner: runner, forward: model.Forward}
	}
	want := serve(t, open(t)).must(t, 1)
	for _, edits := range []int{0, 20000} { // of the second member, which does not sample
		require.NoError(t, opened.Together(func(i int) error {
			got, err := members[i].next(1, make([]kernels.Edit, i*edits)...)
			if err == nil && i == 0 && got != want {
				err = fmt.Errorf("got %v, want %v", got, want)
			}
			return err
		}))
	}
}

func TestEveryGatherThatATeamDropsChangesTheAnswer(t *testing.T) {
	needEmulator(t)
	want := serve(t, open(t)).must(t, 12)
	// The embedding, four in each of two layers, and the head.
	const gathers = 10
	for dropped := 1; dropped <= gathers+1; dropped++ {
		t.Run(fmt.Sprint(dropped), func(t *testing.T) {
			t.Setenv("STOIC_EMULATOR_DROPPED_GATHER", fmt.Sprint(1+dropped)) // a team begins with a trial
			require.Equal(t, dropped > gathers, want == serve(t, shard.Group(openTeam(t, 2))).must(t, 12))
		})
	}
}

func TestACardThatFailsEndsItsTeamsStepWithItsCause(t *testing.T) {
	needEmulator(t)
	for _, c := range []struct {
		variable, value string
		tokens          int
		want            string
	}{
		{"FAULT", "1", 1, "shard 1 of 4 failed: cuStreamSynchronize: an illegal memory access"},
		{"FAULT", "4", 1, "shard 3 of 4 failed: cuStreamSynchronize: an illegal memory access"},
		{"FAULT", "8", 12, "shard 4 of 4 failed: cuStreamSynchronize: an illegal memory access"},
		{"REFUSED_LAUNCH", "2", 12, "shard 2 of 4 failed: cuLaunchKernel of "},
		{"REFUSED_LAUNCH", "2", 2, "shard 2 of 4 failed: cuLaunchKernel of "}, // while it captures
		{"BROKEN_LINK", "1", 1, "ncclCommGetAsyncError: unhandled system error"},
	} {
		t.Run(fmt.Sprint(c.variable, c.tokens), func(t *testing.T) {
			s := serve(t, shard.Group(openTeam(t, 4)))
			s.must(t, 1)
			t.Setenv("STOIC_EMULATOR_"+c.variable, c.value)
			_, err := s.next(c.tokens)
			require.ErrorContains(t, err, c.want)
			t.Setenv("STOIC_EMULATOR_"+c.variable, "")
			_, again := s.next(1)
			require.Equal(t, err, again)
		})
	}
}

func TestGathersThatDoNotMatchFailTheTeam(t *testing.T) {
	needEmulator(t)
	for name, gather := range map[string]func(d *Device, slots driver.Pointer) error{
		"sizes": func(d *Device, slots driver.Pointer) error { return d.allGather(slots, int64(16+d.rank)) },
		"captures": func(d *Device, slots driver.Pointer) error {
			var graph driver.Graph
			var err error
			if d.rank == 0 {
				graph, err = d.gpu.Capture(func() error { return d.allGather(slots, 16) })
			}
			if _, met := d.meet(0); err != nil || met != nil || d.rank == 1 {
				return errors.Join(err, met, d.allGather(slots, 16))
			}
			return d.gpu.Replay(graph)
		},
	} {
		t.Run(name, func(t *testing.T) {
			opened := openTeam(t, 2).(*team)
			require.ErrorContains(t, opened.Together(func(i int) error {
				d := opened.members[i]
				return d.gpu.Do(func() error {
					slots, err := d.gpu.Alloc(64)
					_, met := d.meet(0)
					return errors.Join(err, met, gather(d, slots), d.gpu.Synchronize())
				})
			}), "invalid usage")
		})
	}
}

func TestAGatherThatStallsFailsTheTeam(t *testing.T) {
	needEmulator(t)
	opened := openTeam(t, 2).(*team)
	require.ErrorContains(t, opened.within(time.Millisecond, func(i int) error {
		d := opened.members[i]
		if i > 0 { // it never joins in
			return nil
		}
		return d.gpu.Do(func() error {
			slots, err := d.gpu.Alloc(64)
			return errors.Join(err, d.allGather(slots, 16), d.gpu.Synchronize())
		})
	}), "of 2 shards have not finished")
}

// The emulator refuses to allocate or free on any card while a gather waits, whichever device asks.
func TestAModelLoadsOnATeamAndClosesWhileAnotherSteps(t *testing.T) {
	group := shard.Group(openTeam(t, 2))
	first := serve(t, group)
	want, stepped := first.must(t, 1), make(chan error)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		got, err := want, error(nil)
		for ctx.Err() == nil && err == nil && got == want {
			got, err = first.next(1)
		}
		if err == nil && got != want {
			err = fmt.Errorf("got %v, want %v", got, want)
		}
		stepped <- err
	}()
	for _, device := range []kernels.Device{group, open(t), shard.Group(openTeam(t, 2))} {
		second := serve(t, device)
		require.Equal(t, want, second.must(t, 1))
		require.NoError(t, second.Close())
	}
	stop()
	require.NoError(t, <-stepped)
}

func TestATeamOnOneCardSharesItsMemory(t *testing.T) {
	needEmulator(t)
	t.Setenv("STOIC_EMULATOR_MEMORY", fmt.Sprint(40<<30))
	inBothModes(t, func(t *testing.T, shared bool) {
		need, err := openTeam(t, 4).Members()[3].Footprint(new(kernels.Layout), kernels.Limits{})
		require.NoError(t, err)
		require.Equal(t, map[bool]int64{false: 36 << 30, true: 9 << 30}[shared], need.Free)
	})
}

func TestCardsThatCannotBeATeamGetOneClearLine(t *testing.T) {
	needEmulator(t)
	for _, c := range []struct{ variable, value, want string }{
		{"STOIC_EMULATOR_DEVICES", "3", `^4 shards need as many GPUs, but the driver sees 3; lower tensor-parallel-size, or check CUDA_VISIBLE_DEVICES$`},
		{"STOIC_EMULATOR_OTHER_KIND", "4", `^GPU 0 is Stoic CUDA emulator and GPU 2 is Another CUDA emulator, .* CUDA_VISIBLE_DEVICES$`},
		{"STOIC_EMULATOR_NCCL", "22105", `^NCCL's version is 22105; several GPUs need 2.22 .*$`},
		{"VLLM_NCCL_SO_PATH", "libabsent.so.2", `^several GPUs need NCCL, which did not load \(libabsent.so.2: .*\); install libnccl2, .*$`},
		{"VLLM_NCCL_SO_PATH", "libm.so.6", `^several GPUs need NCCL, which did not load \(.*ncclGetVersion\); .*$`},
	} {
		t.Run(c.variable, func(t *testing.T) {
			t.Setenv("STOIC_EMULATOR_DEVICES", "4")
			t.Setenv(c.variable, c.value)
			_, err := NewTeam(Options{MemoryShare: 0.9}, 4)
			require.Regexp(t, c.want, err)
			require.NotErrorIs(t, err, ErrNoGPU)
		})
	}
}
