package engine

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/stoic-llm/stoic/kernels"
)

// Config configures an engine. Zero values are defaults.
type Config struct {
	// Device is "cpu", "cuda", or "auto", the default: a GPU if the build has
	// the tag cuda and one can be used, and otherwise the CPU.
	Device string
	// Threads is how many threads the CPU device computes on. The default is
	// the number of physical cores that the process may use. A program that
	// must answer promptly while they are busy keeps GOMAXPROCS above it.
	Threads int
	// GPUMemoryUtilization is the share of a GPU's memory that models and their
	// caches may take: above 0 and at most 1. The default is 0.9.
	GPUMemoryUtilization float64
	// TensorParallelSize is the number of shards that each model is split into, up to 64: one
	// on each of so many GPUs, or on a CPU one on each share of the threads and NUMA nodes.
	// Answers do not change. The default is 1.
	TensorParallelSize int
	// Logger receives notices, and never a prompt. The default discards them.
	Logger *slog.Logger
}

// ModelConfig configures one model. Zero values are defaults.
type ModelConfig struct {
	// Revision is the branch, tag or commit of a model on the hub.
	Revision string
	// DownloadDir is the cache that models from the hub are kept in. The default
	// is the one that huggingface_hub uses.
	DownloadDir string
	// Tokenizer is a folder or a hub id whose tokenizer replaces the model's. So
	// does its chat template, if it has one.
	Tokenizer string
	// GenerationConfig is where the defaults for sampling come from: "auto" (the
	// default) for the model's own, "vllm" for neutral ones, or a folder that holds
	// a generation_config.json. There, max_new_tokens limits every reply.
	GenerationConfig string
	// OverrideGenerationConfig is a JSON object that replaces single defaults, by their
	// names in generation_config.json: {"temperature": 0.5, "max_new_tokens": 256}.
	OverrideGenerationConfig string
	// LogprobsMode is the default for [Request.LogprobsMode]. Its own is "raw_logprobs".
	LogprobsMode string
	// Progress, unless it is nil, follows the loading of the weights. If it is also a
	// [DownloadProgress], it follows downloads too.
	Progress LoadProgress
	// ChatTemplate is Jinja source that replaces the model's own template.
	ChatTemplate string
	// ReasoningParser names the tags around the model's thinking, for a template that
	// does not mention them: "qwen3" or "deepseek_r1" for <think>, "mistral" for [THINK],
	// and so on, as in vLLM. A name that is not known is logged, and has no effect.
	ReasoningParser string
	// DType is "auto" (the default: as the checkpoint stores them), "bfloat16",
	// "float16" or "float32". Weights are rounded to it at load. "float32" also
	// keeps a CPU from rounding activations to bfloat16, which is faster.
	DType string
	// Quantization is empty, or "q8_0" or "q4_0", which quantise the decoder's matrices
	// at load. Those that are quantised already stay as they are. vLLM's names, such as
	// "awq", "gptq" and "fp8", change nothing, and are refused unless the checkpoint has that method.
	Quantization string
	// DummyWeights makes seeded random weights from config.json alone.
	DummyWeights bool
	// MaxModelLen limits prompt plus reply, in tokens. The default is the
	// model's own limit, lowered if the cache cannot hold that much.
	MaxModelLen int
	// MaxNumSeqs is the most sequences that run at once. The default is 256.
	MaxNumSeqs int
	// MaxNumBatchedTokens is a step's token budget. The default is 512 on a
	// CPU and 4,096 on a GPU.
	MaxNumBatchedTokens int
	// KVCacheTokens is the size of the cache, rounded up to whole pages. By
	// default a GPU's takes all the memory that is left, and a CPU's up to 4 GiB,
	// or one context if that is more.
	KVCacheTokens int
	// MaxMambaCacheSize is the number of slots of recurrent state, for a hybrid model. Up to three
	// quarters serve running sequences, and the rest snapshots for the prefix cache. By default
	// they take at most half of the memory that the weights leave, and on a CPU 4 GiB.
	MaxMambaCacheSize int
	// DisablePrefixCaching keeps requests from sharing pages.
	DisablePrefixCaching bool
	// KVEventsConfig is vLLM's JSON for telling routers, over ZeroMQ, what the prefix cache holds:
	// {"enable_kv_cache_events": true, "endpoint": "tcp://*:5557"}. Whoever can reach an
	// endpoint can read the tokens of prompts and replies.
	KVEventsConfig string
	// MaxQueue is the most requests that may wait for their first step before
	// Generate returns [ErrQueueFull]. The default is 4,096.
	MaxQueue int
	// MaxPixels is what larger pictures are scaled down to. The default is the
	// model's own, but on a CPU at most 451,584.
	MaxPixels int
	// Speculative is "" or "ngram", which drafts tokens from what the request's
	// own text already holds, and checks them in the step. Answers do not change.
	Speculative string
	// SpeculativeModel drafts them instead. It is a smaller model with the same
	// vocabulary, named as for [Engine.Load].
	SpeculativeModel string
	// SpeculativeTokens is the most tokens in a draft. The default, to which
	// more is lowered, is 16.
	SpeculativeTokens int
	// MaxLoRAs lets the model take adapters. A GPU keeps room for so many, each of MaxLoRARank (by
	// default 16) on every module. More or larger ones load while there is memory for them.
	MaxLoRAs, MaxLoRARank int
	// ReserveForUpdates leaves as much memory free as the model and its cache take, if that
	// can be done, so that [Model.UpdateWeights] finds room. A cache of the default size is then smaller.
	ReserveForUpdates bool
}

