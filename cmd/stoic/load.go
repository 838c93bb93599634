package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/models"
)

const (
	// spareProcs keeps Go's network poller and the requests' own goroutines
	// running while every compute thread is busy.
	spareProcs = 2
	maxThreads = 4096
	maxShards  = 64
)

// loadFlags are the flags of the commands that load a model.
type loadFlags struct {
	engine         engine.Config
	model          engine.ModelConfig
	revision       string
	pipelineStages int
	log            logFlags
}

func (f *loadFlags) register(flags *pflag.FlagSet) {
	registerRevision(flags, &f.revision)
	registerDownloadDir(flags, &f.model.DownloadDir)
	flags.StringVar(&f.model.Tokenizer, "tokenizer", "", "`folder` or hub id of a tokenizer to use in place of the model's own")
	flags.StringVar(&f.model.GenerationConfig, "generation-config", "",
		"`source` of the defaults for sampling: auto for the model's, vllm for neutral ones, or a folder (default auto)")
	flags.Var(value(&f.model.OverrideGenerationConfig, "json", parseObject), "override-generation-config",
		`replace some of those defaults: '{"temperature": 0.6, "max_new_tokens": 512}'`)
	flags.Var(value(&f.model.LogprobsMode, "mode", orNone(oneOf(nil, "raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"))), "logprobs-mode",
		"what logprobs hold: raw_logprobs, processed_logprobs, raw_logits or processed_logits (default raw_logprobs)")
	flags.Var(value(&f.model.ChatTemplate, "template", readTemplate), "chat-template",
		"Jinja source, or a file of it, to replace the model's own template")
	flags.StringVar(&f.model.ReasoningParser, "reasoning-parser", "",
		"`name` of the tags around thinking, such as qwen3 or mistral (default those in the chat template)")
	flags.Var(value(&f.model.DType, "type", parseDType), "dtype",
		"the weights' type: auto, bfloat16, float16 or float32 (default auto)")
	flags.VarP(value(&f.model.Quantization, "type", parseQuantization), "quantization", "q",
		"q8_0 or q4_0 quantises the weights at load; AWQ, GPTQ and FP8 checkpoints need no flag (default as stored)")
	flags.Var(value(&f.model.DummyWeights, "format", parseLoadFormat), "load-format",
		"auto, or dummy for random weights (default auto)")
	flags.Var(value(&f.model.MaxModelLen, "tokens", parseModelLen), "max-model-len",
		"limit on prompt plus reply, such as 8192 or 8K (default the model's)")
	flags.Var(value(&f.model.MaxPixels, "pixels", parseCount), "max-pixels",
		"scale larger pictures down to this area (default the model's; on a CPU at most 451584)")
	flags.Var(value(&f.model.MaxPixels, "json", parseProcessorArgs), "mm-processor-kwargs",
		`vLLM's spelling of --max-pixels: '{"max_pixels": N}'`)
	flags.Var(value(&f.model.Speculative, "method", oneOf(nil, "ngram")), "speculative",
		"ngram drafts tokens from the request's own text; answers do not change (default off)")
	flags.Func("speculative-config", "what drafts tokens, as `json`: '{\"model\": \"SMALLER-MODEL\"}' or '{\"method\": \"ngram\"}'", f.setSpeculativeConfig)
	flags.Var(value(&f.engine.Device, "device", oneOf(nil, "auto", "cpu", "cuda")), "device",
		"auto, cpu or cuda (default auto)")
	flags.Var(value(&f.engine.Threads, "int", wholeNumber(0, maxThreads)), "threads",
		"CPU threads to compute on (default the physical cores)")
	flags.Var(value(&f.engine.TensorParallelSize, "int", orNone(wholeNumber(1, maxShards))), "tensor-parallel-size",
		"split each model over this many GPUs, or NUMA nodes; answers do not change (default 1)")
	flags.Var(value(&f.pipelineStages, "int", orNone(wholeNumber(1, maxShards))), "pipeline-parallel-size", "")
	flags.Lookup("pipeline-parallel-size").Hidden = true
	f.log.register(flags)
}

func registerRevision(flags *pflag.FlagSet, revision *string) {
	flags.StringVar(revision, "revision", "main", "branch, tag or commit of a model on the hub")
}

var parseDType = oneOf(map[string]string{"half": "float16", "float": "float32"}, "auto", "bfloat16", "float16", "float32")

// parseQuantization accepts vLLM's "gguf" and ignores it, since a GGUF file states
// its own quantisation.
func parseQuantization(text string) (string, error) {
	return oneOf(map[string]string{"gguf": "", "none": ""}, models.QuantizationNames()...)(strings.ToLower(text))
}

// loadFormatAliases are vLLM's names for ways to read the files that auto reads.
var loadFormatAliases = map[string]string{
	"safetensors": "auto", "gguf": "auto", "hf": "auto", "fastsafetensors": "auto", "instanttensor": "auto", "runai_streamer": "auto",
}

func parseLoadFormat(text string) (dummy bool, err error) {
	format, err := oneOf(loadFormatAliases, "auto", "dummy")(text)
	return format == "dummy", err
}

// parseObject keeps a JSON object as text, for the engine to read.
func parseObject(text string) (string, error) {
	return text, eachKey(text, func(_, _ string) error { return nil })
}

// parseProcessorArgs returns the max_pixels of a JSON object that has no other key.
func parseProcessorArgs(text string) (int, error) {
	var args map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &args) != nil {
		return 0, errors.New(`want JSON such as '{"max_pixels": 451584}'`)
	}
	for _, key := range slices.Sorted(maps.Keys(args)) {
		if key != "max_pixels" {
			return 0, fmt.Errorf("%q is not supported; only max_pixels is", key)
		}
	}
	if len(args) == 0 {
		return 0, errors.New("it sets nothing; give max_pixels, or leave the flag out")
	}
	return wholeNumber(1, math.MaxInt32)(string(args["max_pixels"]))
}

func (a *app) startEngine(f *loadFlags) (*engine.Engine, error) {
	config := f.engine
	config.Logger = a.log
	config.TensorParallelSize = max(config.TensorParallelSize, 1) * max(f.pipelineStages, 1)
	eng, err := engine.New(config)
	if err != nil {
		return nil, err
	}
	if f.pipelineStages > 1 {
		a.log.Info("Stoic has no pipeline, so --pipeline-parallel-size multiplies --tensor-parallel-size", "shards", config.TensorParallelSize)
	} else if config.TensorParallelSize > 1 {
		a.log.Info("each model is split", "shards", config.TensorParallelSize)
	}
	if want := eng.Threads() + spareProcs; runtime.GOMAXPROCS(0) < want {
		runtime.GOMAXPROCS(want)
	}
	return eng, nil
}

// loadModels loads the models together, showing the progress of their downloads and of their loading.
func (a *app) loadModels(ctx context.Context, eng *engine.Engine, f *loadFlags, names ...string) ([]*engine.Model, error) {
	var sources []engine.Source
	for _, name := range names {
		config := f.model
		config.Revision, config.Progress = f.revision, loadProgress{a.console, name}
		sources = append(sources, engine.Source{Model: name, Config: config})
	}
	defer a.console.endProgress()
	loaded, err := eng.LoadAll(ctx, sources...)
	if err != nil {
		return nil, err
	}
	go debug.FreeOSMemory() // loading leaves much garbage, but nobody need wait for it
	return loaded, nil
}
