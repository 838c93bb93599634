package engine

import (
	"crypto/sha256"
	"fmt"

	"github.com/stoic-llm/stoic/engine/internal/toolcall"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
)

// arithmetic is the version of all the code between a request and its answer: rendering,
// tokenising, pictures, masks, the CPU's kernels and sampling. A change that moves one bit
// of an answer must raise it. testdata/answers.json guards that.
const arithmetic = 2

// fingerprint names all that an answer depends on, apart from its request.
func (e *Engine) fingerprint(digest [32]byte) string {
	return fmt.Sprintf("stoic-v%d-%x-%s", arithmetic, digest[:8], e.device.Kind())
}

// digestOf names all of that which comes from a model and its settings.
func digestOf(model *models.Model, config ModelConfig) [32]byte {
	digest := model.Digest()
	if tag := toolcall.ThoughtNamed(config.ReasoningParser).Opener; tag != "" {
		digest = sha256.Sum256(append(digest[:], tag...))
	}
	if logprobsModes[config.LogprobsMode] != (kernels.Scores{}) {
		digest = sha256.Sum256(append(digest[:], config.LogprobsMode...))
	}
	return digest
}

func withAdapter(model, adapter [32]byte) [32]byte {
	return sha256.Sum256(append(model[:], adapter[:]...))
}