// LoadProgress follows the loading of a model's weights onto the device.
type LoadProgress interface {
	// Loaded is given a count of bytes: first 0, and last total. Calls come one at a
	// time, from any goroutine, and loading waits for each.
	Loaded(done, total int64)
}

// DownloadProgress follows the download of a model's files from the hub.
type DownloadProgress interface {
	// Downloaded is given the bytes of a file that are on disk, and its size, which is 0
	// while that is unknown. Calls for different files may come at once.
	Downloaded(file string, done, total int64)
}

const defaultMaxQueue = 4096

func (c *ModelConfig) check() error {
	const maxCount = 1 << 30 // keeps the products of settings far from overflowing
	for _, setting := range []struct {
		name  string
		value int
	}{
		{"max-model-len", c.MaxModelLen}, {"max-num-seqs", c.MaxNumSeqs}, {"max-queue", c.MaxQueue},
		{"max-num-batched-tokens", c.MaxNumBatchedTokens}, {"kv-cache-tokens", c.KVCacheTokens}, {"max-pixels", c.MaxPixels},
		{"num_speculative_tokens", c.SpeculativeTokens}, {"max-mamba-cache-size", c.MaxMambaCacheSize},
	} {
		if setting.value < 0 || setting.value > maxCount {
			return fmt.Errorf("%s is %d; it must be from 1 to %d, or 0 for the default", setting.name, setting.value, maxCount)
		}
	}
	const maxLoRAs = 1 << 16
	if c.MaxLoRAs < 0 || c.MaxLoRAs > maxLoRAs || c.MaxLoRARank < 0 || c.MaxLoRARank > kernels.MaxRank {
		return fmt.Errorf("max-loras is %d and max-lora-rank %d; they must be from 0 to %d and %d", c.MaxLoRAs, c.MaxLoRARank, maxLoRAs, kernels.MaxRank)
	}
	if _, known := logprobsModes[c.LogprobsMode]; !known {
		return fmt.Errorf("logprobs-mode is %.40q; it must be %s", c.LogprobsMode, logprobsModeNames)
	}
	if c.Speculative != "" && c.Speculative != "ngram" {
		return fmt.Errorf("speculative is %q; the only method is ngram, unless a draft model is named", c.Speculative)
	}
	if c.Speculative != "" && c.SpeculativeModel != "" {
		return errors.New("both ngram and a draft model are asked for; choose one")
	}
	return nil
}
