package models

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/stoic-llm/stoic/models/gguf"
)

// ggufArchitectures are the values of general.architecture that the decoder
// computes. Mistral's files say llama.
var ggufArchitectures = []string{"llama", "qwen2", "qwen3"}

// metadataFields lets a file's metadata be read, and refused, as a config is.
func metadataFields(file *gguf.File) fields {
	f := fields{path: file.Path, values: map[string]any{}, err: new(error)}
	for key, value := range file.Metadata {
		switch value := value.(type) {
		case float64:
			f.values[key] = json.Number(strconv.FormatFloat(value, 'f', -1, 64))
		case bool, string:
			f.values[key] = value
		default:
			f.values[key] = json.Number("a list") // no getter takes it, and a refusal shows it
		}
	}
	return f
}

// under returns the fields whose names have a prefix, without it.
func (f fields) under(prefix string) fields {
	inner := fields{f.path, f.prefix + prefix, map[string]any{}, f.err}
	for key, value := range f.values {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			inner.values[name] = value
		}
	}
	return inner
}

// size reads a whole number that must be there.
func (f fields) size(name string, limit int) int {
	if !f.has(name) {
		f.refuse(name, "the model cannot be read without it")
	}
	return f.integer(name, 1, 1, limit)
}

// readConfig takes the sizes from the metadata, and the options from which
// tensors there are, as llama.cpp does.
func (s *ggufSource) readConfig(file fields) *config {
	architecture := file.text("general.architecture", "")
	switch {
	case architecture == "clip":
		file.refuse("general.architecture", "this is a vision projector (mmproj), so give the model's own file")
	case file.text("general.type", "model") != "model":
		file.refuse("general.type", "give a whole model's file")
	case !slices.Contains(ggufArchitectures, architecture):
		file.refuse("general.architecture", "the supported architectures are %s", strings.Join(ggufArchitectures, ", "))
	}
	f := file.under(architecture + ".")
	refuseGGUFVariants(f)
	c := &config{
		shape:      s.readShape(f),
		normEps:    f.number("attention.layer_norm_rms_epsilon", 0, 1e-30, 1),
		tied:       !s.has("lm_head.weight"),
		qkNorm:     architecture == "qwen3",
		qkvBias:    s.has("blk.0.attn_q.bias"),
		outputBias: s.has("blk.0.attn_output.bias"),
		mlpBias:    s.has("blk.0.ffn_down.bias"),
	}
	if c.normEps == 0 {
		f.refuse("attention.layer_norm_rms_epsilon", "the model cannot be read without it")
	}
	c.windows = make([]int, c.layers)
	if architecture == "llama" {
		s.pairedHead = c.headSize
		c.windows = slices.Repeat([]int{f.integer("attention.sliding_window", 0, 0, maxPositions)}, c.layers)
	}
	if *f.err == nil {
		c.rope = s.readRope(f.under("rope."), c)
	}
	return c
}

// refuseGGUFVariants refuses the models that would load and then answer wrongly.
func refuseGGUFVariants(f fields) {
	if f.integer("expert_count", 0, 0, math.MaxInt32) > 0 {
		f.refuse("expert_count", "mixtures of experts are not supported")
	}
	if f.integer("pooling_type", 0, 0, math.MaxInt32) > 0 {
		f.refuse("pooling_type", "only models that generate text are supported, not those for embedding or ranking")
	}
	if !f.flag("attention.causal", true) {
		f.refuse("attention.causal", "only causal attention is supported")
	}
}

func (s *ggufSource) readShape(f fields) shape {
	z := shape{
		hidden:       f.size("embedding_length", maxWidth),
		intermediate: f.size("feed_forward_length", maxWidth),
		layers:       f.size("block_count", maxLayers),
		heads:        f.size("attention.head_count", maxHeads),
		positions:    f.size("context_length", maxPositions),
		vocabulary:   1,
	}
	if embedding, ok := s.Tensors["token_embd.weight"]; ok {
		z.vocabulary = int(min(embedding.Shape[0], maxVocabulary))
	} else if *f.err == nil {
		*f.err = fmt.Errorf("%s: tensor token_embd.weight is missing; give a whole model's file", f.path)
	}
	if z.kvHeads = f.integer("attention.head_count_kv", z.heads, 1, maxHeads); z.heads%z.kvHeads != 0 {
		f.refuse("attention.head_count_kv", "it must divide head_count, which is %d", z.heads)
	}
	z.headSize = f.integer("attention.key_length", z.hidden/z.heads, 2, maxHeadSize)
	if z.headSize%2 != 0 || z.headSize < 2 || z.headSize > maxHeadSize {
		f.refuse("attention.key_length", "it, or else embedding_length over head_count, must be an even number up to %d", maxHeadSize)
	}
	for _, name := range []string{"attention.value_length", "rope.dimension_count"} {
		if f.integer(name, z.headSize, 1, maxHeadSize) != z.headSize {
			f.refuse(name, "only the size of a key's head, which is %d, is supported", z.headSize)
		}
	}
	return z
}

