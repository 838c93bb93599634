package models_test

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/modeltest"
)

const (
	mergeIt = "merge_and_unload"
	// plainConfig describes the tensors of "qwen3-all".
	plainConfig = `{"peft_type": "LORA", "r": 4, "target_modules": ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]}`
)

func TestAnAdaptersConfigIsRefusedByField(t *testing.T) {
	m := open(t, modeltest.Folder(t, "qwen3"), models.Options{})
	for patch, words := range map[string][]string{
		`"peft_type": "ADALORA"`:                  {`peft_type is "ADALORA"`, mergeIt},
		`"peft_type": null`:                       {"peft_type is null"},
		`"use_dora": true`:                        {"use_dora is true", "DoRA", mergeIt},
		`"use_qalora": true`:                      {"use_qalora is true"},
		`"use_bdlora": {}`:                        {"use_bdlora is", "BD-LoRA"},
		`"kasa_config": {}`:                       {"kasa_config is", "KaSA"},
		`"velora_config": {}`:                     {"velora_config is", "VeLoRA"},
		`"monteclora_config": {}`:                 {"monteclora_config is", "MonteCLoRA"},
		`"arrow_config": {"top_k": 2}`:            {"arrow_config is", "Arrow"},
		`"megatron_config": {"num_layers": 2}`:    {"megatron_config is", "Megatron"},
		`"alora_invocation_tokens": [1, 2]`:       {"alora_invocation_tokens is [1 2]", "aLoRA"},
		`"bias": "lora_only"`:                     {`bias is "lora_only"`, mergeIt},
		`"lora_bias": true`:                       {"lora_bias is true", "bias on B"},
		`"modules_to_save": ["lm_head"]`:          {`modules_to_save is ["lm_head"]`, "whole modules"},
		`"trainable_token_indices": [0]`:          {"trainable_token_indices is [0]", "embeddings"},
		`"layer_replication": [[0, 2], [1, 2]]`:   {"layer_replication is", "repeat layers"},
		`"init_lora_weights": "pissa_niter_4"`:    {"init_lora_weights is", "path_initial_model_for_weight_conversion"},
		`"init_lora_weights": "olora"`:            {"init_lora_weights is"},
		`"init_lora_weights": "corda"`:            {"init_lora_weights is"},
		`"init_lora_weights": "loftq"`:            {"init_lora_weights is"},
		`"init_lora_weights": "lora_ga"`:          {"init_lora_weights is"},
		`"init_lora_weights": "astra"`:            {"init_lora_weights is"},
		`"use_later_variant": true`:               {"use_later_variant is true", "not known"},
		`"r": 8`:                                  {"r is 8", "have rank 4"},
		`"r": "4"`:                                {`r is "4"`, "whole number"},
		`"lora_alpha": 1e400`:                     {"lora_alpha is 1e400"},
		`"use_rslora": "yes"`:                     {"use_rslora is"},
		`"rank_pattern": {"k_proj": 2}`:           {"rank_pattern.k_proj is 2", "k_proj have rank 4"},
		`"rank_pattern": [2]`:                     {"rank_pattern is [2]", "an object"},
		`"alpha_pattern": {"k_proj": null}`:       {"alpha_pattern.k_proj is null"},
		`"alpha_pattern": {"k_(proj": 2}`:         {"alpha_pattern.k_(proj", "regular expression"},
		`"alpha_pattern": {"[[:alpha:]]": 2}`:     {"alpha_pattern.[[:alpha:]]", "regular expression"},
		`"target_modules": ["q_proj"]`:            {"target_modules is", "leaves out model.layers.0.mlp.down_proj"},
		`"target_modules": "\\w+_proj"`:           {"target_modules is", "leaves out"},
		`"exclude_modules": ["self_attn.v_proj"]`: {"exclude_modules is", "leaves out model.layers.0.self_attn.v_proj"},
		`"layers_to_transform": 0`:                {"layers_to_transform is 0", "leaves out model.layers.1."},
		`"target_parameters": ["down_proj"]`:      {"target_parameters is", "bare parameters", mergeIt},
	} {
		dir := modeltest.ReadAdapter(t, "qwen3-all").Dir
		write(t, dir, adapterConfig, plainConfig)
		patchJSON(t, dir, adapterConfig, patch)
		_, err := fit(t, m, dir)
		requireOneLine(t, err, append(words, adapterConfig)...)
	}
}

