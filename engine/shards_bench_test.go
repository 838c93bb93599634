package engine_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/models/gguf/gguftest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

// writeSmallQwen3 returns the path of a GGUF file of random weights. Remove it once it is loaded, or the
// system will be writing it out during the rounds.
func writeSmallQwen3(b *testing.B, mix string) string {
	file, err := gguftest.Random(gguftest.SmallQwen3, mix, modeltest.Folder(b, "qwen3"))
	require.NoError(b, err)
	path := filepath.Join(b.TempDir(), "model.gguf")
	require.NoError(b, file.Write(path))
	return path
}

// BenchmarkShards runs Qwen3-0.6B's dimensions in one shard and in two, in turn and on the
// same cores. It reports the median of the rounds' ratios of speed, two to one.
func BenchmarkShards(b *testing.B) {
	for _, mix := range []string{"BF16", "Q4_K_M"} {
		b.Run(mix, func(b *testing.B) {
			path := writeSmallQwen3(b, mix)
			var loaded [2]*engine.Model
			var err error
			for i := range loaded {
				eng := newEngine(b, engine.Config{Device: "cpu", TensorParallelSize: 1 + i})
				loaded[i], err = eng.Load(b.Context(), path, engine.ModelConfig{DisablePrefixCaching: true, MaxModelLen: 1024})
				require.NoError(b, err)
			}
			require.NoError(b, os.Remove(path))

			rng := rand.New(rand.NewPCG(1, 2))
			for _, load := range []struct {
				name    string
				request engine.Request
			}{
				{"prefill", engine.Request{Tokens: randomTokens(rng, 512), MaxTokens: 1}},
				{"decode", engine.Request{Tokens: []int{5}, MaxTokens: 24, IgnoreEOS: true}},
				{"16 streams", engine.Request{Tokens: []int{5}, MaxTokens: 12, IgnoreEOS: true, N: 16}},
			} {
				b.Run(load.name, func(b *testing.B) {
					seconds := func(model *engine.Model) float64 {
						began := time.Now()
						generate(b, model, load.request)
						return time.Since(began).Seconds()
					}
					var ratios []float64
					for b.Loop() {
						ratios = append(ratios, seconds(loaded[0])/seconds(loaded[1]))
					}
					b.ReportMetric(median(ratios), "two/one")
				})
			}
		})
	}
}