func (s *ggufSource) readRope(f fields, c *config) rope {
	theta := f.number("freq_base", 10000, 2, 1e15)
	periods := ropePeriods(theta, c.headSize)
	r := rope{frequencies: inverses(periods), scale: 1}
	context := float64(c.positions)

	name := "scaling.factor"
	if !f.has(name) {
		name = "scale_linear" // its earlier name
	}
	factor := 1.0
	if f.number(name, 0, 0, maxFactor) != 0 {
		factor = f.number(name, 1, 1, maxFactor)
	}
	switch f.text("scaling.type", "linear") {
	case "none":
	case "linear":
		r.scaleLinear(factor)
		context *= factor
	case "yarn":
		original := float64(f.integer("scaling.original_context_length", c.positions, 1, maxPositions))
		p := f.under("scaling.yarn_")
		if p.number("ext_factor", 1, -1, 1) != 1 {
			p.refuse("ext_factor", "only 1 is supported")
		}
		// yarn_attn_factor is left unread, as by llama.cpp: the converter puts
		// there either the scale itself or a factor on it.
		r.scaleYaRN(p, periods, theta, factor, original)
		context = original * factor
	default:
		f.refuse("scaling.type", "the supported types are none, linear and yarn")
	}
	r.scale *= float32(f.number("scaling.attn_factor", 1, minFactor, maxFactor))
	r.contextLength = int(min(context, maxContext))

	// Llama 3's scaling comes as a divisor for each frequency.
	if b := (builder{source: s}); s.has("rope_freqs.weight") && *f.err == nil {
		for i, divisor := range b.vector("rope_freqs.weight", len(periods)) {
			if r.frequencies[i] /= divisor; divisor < minFactor || divisor > maxFactor {
				b.err = fmt.Errorf("%s: tensor rope_freqs.weight holds %v; the file is damaged", f.path, divisor)
			}
		}
		*f.err = b.err
	}
	return r
}

// endTokens end a reply wherever they are added tokens. Most converters write
// just one EOS, and no EOT or EOM.
var endTokens = []string{"<|endoftext|>", "<|im_end|>", "<|end|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>"}

func readGGUFGeneration(file fields, metadata gguf.Metadata, vocabulary int) Generation {
	f := file.under("general.sampling.")
	g := Generation{
		Temperature:       f.number("temp", 1, 0, 100),
		TopP:              f.number("top_p", 1, 0, 1),
		MinP:              f.number("min_p", 0, 0, 1),
		RepetitionPenalty: f.number("penalty_repeat", 1, 0.01, 100),
		TopK:              max(0, f.integer("top_k", 0, -1, math.MaxInt32)),
	}
	for _, name := range []string{"eos", "eot", "eom"} {
		g.EOS = append(g.EOS, file.tokens("tokenizer.ggml."+name+"_token_id", vocabulary)...)
	}
	listed, _ := metadata["tokenizer.ggml.eos_token_ids"].([]float64) // by Ollama's converter
	tokens, _ := metadata["tokenizer.ggml.tokens"].([]string)
	types, _ := metadata["tokenizer.ggml.token_type"].([]float64)
	for id := range min(len(tokens), len(types), vocabulary) {
		added := types[id] == gguf.ControlToken || types[id] == gguf.UserDefinedToken
		if added && (slices.Contains(endTokens, tokens[id]) || slices.Contains(listed, float64(id))) {
			g.EOS = append(g.EOS, int32(id))
		}
	}
	slices.Sort(g.EOS)
	g.EOS = slices.Compact(g.EOS)
	return g
}
