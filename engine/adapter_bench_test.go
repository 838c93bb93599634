package engine_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/kernels/cuda/kit/randomlora"
)

// BenchmarkAdapters runs Qwen3-0.6B's dimensions, with each client on one of eight adapters of rank 16 on every
// linear layer, and in turn with all on the base. It reports the median of the rounds' ratios of throughput.
func BenchmarkAdapters(b *testing.B) {
	shape := randomlora.Base{Layers: 28, Hidden: 1024, MLP: 3072, Heads: 16, KVHeads: 8, HeadSize: 128}
	for _, mix := range []string{"BF16", "Q4_K_M"} {
		b.Run(mix, func(b *testing.B) {
			rng, path := rand.New(rand.NewPCG(1, 2)), writeSmallQwen3(b, mix)
			base, err := newEngine(b, engine.Config{Device: "cpu"}).Load(b.Context(), path, engine.ModelConfig{MaxLoRAs: 8, MaxModelLen: 1024})
			require.NoError(b, err)
			require.NoError(b, os.Remove(path))
			var adapters []*engine.Model
			for i := range 8 {
				dir := b.TempDir()
				require.NoError(b, randomlora.Write(dir, shape, 16, uint64(i)))
				adapter, err := base.LoadAdapter(b.Context(), fmt.Sprint(i), dir)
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
