package lora

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/modelfile"
	"github.com/stoic-llm/stoic/models/safetensors"
	"github.com/stoic-llm/stoic/models/weights"
)

// pair is the two matrices of one module.
type pair struct {
	module  string // as package weights names it
	trained string // as the model that was trained did, which the config's patterns are for
	layer   int
	a, b    *factor
	rank    int
	scale   float32
}

// factor is A or B.
type factor struct {
	safetensors.Tensor
	name   string
	values []float32
}

// factorName finds the trained module, its layer, its name within that, and A or B. What comes before
// "layers" depends on the model's class, and on the version of transformers.
var factorName = regexp.MustCompile(`^(?:base_model\.model\.)?((?:(?:model|language_model|text_model)\.){0,3}layers\.(\d{1,9})\.([\w.]{1,100}))\.lora_([AB])\.weight$`)

// routerNames turns Mixtral's and GraniteMoe's names for a router into Qwen's.
var routerNames = strings.NewReplacer("block_sparse_moe.gate", "mlp.gate", "block_sparse_moe.router.layer", "mlp.gate")

// findPairs accounts for every tensor of a file.
func findPairs(file *safetensors.Checkpoint, s *settings) (pairs []*pair, err error) {
	names := slices.Sorted(maps.Keys(file.Tensors))
	if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "lora_") }) {
		return nil, fmt.Errorf("%s: has no LoRA tensors; save the adapter again with PEFT's save_pretrained, from a model whose weights are all gathered", file.Path)
	}
	byModule := map[string]*pair{}
	for _, name := range names {
		f, match := &factor{Tensor: file.Tensors[name], name: name}, factorName.FindStringSubmatch(name)
		if match == nil || strings.Contains(name, ".experts.") {
			return nil, f.refuse("%s; %s", describeStranger(name), merge)
		}
		module := weights.LayerPrefix + match[2] + "." + routerNames.Replace(match[3])
		p := byModule[module]
		if p == nil {
			layer, _ := strconv.Atoi(match[2]) // a few digits
			p = &pair{module: module, trained: match[1], layer: layer}
			byModule[module], pairs = p, append(pairs, p)
		}
		slot := &p.a
		if match[4] == "B" {
			slot = &p.b
		}
		if *slot != nil {
			return nil, f.refuse("is for the same module as %s; save the adapter again with PEFT", (*slot).name)
		}
		*slot = f
	}
	for _, p := range pairs {
		if err := p.checkShapes(); err != nil {
			return nil, err
		}
		if err := p.configure(s); err != nil {
			return nil, err
		}
	}
	return pairs, nil
}

// describeStranger says what a tensor is that is no A or B of a linear module in a decoder's layer.
func describeStranger(name string) string {
	for _, kind := range []struct {
		parts []string
		is    string
	}{
		{[]string{"visual.", "vision_", "connector.", "projector."}, "changes the vision tower, which an adapter cannot"},
		{[]string{"embed_tokens.", "lm_head.", "lora_embedding_"}, "changes the embeddings or lm_head, which an adapter cannot"},
		{[]string{".experts."}, "changes experts, which an adapter cannot"},
		{[]string{"lora_magnitude_vector"}, "is DoRA's, which is not supported"},
	} {
		if slices.ContainsFunc(kind.parts, func(part string) bool { return strings.Contains(name, part) }) {
			return kind.is
		}
	}
	return "is not the lora_A.weight or lora_B.weight of a linear module in a decoder's layer, and only those are applied"
}

func (p *pair) checkShapes() error {
	const saveAgain = "save the adapter again with PEFT"
	switch {
	case p.a == nil:
		return p.b.refuse("has no lora_A beside it; %s", saveAgain)
	case p.b == nil:
		return p.a.refuse("has no lora_B beside it; %s", saveAgain)
	}
	for _, f := range []*factor{p.a, p.b} {
		if _, ok := f.Type(); !ok {
			return f.refuse("has type %.20q; save the adapter in BF16, F16 or F32", f.DType)
		}
		if len(f.Shape) != 2 || f.Data.Size() == 0 {
			return f.refuse("has shape %.100s, but only a linear module's matrices are applied; %s", fmt.Sprint(f.Shape), merge)
		}
	}
	switch rank := p.a.Shape[0]; {
	case rank != p.b.Shape[1]:
		return p.b.refuse("has rank %d, but its lora_A has rank %d; %s", p.b.Shape[1], rank, saveAgain)
	case rank > kernels.MaxRank:
		return p.a.refuse("has rank %d, and the most is %d; %s", rank, kernels.MaxRank, merge)
	}
	p.rank = int(p.a.Shape[0])
	return nil
}

// configure sets the scale, if the config describes the pair.
func (p *pair) configure(s *settings) error {
	const useOwn = "use the config that was saved with " + modelfile.AdapterWeights
	if field := s.targets.omits(p.trained, p.layer); field != "" {
		s.Refuse(field, "that leaves out %s, which has tensors; %s", p.trained, useOwn)
	}
	if rank := s.ranks.of(p.trained); rank.value != float64(p.rank) {
		return rank.field.Refuse("the tensors of %s have rank %d; %s", p.trained, p.rank, useOwn)
	}
	p.scale = s.scale(p.trained, p.rank)
	return s.Err()
}

const maxFloat16 = 65504

func (f *factor) read() error {
	dtype, _ := f.Type()
	data := make([]byte, f.Data.Size())
	if err := modelfile.ReadFull(f.Data, data, 0); err != nil {
		return f.refuse("cannot be read: %v", err)
	}
	f.values, f.Data = make([]float32, len(data)/dtype.Size()), nil
	dtype.Decode(f.values, data)
	for _, value := range f.values {
		switch v := float64(value); {
		case math.IsNaN(v) || math.IsInf(v, 0):
			return f.refuse("holds %v; its training diverged, or the file is damaged, so use another checkpoint", v)
		case math.Abs(v) > maxFloat16:
			return f.refuse("holds %g, which is too large for float16; %s", value, merge)
		}
	}
	return nil
}

func (f *factor) refuse(format string, args ...any) error {
	return fmt.Errorf("%s: tensor %.200q %s", f.Path, f.name, fmt.Sprintf(format, args...))
}
