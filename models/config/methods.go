package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// This file reads each library's spelling of a [Quantization].

const headModule = "lm_head"

var (
	fp8ByTensor  = Scheme{Bits: 8, Float: true, Symmetric: true}
	fp8ByChannel = Scheme{Bits: 8, Float: true, Symmetric: true, Height: 1}
	nvfp4        = Scheme{Bits: 4, Float: true, Symmetric: true, Height: 1, Width: nvfp4Group}
)

// skipParts leaves unquantised the output layer, and modules whose names hold an entry of a list.
func (q *Quantization) skipParts(f Fields) {
	if !f.Flag(headModule, false) {
		q.skipped.add(headModule)
	}
	var parts []string
	for _, part := range slices.Concat(f.Texts("modules_to_not_convert"), f.Texts("ignored_layers")) {
		parts = append(parts, regexp.QuoteMeta(strings.TrimSuffix(part, ".")))
	}
	if len(parts) > 0 {
		q.skipped.match(`.*(?:` + strings.Join(parts, "|") + `)(?:\.|$)`)
	}
}

func (q *Quantization) readAWQ(f Fields) {
	f.oneOf(f.firstOf("version", "format", "checkpoint_format"), "gemm")
	if strings.EqualFold(f.Text("backend", ""), "llm-awq") {
		f.Refuse("backend", "use a checkpoint from AutoAWQ, "+otherModels)
	}
	if name := f.firstOf("bits", "w_bit"); f.Integer(name, 4, 1, 32) != 4 {
		f.Refuse(name, "use a checkpoint with 4 bits, "+otherModels)
	}
	q.rules = []rule{{everyModule, Scheme{Bits: 4, Height: 1, Width: f.group(f.firstOf("group_size", "q_group_size"), 128)}}}
	q.skipParts(f)
}

func (q *Quantization) readGPTQ(f Fields) {
	q.ZerosLessOne = f.oneOf(f.firstOf("checkpoint_format", "format"), "gptq", "gptq_v2") == "gptq"
	f.oneOf("pack_dtype", "int32")
	if f.Flag("is_marlin_format", false) {
		f.Refuse("is_marlin_format", "use a checkpoint in GPTQ's own format, "+otherModels)
	}
	if f.Text("rotation", "") != "" { // such weights need a Hadamard transform of their inputs, and no tensor shows it
		f.Refuse("rotation", "use a checkpoint without rotation, "+otherModels)
	}
	read := func(f Fields, base Scheme) Scheme {
		s := Scheme{Bits: f.bits("bits", base.Bits), Height: 1, Width: f.group("group_size", base.Width), Ordered: f.Flag("desc_act", base.Ordered)}
		s.Symmetric = f.Flag("sym", base.Symmetric || s.Bits == 8) // stored zeros are checked against this
		f.checkZeros("sym", s)
		return s
	}
	base := read(f, Scheme{Bits: 4, Width: 128})
	q.skipParts(f)
	dynamic := f.Object("dynamic")
	for _, key := range dynamic.Names() {
		if pattern, excluded := strings.CutPrefix(key, "-:"); excluded {
			q.skipped.match(pattern)
			continue
		}
		r := rule{scheme: read(dynamic.Object(key), base)}
		r.match(strings.TrimPrefix(key, "+:"))
		q.rules = append(q.rules, r)
	}
	q.rules = append(q.rules, rule{everyModule, base})
}

func (q *Quantization) readFP8(f Fields) {
	f.oneOf("fmt", "e4m3")
	q.skipParts(f)
	switch {
	case f.Has("weight_block_size"):
		s := fp8ByTensor
		s.Height, s.Width = f.block("weight_block_size")
		q.rules = []rule{{everyModule, s}}
	case q.Method == FBGEMM:
		q.rules = []rule{{everyModule, fp8ByChannel}}
	default:
		q.rules = []rule{{everyModule, fp8ByTensor}, {everyModule, fp8ByChannel}}
	}
}

var compressedFormats = []string{
	"pack-quantized", "float-quantized", "int-quantized", "naive-quantized", "nvfp4-pack-quantized", "mixed-precision", "dense",
}

