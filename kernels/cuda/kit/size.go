//go:build cuda

package main

import "context"

// size is all that differs between a real run and a rehearsal.
type size struct {
	rehearsal    bool
	model        dimensions
	expertModels map[*family]dimensions

	conformanceTests, invarianceTests string // patterns for -test.run

	shards                    []int  // the numbers of them to try
	teamShapes, shardedModels string // parts of patterns, for the tests of shards

	shallowLayers  int // of the models that are compared and profiled
	comparedTokens int

	tokensIn, tokensOut int // of each client
	clients             [2]int
	adapterClients      []int
	prompts             [3]int // to prefill; the middle one is held to the target, and profiled
}

const (
	textTests = "(TestAnswersDoNotDependOnLoad|TestPromptLogprobsAgreeWithTransformers)"
	// pictureScoringTest is the one that reads the kit's pictures, so a rehearsal runs it.
	pictureScoringTest = "TestLogprobsWithPicturesAgreeWithTransformers"
	// ggufScoringTest reads the kit's GGUF files, likewise.
	ggufScoringTest = "TestGGUFLogprobsAreAsCloseToTransformersAsLlamaCpps"
	// schemeScoringTest reads its AWQ, GPTQ, FP8 and compressed-tensors checkpoints.
	schemeScoringTest = "TestLogprobsOfQuantisedCheckpointsAgreeWithTransformers"
	invarianceTests   = textTests + "|" + ggufScoringTest + "|TestGGUFAnswersDoNotDependOnLoad|TestExpertsKeepThePromise|TestHybridsKeepThePromise|" + pictureScoringTest +
		"|" + schemeScoringTest + "|TestAnswersOfQuantisedCheckpointsDoNotDependOnLoad" +
		"|TestOnePromptWithAHundredPicturesUnderLoad|TestThePrefixCacheKnowsPicturesByContent|TestAPreemptionOrCacheHitInsideAPictureChangesNoBit" +
		"|TestAdaptersInOneBatchAnswerAsTheyDoAlone|TestAdaptersAgreeWithPEFT|TestRescoringARolloutGivesTheScoresThatItWasDrawnWith|TestRedrawingGives"
)

var fullSize = size{
	// Llama-3.1-8B, Mixtral-8x7B and Qwen3-30B-A3B.
	model: dimensions{Family: llama, Layers: 32, Hidden: 4096, MLP: 14336, Heads: 32, KVHeads: 8, HeadSize: 128, Vocabulary: 128256},
	expertModels: map[*family]dimensions{
		mixtral:  {Family: mixtral, Layers: 32, Hidden: 4096, MLP: 14336, Experts: 8, Chosen: 2, Heads: 32, KVHeads: 8, HeadSize: 128, Vocabulary: 32000},
		qwen3MoE: {Family: qwen3MoE, Layers: 48, Hidden: 2048, MLP: 768, Experts: 128, Chosen: 8, Heads: 32, KVHeads: 4, HeadSize: 128, Vocabulary: 151936},
	},
	invarianceTests: invarianceTests,
	shards:          []int{2, 4, 8},
	shallowLayers:   4, comparedTokens: 1100,
	tokensIn: 128, tokensOut: 256, clients: [2]int{64, 256}, prompts: [3]int{512, 2048, 8192},
	adapterClients: []int{8, 64, 256},
}

var rehearsalSize = size{
	rehearsal: true,
	model:     dimensions{Family: llama, Layers: 2, Hidden: 256, MLP: 256, Heads: 4, KVHeads: 1, HeadSize: 64, Vocabulary: 1000},
	expertModels: map[*family]dimensions{
		mixtral:  {Family: mixtral, Layers: 4, Hidden: 256, MLP: 256, Experts: 4, Chosen: 2, Heads: 4, KVHeads: 1, HeadSize: 64, Vocabulary: 1000},
		qwen3MoE: {Family: qwen3MoE, Layers: 4, Hidden: 256, MLP: 256, Experts: 9, Chosen: 2, Heads: 4, KVHeads: 1, HeadSize: 64, Vocabulary: 1000},
	},
	conformanceTests: sanitizedTests,
	invarianceTests:  textTests + "/llama3/scoring|" + pictureScoringTest + "|" + ggufScoringTest + "/llama3-mixed|" + schemeScoringTest + "/^gptq$",
	shards:           []int{2}, teamShapes: "/heads_of_6$", shardedModels: "odd_heads",
	shallowLayers: 1, comparedTokens: 70,
	tokensIn: 8, tokensOut: 6, clients: [2]int{3, 8}, prompts: [3]int{16, 32, 64},
	adapterClients: []int{8},
}

func (s size) shallowModel() dimensions {
	s.model.Layers = s.shallowLayers
	return s.model
}

// withExperts runs a stage on the size's model of a family that has experts. These
// models are large, so unless the kit is asked for all their layers it takes a quarter.
func withExperts(f *family, stage func(*kit, context.Context) error) func(*kit, context.Context) error {
	return func(k *kit, ctx context.Context) error {
		other := *k
		other.size.model, other.size.shallowLayers = k.size.expertModels[f], min(k.size.shallowLayers, 2)
		if !k.allLayers {
			other.size.model.Layers /= 4
		}
		return stage(&other, ctx)
	}
}
