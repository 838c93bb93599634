//go:build cuda

package memory

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine/internal/device"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
)

// allLinear is an adapter of zeros on every part of every matrix but the vocabulary's.
func allLinear(layout *kernels.Layout, rank int) (updates []kernels.Update) {
	for i, w := range layout.Matrices {
		first := 0
		for _, part := range w.Parts {
			if part.Rows != layout.Vocabulary {
				updates = append(updates, kernels.Update{
					Matrix: kernels.Matrix(i + 1), First: first, Rows: part.Rows, Rank: rank, A: make([]float32, rank*w.Inputs), B: make([]float32, rank*part.Rows),
				})
			}
			first += part.Rows
		}
	}
	return updates
}

// The test needs the emulator: see `make test-cuda`. It runs no kernels.
func TestAdaptersAndNewWeightsLoadOnCUDACardsThatTheCacheHasFilled(t *testing.T) {
	const adapters, rank = 8, 16
	t.Setenv("STOIC_EMULATOR_DEVICES", "2")
	t.Setenv("STOIC_EMULATOR_NULL", "1")
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"architectures": ["LlamaForCausalLM"], "model_type": "llama",
		"num_hidden_layers": 4, "hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 4,
		"vocab_size": 1000, "max_position_embeddings": 1024, "torch_dtype": "bfloat16"}`), 0o600))
	model, err := models.Open(dir, models.Options{Dummy: true})
	require.NoError(t, err)
	defer model.Close()
	updates := allLinear(&model.Layout, rank)

	// On the smaller card, the driver's free memory is the limit, and on the larger gpu-memory-utilization is.
	for _, c := range []struct {
		cardMiB, cards int
		twice          bool
	}{{4001, 1, false}, {4001, 1, true}, {1001, 1, true}, {4002, 2, true}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Setenv("STOIC_EMULATOR_MEMORY", fmt.Sprint(c.cardMiB<<20))
			logger := slog.New(slog.DiscardHandler)
			gpus, err := device.Open(device.Config{Device: "cuda", TensorParallelSize: c.cards, Logger: logger})
			require.NoError(t, err)
			defer gpus.Close()
			if !strings.Contains(gpus.Name(), "emulator") {
				t.Skip("needs the emulator")
			}
			claim := Claim{Model: model, MaxLoRAs: adapters, MaxNumBatchedTokens: 256, Twice: c.twice}
			load := func() kernels.Runner {
				limits, err := Budget{Device: gpus, Logger: logger}.Fit([]Claim{claim})
				require.NoError(t, err)
				runner, err := gpus.Load(t.Context(), &model.Layout, limits[0])
				require.NoError(t, err)
				for range adapters + 1 { // as while one is replaced
					_, err := runner.AddAdapter(updates)
					require.NoError(t, err)
				}
				// A step makes the runner allocate what it had left for later.
				require.NoError(t, runner.Submit(&kernels.Step{
					Tokens: []int32{1}, Positions: make([]kernels.Position, 1), Sequences: []kernels.Sequence{{Count: 1, Pages: []int32{0}}},
				}, model.Forward))
				_, err = runner.Collect()
				require.NoError(t, err)
				claim.KVCacheTokens, claim.Twice = limits[0].Pages*kernels.PageSize, false // as an update asks
				return runner
			}

			serving := load()
			defer func() { require.NoError(t, serving.Close()) }()
			if c.twice {
				for range 2 {
					next := load()
					require.NoError(t, serving.Close())
					serving = next
				}
				return
			}
			for i := 0; i < 10 && err == nil; i++ {
				_, err = serving.AddAdapter(updates)
			}
			require.ErrorIs(t, err, kernels.ErrNoMemory)
		})
	}
}