func (q *Quantization) readCompressed(f Fields) {
	f.oneOf("format", compressedFormats...)
	f.Object("sparsity_config").oneOf("format", "dense")
	if len(f.Object("transform_config").values) > 0 {
		f.Refuse("transform_config", "use a checkpoint without transforms, "+otherModels)
	}
	q.skipped = compressedTargets(f.Texts("ignore"))
	var byClass []rule // a name or a pattern comes before these
	groups := f.Object("config_groups")
	for _, name := range groups.Names() {
		group := groups.Object(name)
		group.oneOf("format", compressedFormats...)
		if !group.Has("weights") {
			continue
		}
		scheme, targets := readCompressedScheme(group.Object("weights")), group.Texts("targets")
		q.rules = append(q.rules, rule{compressedTargets(targets), scheme})
		if slices.Contains(targets, "Linear") {
			byClass = append(byClass, rule{everyModule, scheme})
		}
	}
	q.rules = append(q.rules, byClass...)
}

func compressedTargets(targets []string) (m modules) {
	for _, target := range targets {
		if pattern, ok := strings.CutPrefix(target, "re:"); ok {
			m.match(pattern)
		} else {
			m.add(target)
		}
	}
	return m
}

func readCompressedScheme(f Fields) Scheme {
	s := Scheme{Bits: f.bits("num_bits", 8), Float: f.oneOf("type", "int", "float") == "float", Symmetric: f.Flag("symmetric", true)}
	f.checkZeros("symmetric", s)
	if s.Float && s.Bits == 4 {
		if f.Integer("group_size", 0, -1, MaxWidth) != nvfp4Group {
			f.Refuse("group_size", "4-bit floats must be NVFP4, with groups of %d", nvfp4Group)
		}
		return nvfp4
	}
	switch strategy := f.oneOf("strategy", "tensor", "channel", "group", "block"); {
	case strategy == "block":
		s.Height, s.Width = f.block("block_structure")
	case strategy != "tensor" || !f.Has("strategy") && f.Has("group_size"):
		s.Height, s.Width = 1, f.group("group_size", -1)
	}
	order := f.values["actorder"] // once a boolean, and now a name
	s.Ordered = order == true || order == "group" || order == "dynamic"
	return s
}

var modelOptSchemes = map[string]Scheme{"fp8": fp8ByTensor, "fp8_per_channel_per_token": fp8ByChannel, "nvfp4": nvfp4, "w4a16_nvfp4": nvfp4}

func (q *Quantization) readModelOpt(f Fields) {
	const field, mixed = "quant_algo", "mixed_precision"
	if f.Null(field) { // it quantises only the cache
		return
	}
	var globs []string
	for _, glob := range f.Texts(f.firstOf("ignore", "exclude_modules")) {
		globs = append(globs, strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*"))
	}
	q.skipped.match("(?:" + strings.Join(globs, "|") + ")$")
	supported := slices.Sorted(maps.Keys(modelOptSchemes))
	if algorithm := f.oneOf(field, append([]string{mixed}, supported...)...); algorithm != mixed {
		q.rules = []rule{{everyModule, modelOptSchemes[algorithm]}}
		return
	}
	layers, byAlgorithm := f.Object("quantized_layers"), map[string]modules{}
	if len(layers.values) == 0 { // older versions left the details out of config.json, so the tensors must tell
		for _, algorithm := range supported {
			byAlgorithm[algorithm] = modules{}
		}
	}
	for _, name := range layers.Names() {
		if !strings.HasPrefix(name, "mtp.") { // layers that predict further tokens are left unread
			algorithm := layers.Object(name).oneOf(field, supported...)
			named := byAlgorithm[algorithm]
			named.add(name)
			byAlgorithm[algorithm] = named
		}
	}
	for _, algorithm := range slices.Sorted(maps.Keys(byAlgorithm)) {
		q.rules = append(q.rules, rule{byAlgorithm[algorithm], modelOptSchemes[algorithm]})
	}
}