func TestAnAdaptersTensorsAreRefusedByName(t *testing.T) {
	const layer = "base_model.model.model.layers.0."
	const a, b = layer + "self_attn.v_proj.lora_A.weight", layer + "self_attn.v_proj.lora_B.weight"
	filled := func(value float64, shape ...int64) stored {
		size := 1
		for _, n := range shape {
			size *= int(n)
		}
		all := make([]float32, size)
		if size > 0 {
			all[size-1] = float32(value)
		}
		return stored{"F32", shape, float32Bytes(all...)}
	}
	put := func(name string, tensor stored) func(tensors) { return func(all tensors) { all[name] = tensor } }
	add := func(name string) func(tensors) { return put(name, filled(1, 4, 64)) }

	m := open(t, modeltest.Folder(t, "qwen3"), models.Options{})
	for _, c := range []struct {
		edit  func(tensors)
		words []string
	}{
		{func(all tensors) { clear(all) }, []string{"no LoRA tensors"}},
		{func(all tensors) { delete(all, b) }, []string{a, "no lora_B"}},
		{func(all tensors) { delete(all, a) }, []string{b, "no lora_A"}},
		{func(all tensors) { all.rename(layer, "base_model.model.model.layers.2.") }, []string{"layers.2.mlp.down_proj", "the model lacks"}},
		{func(all tensors) { all[a], all[b] = filled(1, 513, 64), filled(1, 128, 513) }, []string{a, "rank 513", mergeIt}},
		{put(a, filled(1, 4, 65)), []string{a, "65 inputs", "has 64"}},
		{put(b, filled(1, 64, 4)), []string{b, "64 outputs", "has 128"}},
		{put(b, filled(1, 128, 5)), []string{b, "rank 5"}},
		{put(a, filled(1, 4, 64, 1)), []string{a, "shape [4 64 1]"}},
		{put(a, filled(1, 0, 1<<40)), []string{a, "shape [0 "}},
		{put(a, stored{"F32", []int64{4, 1 << 40}, make([]byte, 16)}), []string{a, "do not agree"}},
		{put(a, stored{"F64", []int64{4, 1 << 40}, make([]byte, 16)}), []string{a, `type "F64"`}},
		{put(b, filled(math.NaN(), 128, 4)), []string{b, "holds NaN"}},
		{put(a, filled(math.Inf(-1), 4, 64)), []string{a, "holds -Inf"}},
		{put(a, filled(-70000, 4, 64)), []string{a, "float16", mergeIt}},
		{add("model.layers.0.self_attn.v_proj.lora_A.weight"), []string{a, "the same module"}},
		{add("base_model.model.lm_head.lora_A.weight"), []string{"lm_head.lora_A", "embeddings or lm_head", mergeIt}},
		{add("base_model.model.model.embed_tokens.weight"), []string{"embed_tokens.weight", "embeddings or lm_head"}},
		{add("base_model.model.model.visual.blocks.0.attn.qkv.lora_A.weight"), []string{"attn.qkv", "vision tower", mergeIt}},
		{add("base_model.model.model.vision_model.encoder.layers.0.self_attn.q_proj.lora_A.weight"), []string{"vision tower"}},
		{add(layer + "mlp.experts.base_layer.lora_A.weight"), []string{"changes experts", mergeIt}},
		{add(layer + "mlp.experts.3.up_proj.lora_A.weight"), []string{"changes experts"}},
		{add(layer + "self_attn.v_proj.lora_magnitude_vector"), []string{"DoRA"}},
		{add(layer + "self_attn.v_proj.lora_B.bias"), []string{"lora_B.bias", "only those are applied"}},
		{add(layer + "input_layernorm.weight\n"), []string{"input_layernorm", "only those are applied"}},
	} {
		dir := modeltest.ReadAdapter(t, "qwen3-all").Dir
		write(t, dir, adapterConfig, plainConfig)
		editAdapter(t, dir, c.edit)
		_, err := fit(t, m, dir)
		requireOneLine(t, err, append(c.words, adapterWeights)...)
	}
}

func TestAnAdapterOfAnotherModelIsRefused(t *testing.T) {
	for base, adapter := range map[string]string{
		"llama3": "qwen3-all", "qwen3.5-moe": "qwen3-next", "qwen3-next": "qwen3.5-vl", modeltest.EmbedderNames()[0]: "qwen3-qv",
	} {
		_, err := fit(t, open(t, modeltest.Folder(t, base), models.Options{}), modeltest.ReadAdapter(t, adapter).Dir)
		requireOneLine(t, err, adapterWeights, "serve the base model that the adapter was trained on")
	}
}

func TestWhatIsNoPEFTAdapterIsRefused(t *testing.T) {
	pickled, cut, run := modeltest.ReadAdapter(t, "qwen3-qv").Dir, modeltest.ReadAdapter(t, "qwen3-qv").Dir, t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(run, "checkpoint-10"), os.DirFS(cut)))
	require.NoError(t, os.Rename(filepath.Join(pickled, adapterWeights), filepath.Join(pickled, "adapter_model.bin")))
	require.NoError(t, os.Truncate(filepath.Join(cut, adapterWeights), 5000))
	g := modeltest.ReadGGUF(t, "qwen3-BF16")
	for path, want := range map[string]string{
		pickled:                           "has adapter_model.bin, which is not read",
		cut:                               "is truncated",
		run:                               `its folder "checkpoint-10" holds an adapter`,
		filepath.Join(cut, adapterConfig): "give the folder",
		filepath.Join(cut, "absent"):      "no such folder",
		g.Path:                            "GGUF adapters are not read",
		g.Dir:                             "GGUF adapters are not read",
		modeltest.Folder(t, "qwen3"):      "a whole model, and not an adapter",
		t.TempDir():                       "has no adapter_config.json",
		"":                                "path is empty",
	} {
		_, err := fit(t, nil, path)
		requireOneLine(t, err, path, want)
	}
}
