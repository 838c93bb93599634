package engine_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/kernels"
)

// BenchmarkAdapters runs Qwen3-0.6B's dimensions, with each client on one of eight adapters of rank 16 on every
// linear layer, and in turn with all on the base. It reports the median of the rounds' ratios of throughput.
func BenchmarkAdapters(b *testing.B) {
	for _, mix := range []string{"BF16", "Q4_K_M"} {
		b.Run(mix, func(b *testing.B) {
			rng, path := rand.New(rand.NewPCG(1, 2)), writeSmallQwen3(b, mix)
			base, err := newEngine(b, engine.Config{Device: "cpu"}).Load(b.Context(), path, engine.ModelConfig{MaxLoRAs: 8, MaxModelLen: 1024})
			require.NoError(b, err)
			require.NoError(b, os.Remove(path))
			var adapters []*engine.Model
			for i := range 8 {
				adapter, err := base.LoadAdapter(b.Context(), fmt.Sprint(i), writeAdapter(b, rng))
				require.NoError(b, err)
				adapters = append(adapters, adapter)
			}
			for _, load := range []struct{ clients, prompt, reply int }{{16, 32, 32}, {16, 1, 16}} {
				b.Run(fmt.Sprintf("clients=%d/prompt=%d/reply=%d", load.clients, load.prompt, load.reply), func(b *testing.B) {
					seconds := func(models ...*engine.Model) float64 {
						began, streams := time.Now(), make([]*engine.Stream, load.clients)
						for i := range streams {
							streams[i] = start(b, models[i%len(models)], engine.Request{Tokens: randomTokens(rng, load.prompt), MaxTokens: load.reply, IgnoreEOS: true})
						}
						for _, stream := range streams {
							finish(b, stream)
						}
						return time.Since(began).Seconds()
					}
					var ratios []float64
					for b.Loop() {
						ratios = append(ratios, seconds(base)/seconds(adapters...))
					}
					b.ReportMetric(median(ratios), "adapters/base")
				})
			}
		})
	}
}

// writeAdapter returns the folder of a random adapter for Qwen3-0.6B.
func writeAdapter(b *testing.B, rng *rand.Rand) string {
	const rank = 16
	header, data := map[string]any{}, []byte{}
	tensor := func(name string, rows, columns int) {
		first := len(data)
		data = append(data, make([]byte, 2*rows*columns)...)
		for i := range rows * columns {
			kernels.BF16.Put(data[first:], i, rng.Float32()/50-0.01)
		}
		header[name] = map[string]any{"dtype": "BF16", "shape": []int{rows, columns}, "data_offsets": []int{first, len(data)}}
	}
	for layer := range 28 {
		for module, size := range map[string]struct{ outputs, inputs int }{
			"self_attn.q_proj": {2048, 1024}, "self_attn.k_proj": {1024, 1024}, "self_attn.v_proj": {1024, 1024}, "self_attn.o_proj": {1024, 2048},
			"mlp.gate_proj": {3072, 1024}, "mlp.up_proj": {3072, 1024}, "mlp.down_proj": {1024, 3072},
		} {
			name := fmt.Sprintf("base_model.model.model.layers.%d.%s", layer, module)
			tensor(name+".lora_A.weight", rank, size.inputs)
			tensor(name+".lora_B.weight", size.outputs, rank)
		}
	}
	text, err := json.Marshal(header)
	require.NoError(b, err)
	dir, file := b.TempDir(), slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
	require.NoError(b, os.WriteFile(filepath.Join(dir, "adapter_model.safetensors"), file, 0o600))
	config := `{"peft_type": "LORA", "r": 16, "lora_alpha": 16, "target_modules": "all-linear"}`
	require.NoError(b, os.WriteFile(filepath.Join(dir, "adapter_config.json"), []byte(config), 0o600))
	return dir
}
