package engine_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

// sameStart has a prefix of several pages, so that a stale page would be hit.
func sameStart(i int) engine.Request {
	tokens := randomTokens(rand.New(rand.NewPCG(1, 2)), 50)
	return engine.Request{Tokens: append(tokens, 10+i), MaxTokens: 12, IgnoreEOS: true, Logprobs: true, Seed: new(int64(i))}
}

// longReply is enough tokens to outlast a change of the model. The emulator's steps are slow, so there few are.
func longReply() int {
	if enginetest.Device() == "cpu" {
		return 300
	}
	return 20
}

func TestARequestRunsWhollyOnTheOldWeightsOrTheNew(t *testing.T) {
	for _, name := range []string{"qwen3", "qwen3.5"} {
		dir := modeltest.Retrained(t, name, modeltest.Negate(2))
		model, fresh := enginetest.Load(t, enginetest.Options{Model: name}), enginetest.Load(t, enginetest.Options{Dir: dir})
		before, long := model.Info(), sameStart(0)
		long.MaxTokens = longReply()
		want := generate(t, model, long)

		running := start(t, model, long)
		require.NoError(t, model.UpdateWeights(t.Context(), dir))
		later := start(t, model, sameStart(0))
		require.Equal(t, generate(t, fresh, sameStart(0)), finish(t, later))
		require.Zero(t, later.Usage().CachedTokens)
		require.Equal(t, want, finish(t, running))

		require.NotEqual(t, before.Fingerprint, fresh.Info().Fingerprint)
		require.Equal(t, []string{before.Fingerprint, fresh.Info().Fingerprint}, []string{running.Fingerprint(), later.Fingerprint()})
		before.Fingerprint = fresh.Info().Fingerprint
		require.Equal(t, before, model.Info())
		await(t, model, func(s engine.Stats) bool { return idle(s) && s.GeneratedTokens == int64(2*longReply()+12) })
	}
}

func TestAFailedUpdateLeavesTheOldWeightsServing(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{})
	before, want := model.Info(), generate(t, model, sameStart(0))
	halfWritten := modeltest.Folder(t, "qwen3")
	files, err := filepath.Glob(filepath.Join(halfWritten, "*.safetensors"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(files[0], 9000))

	noTemplate := modeltest.Folder(t, "qwen3")
	_ = os.Remove(filepath.Join(noTemplate, "chat_template.jinja"))
	require.NoError(t, os.WriteFile(filepath.Join(noTemplate, "tokenizer_config.json"), []byte("{}"), 0o600))

	for message, dir := range map[string]string{
		"cannot chat":            noTemplate,
		"config.json":            t.TempDir(),
		"truncated":              halfWritten,
		"not finite":             modeltest.Retrained(t, "qwen3", func(data []byte) { copy(data, bytes.Repeat([]byte{0xff}, 64)) }),
		"does not generate text": modeltest.Folder(t, modeltest.EmbedderNames()[0]),
		"takes pictures":         modeltest.Folder(t, "qwen3-vl"),
	} {
		require.ErrorContains(t, model.UpdateWeights(t.Context(), dir), message)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, model.UpdateWeights(ctx, modeltest.Folder(t, "qwen3")), context.Canceled)

	require.Equal(t, before, model.Info())
	require.NoError(t, model.Health())
	require.Equal(t, want, generate(t, model, sameStart(0)))
}

func TestClosingTheEngineDuringUpdatesHangsNothing(t *testing.T) {
	dir := modeltest.Folder(t, "qwen3")
	for updates := range 4 {
		eng := newEngine(t, engine.Config{Device: enginetest.Device(), TensorParallelSize: 1 + updates%2})
		model, err := eng.Load(t.Context(), dir, engine.ModelConfig{KVCacheTokens: 1024})
		require.NoError(t, err)
		var updating sync.WaitGroup
		updated := make(chan struct{}, 1000)
		updating.Go(func() {
			defer close(updated)
			for range cap(updated) {
				_, _ = model.Generate(t.Context(), sameStart(0))
				if err := model.UpdateWeights(t.Context(), dir); err != nil {
					assert.ErrorIs(t, err, engine.ErrClosed)
					return
				}
				updated <- struct{}{}
			}
		})
		for range updates {
			<-updated
		}
		require.NoError(t, eng.Close())
		updating.Wait()
		require.ErrorIs(t, model.Health(), engine.ErrClosed)
	}
}

func TestResettingThePrefixCacheChangesNoAnswer(t *testing.T) {
	for _, name := range []string{"qwen3", "qwen3.5"} {
		model := enginetest.Load(t, enginetest.Options{Model: name})
		want := generate(t, model, sameStart(0))
		cached := func() int {
			stream := start(t, model, sameStart(0))
			require.Equal(t, want, finish(t, stream))
			return stream.Usage().CachedTokens
		}
		require.Positive(t, cached())
		require.NoError(t, model.ResetPrefixCache())
		require.Zero(t, model.Stats().Snapshots)
		require.Zero(t, cached())
		require.Positive(t, cached())
	}
}

// On a GPU, such a cache takes all the memory that is not reserved.
func TestACacheOfTheDefaultSizeLeavesTheRoomThatIsReservedForUpdates(t *testing.T) {
	eng, dir := newEngine(t, engine.Config{Device: enginetest.Device()}), modeltest.Folder(t, "qwen3")
	model, err := eng.Load(t.Context(), dir, engine.ModelConfig{ReserveForUpdates: true, MaxLoRAs: 1})
	require.NoError(t, err)
	adapter := adapt(t, model, "qwen3-all")
	want := generate(t, adapter, sameStart(0))
	require.NoError(t, model.UpdateWeights(t.Context(), modeltest.Retrained(t, "qwen3", modeltest.Negate(2))))
	require.NotEqual(t, want, generate(t, adapter, sameStart(0)))
	require.NoError(t, model.UpdateWeights(t.Context(), dir))
	require.Equal(t, want, generate(t, adapter, sameStart(0)))
}
