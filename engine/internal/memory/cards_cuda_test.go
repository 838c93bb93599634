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

// The test needs the emulator: see `make test-cuda`. It loads no weights.
func TestLargeModelsArePlannedOnSeveralCUDACards(t *testing.T) {
	const cardBytes = 81559 << 20 // what nvidia-smi gives for an H100 of 80 GB
	t.Setenv("STOIC_EMULATOR_DEVICES", "8")
	t.Setenv("STOIC_EMULATOR_MEMORY", fmt.Sprint(cardBytes))
	for name, c := range map[string]struct {
		config     string
		parameters float64 // as the model's card gives them
		tokenBytes int     // of cache
	}{
		"Llama-3.1-70B": {`{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 80, "hidden_size": 8192,
			"intermediate_size": 28672, "num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256,
			"max_position_embeddings": 131072, "tie_word_embeddings": false, "torch_dtype": "bfloat16"}`, 70.6e9, 320 << 10},
		"Mixtral-8x7B": {`{"architectures": ["MixtralForCausalLM"], "model_type": "mixtral", "num_hidden_layers": 32, "hidden_size": 4096,
			"intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32000, "num_local_experts": 8,
			"num_experts_per_tok": 2, "max_position_embeddings": 32768, "tie_word_embeddings": false, "torch_dtype": "bfloat16"}`, 46.7e9, 128 << 10},
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(c.config), 0o600))
		model, err := models.Open(dir, models.Options{Dummy: true})
		require.NoError(t, err)
		defer model.Close()
		for _, cards := range []int{1, 2, 4, 8} {
			t.Run(fmt.Sprint(name, "/", cards), func(t *testing.T) {
				logger := slog.New(slog.DiscardHandler)
				gpus, err := device.Open(device.Config{Device: "cuda", TensorParallelSize: cards, Logger: logger})
				require.NoError(t, err)
				defer gpus.Close()
				if !strings.Contains(gpus.Name(), "emulator") {
					t.Skip("needs the emulator")
				}
				limits, err := Budget{Device: gpus, Logger: logger}.Fit([]Claim{{Model: model}})
				if cards == 1 {
					require.ErrorContains(t, err, "of memory is free")
					return
				}
				require.NoError(t, err)

				// A group counts every card as its fullest. With steps of one row, that holds little but weights.
				least, err := gpus.Footprint(&model.Layout, kernels.Limits{Rows: 1, Sequences: 1, Context: 1})
				require.NoError(t, err)
				require.InEpsilon(t, 2*c.parameters, least.Fixed, 0.1)

				need, err := gpus.Footprint(&model.Layout, limits[0])
				require.NoError(t, err)
				require.EqualValues(t, c.tokenBytes*kernels.PageSize, need.Page)
				taken := float64(need.Fixed+int64(limits[0].Pages)*need.Page) / float64(cards)
				require.LessOrEqual(t, taken, 0.9*cardBytes)
				require.Greater(t, taken, 0.899*cardBytes)
				t.Logf("a card has %.2f GB of weights, %+.1f%% from an Nth, and %.2f GB with buffers; the cache holds %d tokens, and a context %d",
					float64(least.Fixed)/float64(cards)/1e9, 100*(float64(least.Fixed)/(2*c.parameters)-1), float64(need.Fixed)/float64(cards)/1e9,
					limits[0].Pages*kernels.PageSize, limits[0].Context)
			})
		}
	}
}
