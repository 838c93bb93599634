package models_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/hub"
	"github.com/stoic-llm/stoic/models/modeltest"
	"github.com/stoic-llm/stoic/models/safetensors"
)

const adapterConfig, adapterWeights = "adapter_config.json", "adapter_model.safetensors"

func fit(t testing.TB, m *models.Model, dir string) ([]kernels.Update, error) {
	t.Helper()
	adapter, err := models.ReadAdapter(t.Context(), dir, hub.Options{})
	if err != nil {
		return nil, err
	}
	return m.Updates(adapter)
}

func updatesOf(t testing.TB, m *models.Model, dir string) []kernels.Update {
	t.Helper()
	updates, err := fit(t, m, dir)
	require.NoError(t, err)
	return updates
}

func scoreAdapted(t testing.TB, m *models.Model, a modeltest.Adapter) []float64 {
	t.Helper()
	return scoreStep(t, &m.Layout, m.Forward, textStep(a.Tokens), updatesOf(t, m, a.Dir)...)
}

func editAdapter(t testing.TB, dir string, edit func(tensors)) {
	t.Helper()
	file, err := safetensors.OpenFile(dir + "/" + adapterWeights)
	require.NoError(t, err)
	rewrite(t, file, dir, adapterWeights, edit)
}

func TestAdaptersMatchPEFT(t *testing.T) {
	for _, name := range modeltest.AdapterNames() {
		t.Run(name, func(t *testing.T) {
			a := modeltest.ReadAdapter(t, name)
			dir := modeltest.Folder(t, a.Base)
			m := open(t, dir, models.Options{})
			assert.Greater(t, largestError(t, a.Logprobs, score(t, &m.Layout, m.Forward, a.Tokens)), 1.0, "the base alone")
			assert.Less(t, modeltest.LogprobError(t, a.Base, a.Logprobs, scoreAdapted(t, m, a)), 0.03)
			exact := open(t, dir, models.Options{DType: "float32"})
			assert.Less(t, modeltest.LogprobError(t, a.Base, a.Logprobs, scoreAdapted(t, exact, a)), 0.01)
		})
	}
}

// llama.cpp's converter tiles Qwen3.5's value heads, and splits Qwen3-Next's modules.
func TestAdaptersFollowTheRowsThatAConverterMoved(t *testing.T) {
	for _, name := range []string{"qwen3.5-vl", "qwen3-next"} {
		t.Run(name, func(t *testing.T) {
			a := modeltest.ReadAdapter(t, name)
			m := open(t, modeltest.Converted(t, a.Base), models.Options{})
			assert.Less(t, modeltest.LogprobError(t, a.Base, a.Logprobs, scoreAdapted(t, m, a)), 0.03)
		})
	}
}

func TestAnAdapterAppliesToABaseThatIsQuantisedAtLoad(t *testing.T) {
	a := modeltest.ReadAdapter(t, "qwen3-all")
	m := open(t, modeltest.Folder(t, a.Base), models.Options{Quantization: "q8_0"})
	assert.Less(t, largestError(t, a.Logprobs, scoreAdapted(t, m, a)), 0.15)
}

func TestUpdatesNeedNoOpenFiles(t *testing.T) {
	a := modeltest.ReadAdapter(t, "qwen3-all")
	m := open(t, modeltest.Folder(t, a.Base), models.Options{})
	require.NoError(t, m.Close())
	assert.Len(t, updatesOf(t, m, a.Dir), 2*7)
}

func TestAdapterBytesIsTheSizeOfPEFTsAllLinear(t *testing.T) {
	for name, rank := range map[string]int{"qwen3-all": 4, "llama3": 3, "qwen3.5": 2, "qwen3.5-vl": 2} {
		a, size := modeltest.ReadAdapter(t, name), 0
		editAdapter(t, a.Dir, func(all tensors) {
			for _, tensor := range all {
				size += len(tensor.data)
			}
		})
		assert.EqualValues(t, size, open(t, modeltest.Folder(t, a.Base), models.Options{}).AdapterBytes(rank), name)
	}
	assert.Zero(t, open(t, modeltest.Folder(t, modeltest.EmbedderNames()[0]), models.Options{}).AdapterBytes(16), "an encoder")
}

func TestTheDigestIgnoresHowAnAdapterIsStored(t *testing.T) {
	m := open(t, modeltest.Folder(t, "qwen3"), models.Options{})
	want := models.UpdatesDigest(updatesOf(t, m, modeltest.ReadAdapter(t, "qwen3-all").Dir))
	for _, prefix := range []string{
		"base_model.model.model.language_model.", "base_model.model.language_model.model.", "base_model.model.model.text_model.",
		"base_model.model.", "model.",
	} {
		dir := modeltest.ReadAdapter(t, "qwen3-all").Dir
		write(t, dir, adapterConfig, `{"peft_type": "LORA", "r": 4, "lora_alpha": 4.0, "use_rslora": true, "init_lora_weights": "gaussian",
			"target_modules": ".*_proj", "layers_to_transform": [0, 1], "modules_to_save": [], "fan_in_fan_out": true, "a_later_field": null}`)
		editAdapter(t, dir, func(all tensors) {
			all.rename("base_model.model.model.", prefix)
			for name, tensor := range all {
				wide := make([]byte, 2*len(tensor.data))
				for i, value := range values(kernels.BF16, tensor.data) {
					kernels.F32.Put(wide, i, value)
				}
				all[name] = stored{"F32", tensor.shape, wide}
			}
		})
		updates := updatesOf(t, m, dir)
		slices.Reverse(updates)
		assert.Equal(t, want, models.UpdatesDigest(updates), prefix)
	}
}

func TestTheDigestCoversValuesScalesAndPlaces(t *testing.T) {
	seen := map[[32]byte]bool{models.UpdatesDigest(nil): true}
	for i, change := range []func(*kernels.Update){
		func(*kernels.Update) {},
		func(u *kernels.Update) { u.Matrix++ },
		func(u *kernels.Update) { u.First++ },
		func(u *kernels.Update) { u.Scale++ },
		func(u *kernels.Update) { u.A[1]++ },
		func(u *kernels.Update) { u.B[1]++ },
		func(u *kernels.Update) { u.Rows, u.A, u.B = 1, []float32{1, 2, 3}, []float32{4} },
	} {
		u := kernels.Update{Matrix: 1, Rows: 2, Rank: 1, Scale: 1, A: []float32{1, 2}, B: []float32{3, 4}}
		change(&u)
		digest := models.UpdatesDigest([]kernels.Update{u})
		assert.False(t, seen[digest], i)
		seen[digest] = true
	}
}
