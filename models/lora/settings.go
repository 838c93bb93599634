package lora

import (
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stoic-llm/stoic/models/config"
	"github.com/stoic-llm/stoic/models/modelfile"
)

// settings is what an adapter's config says of its modules.
type settings struct {
	config.Fields
	ranks, alphas perModule
	stabilised    bool
	targets       targets
}

// readFields are the fields that readSettings reads.
var readFields = []string{
	"peft_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "bias", "init_lora_weights",
	"target_modules", "exclude_modules", "layers_to_transform",
}

// inertFields change nothing in a trained adapter's linear modules, or act only through another field.
var inertFields = []string{
	"auto_mapping", "base_model_name_or_path", "revision", "task_type", "inference_mode", "peft_version", "runtime_config",
	"lora_dropout", "fan_in_fan_out", "layers_pattern", "ensure_weight_tying", "megatron_core", "qalora_group_size",
	"loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config",
}

// variants has, for each field that turns on something that is not computed here, the reason to give.
var variants = map[string]string{
	"use_dora":                "DoRA is not supported; " + merge,
	"use_qalora":              "QALoRA is not supported; train a plain LoRA",
	"use_bdlora":              "BD-LoRA is not supported; " + merge,
	"kasa_config":             "KaSA is not supported; " + merge,
	"velora_config":           "VeLoRA is not supported; " + merge,
	"monteclora_config":       "MonteCLoRA is not supported; " + merge,
	"arrow_config":            "routing among adapters with Arrow is not supported; serve each of them under its own name",
	"alora_invocation_tokens": "activated LoRA (aLoRA) is not supported, and cannot be merged; train a plain LoRA",
	"megatron_config":         "Megatron's layers are not supported; " + merge,
	"lora_bias":               "a bias on B is not supported; " + merge,
	"modules_to_save":         "an adapter cannot replace whole modules; " + merge,
	"trainable_token_indices": "an adapter cannot change tokens' embeddings; " + merge,
	"target_parameters":       "an adapter cannot change experts or other bare parameters; " + merge,
	"layer_replication":       "an adapter cannot repeat layers; " + merge,
}

// plainStarts are the values of init_lora_weights that leave the base's weights as they were.
var plainStarts = []string{"gaussian", "eva", "orthogonal", "mica", "nora"}

const maxAlpha = 1e9

func readSettings(dir string) (*settings, error) {
	path := filepath.Join(dir, modelfile.AdapterConfig)
	data, err := modelfile.ReadText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, explainAbsence(dir, modelfile.AdapterConfig)
	} else if err != nil {
		return nil, err
	}
	return parseSettings(path, data)
}

func parseSettings(path string, data []byte) (*settings, error) {
	f, err := config.Parse(path, data)
	if err != nil {
		return nil, modelfile.ExplainJSON(err, data)
	}
	refuseVariants(f)
	s := &settings{Fields: f, stabilised: f.Flag("use_rslora", false), targets: readTargets(f)}
	s.ranks = readPerModule(f, data, "r", "rank_pattern", func(f config.Fields, name string) float64 {
		return float64(f.Integer(name, 8, 0, math.MaxInt32))
	})
	s.alphas = readPerModule(f, data, "lora_alpha", "alpha_pattern", func(f config.Fields, name string) float64 {
		return f.Number(name, 8, -maxAlpha, maxAlpha)
	})
	return s, f.Err()
}

func refuseVariants(f config.Fields) {
	if !f.Has("peft_type") {
		f.Refuse("peft_type", `it must be "LORA"; give an adapter as PEFT's save_pretrained writes it`)
	} else if f.Text("peft_type", "") != "LORA" {
		f.Refuse("peft_type", `only "LORA" is supported; if its method can be merged, %s`, merge)
	}
	if f.Text("bias", "none") != "none" {
		f.Refuse("bias", "an adapter cannot change the base's biases; %s", merge)
	}
	if start, named := f.Value("init_lora_weights").(string); named && !slices.Contains(plainStarts, strings.ToLower(start)) {
		f.Refuse("init_lora_weights", "only a start that leaves the base's weights as they were is supported; "+
			"save it as a plain LoRA with path_initial_model_for_weight_conversion, or %s", merge)
	}
	for _, name := range f.Names() {
		switch {
		case !isOn(f.Value(name)) || slices.Contains(readFields, name) || slices.Contains(inertFields, name):
		case variants[name] != "":
			f.Refuse(name, "%s", variants[name])
		default:
			f.Refuse(name, "this field is not known, and may change the answer; remove it if it does not, or else %s", merge)
		}
	}
}

// isOn says whether a value asks for anything. An empty object does: it is a variant with its defaults.
func isOn(value any) bool {
	list, isList := value.([]any)
	return value != nil && value != false && (!isList || len(list) > 0)
}

// scale returns what multiplies the product of a module that has that rank.
func (s *settings) scale(module string, rank int) float32 {
	divisor := float64(rank)
	if s.stabilised {
		divisor = math.Sqrt(divisor)
	}
	return float32(s.alphas.of(module).value / divisor)
}
