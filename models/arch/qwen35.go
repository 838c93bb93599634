package arch

import (
	"slices"

	"github.com/stoic-llm/stoic/models/config"
	"github.com/stoic-llm/stoic/models/nn"
)

// Qwen35 is the dense Qwen3.5, 3.6 and 3.8: Qwen3-Next's layers with plain MLPs and
// interleaved M-RoPE. Most have Qwen3-VL's tower, without DeepStack.
func Qwen35(c *config.Model) *Plan {
	d := qwen35Decoder(c, config.Defaults{Intermediate: 12288, KVHeads: 4})
	return qwen35Plan(c, d, nn.GatedMLP{Width: d.Intermediate})
}

// Qwen35MoE is Qwen35 with experts in every layer.
func Qwen35MoE(c *config.Model) *Plan {
	d := qwen35Decoder(c, config.Defaults{Hidden: 2048, Intermediate: 4608, Layers: 40, KVHeads: 2})
	return qwen35Plan(c, d, hybridExperts(c, d, 256, 8))
}

func qwen35Decoder(c *config.Model, defaults config.Defaults) config.Decoder {
	if c.Root.Has("text_config") || c.Root.Has("vision_config") {
		c.UseTextConfig()
	}
	defaults.Vocabulary, defaults.Heads, defaults.HeadSize, defaults.Positions = 248320, 16, 256, 32768
	defaults.Rotary, defaults.Sections, defaults.Interleaved = 0.25, []int{11, 11, 10}, true
	return c.Decoder(defaults)
}

func qwen35Plan(c *config.Model, d config.Decoder, feedForward nn.Spec) *Plan {
	p := hybridPlan(c, d, nn.DeltaNet{DeltaNet: c.DeltaNet()}, slices.Repeat([]nn.Spec{feedForward}, d.Layers))
	if c.Root.Has("vision_config") {
		p.Tower = qwen3Tower(c, d, 248056)
	}
	return p
}
