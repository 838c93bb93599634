package arch

import (
	"github.com/stoic-llm/stoic/models/config"
	"github.com/stoic-llm/stoic/models/nn"
)

// Qwen3Next is the first of Qwen's hybrids. It has experts, beside a shared one.
func Qwen3Next(c *config.Model) *Plan {
	d := c.Decoder(config.Defaults{
		Vocabulary: 151936, Hidden: 2048, Intermediate: 5632, Layers: 48, Heads: 16, KVHeads: 2, HeadSize: 256, Positions: 32768, Rotary: 0.25,
	})
	experts := hybridExperts(c, d, 512, 10)
	experts.Normalised = c.Flag("norm_topk_prob", true)
	return hybridPlan(c, d, nn.DeltaNet{DeltaNet: c.DeltaNet(), Grouped: true}, qwenFeedForwards(c, d, experts))
}

// hybridPlan gives most layers a delta net, and the rest Qwen3's attention with a gate on
// its output. The norms' weights are stored less one.
func hybridPlan(c *config.Model, d config.Decoder, deltaNet nn.DeltaNet, feedForwards []nn.Spec) *Plan {
	gated := attention(d, qwen3Biases(c), 0)
	gated.HeadNorm, gated.Gated = nn.OffsetRMSNorm, true
	p := newPlan(c, d)
	p.Decoder.Norm = nn.OffsetRMSNorm
	for i, recurrent := range c.RecurrentLayers(d.Layers) {
		if recurrent {
			p.addLayer(deltaNet, feedForwards[i])
		} else {
			p.addLayer(gated, feedForwards[i])
		}
	}
	return p
}

func hybridExperts(c *config.Model, d config.Decoder, defaultCount, defaultChosen int) nn.Experts {
	width := c.Size("moe_intermediate_size", 512, config.MaxWidth)
	return nn.Experts{
		Experts:    c.Experts(d.Layers, width, defaultCount, defaultChosen, "num_experts", "num_local_experts"),
		Normalised: true,
		Shared:     new(c.Size("shared_expert_intermediate_size", 512, config.MaxWidth)),
	}
}
