package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server"
)

// leastLoRAs is the room that --enable-lora keeps. vLLM's --max-loras counts only the adapters
// in one step, so its command lines give fewer than they load.
const leastLoRAs = 8

// loraFlags are vLLM's flags for LoRA adapters.
type loraFlags struct {
	enabled bool
	most    int
	rank    int
	modules []loraModule
}

// loraModule is one value of --lora-modules.
type loraModule struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Base string `json:"base_model_name"`
}

func (f *loraFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.enabled, "enable-lora", false, "keep room for LoRA adapters")
	flags.Func("lora-modules", "adapters to serve as models, each as `NAME=PATH`: a PEFT folder or a hub id", f.addModule)
	flags.Var(value(&f.most, "int", orNone(wholeNumber(0, math.MaxInt32))), "max-loras", "adapters that a GPU keeps room for (default and least 8)")
	flags.Var(value(&f.rank, "int", orNone(wholeNumber(0, math.MaxInt32))), "max-lora-rank", "the rank that it keeps room for (default 16)")
}

func (f *loraFlags) addModule(text string) error {
	if isNone(text) {
		return nil
	}
	var module loraModule
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		module.Name, module.Path, _ = strings.Cut(text, "=")
	} else if err := json.Unmarshal([]byte(text), &module); err != nil {
		return fmt.Errorf("it is not the JSON of an adapter: %w", err)
	}
	if isBlank(module.Name) || isBlank(module.Path) {
		return errors.New(`want NAME=PATH, or JSON such as '{"name": "sql", "path": "./sql", "base_model_name": "llama"}'`)
	}
	f.modules = append(f.modules, module)
	return nil
}

// resolve completes the models' config, and gives each module the name of its base. With one
// model, that is the base, whatever a module says. sources has each model's id or folder.
func (f *loraFlags) resolve(config *engine.ModelConfig, served []server.Model, sources []string) error {
	if f.enabled || len(f.modules) > 0 {
		config.MaxLoRAs, config.MaxLoRARank = max(f.most, len(f.modules), leastLoRAs), f.rank
	}
	for i := range f.modules {
		module := &f.modules[i]
		named := func(name string) int {
			return slices.IndexFunc(served, func(m server.Model) bool { return slices.Contains(m.Names, name) })
		}
		if named(module.Name) >= 0 || slices.ContainsFunc(f.modules[:i], func(other loraModule) bool { return other.Name == module.Name }) {
			return fmt.Errorf("--lora-modules: the name %q is given twice", module.Name)
		}
		base := named(module.Base)
		if base < 0 {
			base = slices.Index(sources, module.Base)
		}
		if base < 0 && len(served) > 1 {
			return fmt.Errorf(`--lora-modules: with several models, say which one %q adapts: '{"name": ..., "path": ..., "base_model_name": ...}'`, module.Name)
		}
		module.Base = served[max(base, 0)].Names[0]
	}
	return nil
}

// loadAdapters gives a loaded model its adapters.
func (a *app) loadAdapters(ctx context.Context, f *loraFlags, base *server.Model) error {
	for _, module := range f.modules {
		if module.Base != base.Names[0] {
			continue
		}
		adapter, err := base.Model.LoadAdapter(ctx, module.Name, module.Path)
		if err != nil {
			return fmt.Errorf("--lora-modules %s: %w", module.Name, err)
		}
		base.Adapters = append(base.Adapters, server.Adapter{Name: module.Name, Model: adapter})
		a.log.Info("loaded", "model", module.Name, "adapts", module.Base, "fingerprint", adapter.Info().Fingerprint)
	}
	return nil
}
