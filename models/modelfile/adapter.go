package modelfile

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// The files of an adapter, as PEFT saves it.
const (
	AdapterConfig  = "adapter_config.json"
	AdapterWeights = "adapter_model.safetensors"
)

// What to do with an adapter.
const (
	// ServeAdapter is for one that was given as a model, or lies beside one.
	ServeAdapter = "serve its base model with --enable-lora --lora-modules NAME=PATH, where PATH is the adapter's folder or hub id"
	// MergeAdapter is for one that cannot be applied.
	MergeAdapter = "merge the adapter into its base model with PEFT's merge_and_unload, and serve the result"
	// MergeGGUFAdapter is for one in llama.cpp's format.
	MergeGGUFAdapter = "give the PEFT adapter that it was converted from to --lora-modules, or merge it into the model with llama.cpp's llama-export-lora"
)

// ExplainNoAdapter says why the files of a folder or a repository, which lack one of an adapter's, cannot serve.
func ExplainNoAdapter(names []string, missing string) error {
	ggufAt := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") })
	switch {
	case missing == AdapterWeights && slices.Contains(names, "adapter_model.bin"):
		return fmt.Errorf("has adapter_model.bin, which is not read, and no %s; load it with PEFT, and save it again with save_pretrained", missing)
	case ggufAt >= 0:
		return fmt.Errorf("has %.100q but no %s, and GGUF adapters are not read; %s", names[ggufAt], missing, MergeGGUFAdapter)
	case missing == AdapterConfig && slices.Contains(names, "config.json") && !slices.Contains(names, AdapterWeights):
		return fmt.Errorf("has config.json but no %s, so it is a whole model, and not an adapter; serve it as the model", missing)
	}
	return fmt.Errorf("has no %s; give an adapter as PEFT's save_pretrained writes it", missing)
}
