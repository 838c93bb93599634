package models_test

import (
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/hub"
	"github.com/stoic-llm/stoic/models/modeltest"
	"github.com/stoic-llm/stoic/models/safetensors"
	"github.com/stoic-llm/stoic/models/weights"
)

const adapterConfig, adapterWeights = "adapter_config.json", "adapter_model.safetensors"

// quantisedTolerance leaves room for the rounding of inputs in a quantised product.
const quantisedTolerance = 0.15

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
			limit := tolerance
			if slices.Contains(modeltest.HybridNames(), a.Base) { // rounding to bfloat16 takes these bases past 0.03 alone
				limit = 2 * tolerance
			}
			assert.Less(t, modeltest.LogprobError(t, a.Base, a.Logprobs, scoreAdapted(t, m, a)), limit)
			exact := open(t, dir, models.Options{DType: "float32"})
			assert.Less(t, modeltest.LogprobError(t, a.Base, a.Logprobs, scoreAdapted(t, exact, a)), float32Tolerance)
		})
	}
}

// llama.cpp's converter tiles Qwen3.5's value heads, and splits Qwen3-Next's modules.
func TestAdaptersFollowTheRowsThatAConverterMoved(t *testing.T) {
	for _, name := range []string{"qwen3.5-vl", "qwen3-next"} {
		t.Run(name, func(t *testing.T) {
			a := modeltest.ReadAdapter(t, name)
			m := open(t, modeltest.Converted(t, a.Base), models.Options{DType: "float32"})
			assert.Less(t, modeltest.LogprobError(t, a.Base, a.Logprobs, scoreAdapted(t, m, a)), float32Tolerance)
		})
	}
}

func TestAnAdapterAppliesToABaseThatIsQuantisedAtLoad(t *testing.T) {
	a := modeltest.ReadAdapter(t, "qwen3-all")
	m := open(t, modeltest.Folder(t, a.Base), models.Options{Quantization: "q8_0"})
	assert.Less(t, largestError(t, a.Logprobs, scoreAdapted(t, m, a)), quantisedTolerance)
}

// llama.cpp's converter pairs the rows of Llama's queries and keys.
func TestAnAdapterAppliesToAQuantisedGGUFFile(t *testing.T) {
	a := modeltest.ReadAdapter(t, "llama3")
	m := open(t, modeltest.ReadGGUF(t, a.GGUF).Path, models.Options{})
	assert.Less(t, largestError(t, a.GGUFLogprobs, scoreAdapted(t, m, a)), quantisedTolerance)
}

func TestAnAdapterOnAQuantisedCheckpointActsAsIfMerged(t *testing.T) {
	for _, name := range []string{"awq", "gptq", "w4a16-ordered", "fp8-block"} {
		t.Run(name, func(t *testing.T) {
			a, merged := modeltest.ReadAdapter(t, "qwen3-all"), modeltest.ReadScheme(t, name).Dir
			m := open(t, modeltest.ReadScheme(t, name).Dir, models.Options{})
			write(t, a.Dir, adapterConfig, `{"peft_type": "LORA", "r": 1, "lora_alpha": 1}`)
			editAdapter(t, a.Dir, func(adapter tensors) {
				clear(adapter)
				editTensors(t, merged, func(base tensors) { adaptAndMerge(t, m, adapter, base) })
			})
			patchConfig(t, merged, "", "quantization_config")
			want := scoreFolder(t, merged, models.Options{}, a.Tokens)
			assert.Greater(t, largestError(t, want, score(t, &m.Layout, m.Forward, a.Tokens)), 1.0, "the base alone")
			assert.Less(t, largestError(t, want, scoreAdapted(t, m, a)), quantisedTolerance)
		})
	}
}

// adaptAndMerge gives an adapter a random pair of rank 1 for each matrix of m's layers, and makes
// m's checkpoint one of merged, unquantised weights.
func adaptAndMerge(t *testing.T, m *models.Model, adapter, base tensors) {
	random, unpacked := rand.New(rand.NewPCG(1, 2)), unpack(t, m)
	draw := func(n int, size float64) (drawn []float32) {
		for range n {
			drawn = append(drawn, float32(size*random.NormFloat64()))
		}
		return drawn
	}
	for _, tensor := range m.Tensors() {
		if len(tensor.Shape) != 2 {
			continue
		}
		module, rows, inputs := strings.TrimSuffix(tensor.Name, path.Ext(tensor.Name)), tensor.Shape[0], tensor.Shape[1]
		a, b, merged := draw(inputs, 0.1), draw(rows, 0.1), unpacked[tensor.Name]
		if strings.HasPrefix(module, "model.layers.") {
			for i := range merged {
				merged[i] += float32(b[i/inputs] * a[i%inputs])
			}
			adapter[module+".lora_A.weight"] = stored{"F32", []int64{1, int64(inputs)}, float32Bytes(a...)}
			adapter[module+".lora_B.weight"] = stored{"F32", []int64{int64(rows), 1}, float32Bytes(b...)}
		}
		maps.DeleteFunc(base, func(name string, _ stored) bool {
			isBias := slices.ContainsFunc(m.Tensors(), func(used *weights.Tensor) bool { return used.Name == name && len(used.Shape) == 1 })
			return strings.HasPrefix(name, module+".") && !isBias
		})
		base[module+".weight"] = stored{"F32", []int64{int64(rows), int64(inputs)}, float32Bytes(merged...)}
	}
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
