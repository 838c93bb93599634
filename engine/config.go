package engine

import "log/slog"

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
	// Logger receives notices, and never a prompt. The default discards them.
	Logger *slog.Logger
}

// ModelConfig configures one model. Zero values are defaults.
type ModelConfig struct {
	// Revision is the branch, tag or commit of a model on the hub.
	Revision string
	// ChatTemplate is Jinja source that replaces the model's own template.
	ChatTemplate string
	// DType is "auto" (the default: as the checkpoint stores them), "bfloat16",
	// "float16" or "float32". Weights are rounded to it at load. "float32" also
	// keeps a CPU from rounding activations to bfloat16, which is faster on some.
	DType string
	// Quantization is empty, or "q8_0", which quantises the decoder's matrices
	// to 8 bits at load. Those of a GGUF file that are quantised stay as they are.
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
	// DisablePrefixCaching keeps requests from sharing pages.
	DisablePrefixCaching bool
	// MaxQueue is the most requests that may wait for their first step before
	// Generate returns [ErrQueueFull]. The default is 4,096.
	MaxQueue int
	// MaxPixels is what larger pictures are scaled down to. The default is the
	// model's own, but on a CPU at most 451,584.
	MaxPixels int
	// Speculative is "" or "ngram", which drafts tokens from what the request's
	// own text already holds, and checks them in the step. Answers do not change.
	Speculative string
	// SpeculativeTokens is the most tokens in a draft. The default, to which
	// more is lowered, is 16.
	SpeculativeTokens int
}

const maxDraftTokens = 16

// Info describes a loaded model.
type Info struct {
	// Fingerprint names the build, the weights and the kind of device. Wherever
	// it is equal, the same rendered prompt and options get the same answer.
	Fingerprint string
	// Device is the kind of device, such as "cpu-avx2".
	Device string
	// MaxModelLen is the most tokens that prompt and reply may have together.
	MaxModelLen int
	// KVCacheTokens is the size of the cache.
	KVCacheTokens int
	// PageSize is the number of tokens in a page of the cache.
	PageSize int
	// PrefixCaching says whether requests share pages.
	PrefixCaching bool
	// MaxQueue is the most requests that may wait.
	MaxQueue int
	// MaxPixels is what pictures are scaled down to, or 0 if the model takes none.
	MaxPixels int
	// MaxImages is the most pictures in a request, or 0 if the model takes none.
	MaxImages int
	// SpeculativeTokens is the most tokens in a draft, or 0 without speculation.
	SpeculativeTokens int
}

// Stats is a model's load as of its latest step, and its totals since loading.
type Stats struct {
	// Running and Waiting count sequences: one for each choice of a request.
	Running, Waiting int
	// CacheUsage is the share of pages that sequences hold, from 0 to 1.
	CacheUsage float64

	// Steps counts the batches that have run, and Preemptions the times that a
	// sequence gave up its pages, to be recomputed later.
	Steps, Preemptions int64
	// PromptTokens counts the prompts of the sequences that have started, and
	// CachedTokens those of their tokens that the prefix cache supplied.
	PromptTokens, CachedTokens int64
	// GeneratedTokens counts what the steps produced, even past a stop string.
	GeneratedTokens int64
	// EncodedImages counts the runs of the vision encoder.
	EncodedImages int64
	// Drafts counts the times that a sequence had a draft in a step, DraftTokens
	// the tokens in them, and AcceptedTokens those that proved right.
	Drafts, DraftTokens, AcceptedTokens int64
	acceptedAt                          [maxDraftTokens]int64
}

// AcceptedAt is how many of AcceptedTokens had this place in their draft, from 0.
func (s Stats) AcceptedAt(place int) int64 {
	if place < 0 || place >= len(s.acceptedAt) {
		return 0
	}
	return s.acceptedAt[place]
}
