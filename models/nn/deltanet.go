package nn

import (
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/config"
	"github.com/stoic-llm/stoic/models/weights"
)

// DeltaNet is a gated delta net: a mixer that keeps a state of fixed size, in place of a cache.
// [kernels.RecurrenceShape] defines it.
type DeltaNet struct {
	config.DeltaNet
	// Grouped says that transformers has Qwen3-Next's modules for it, whatever the files have.
	Grouped bool
}

// Build implements [Spec].
func (d DeltaNet) Build(s Scope) Block {
	s = s.in("linear_attn")
	b, keys, values := s.weights, d.KeyHeads*d.KeySize, d.ValueHeads*d.ValueSize
	heads := d.heads(b.TilesValueHeads())
	filter := d.filter(b.Values(s.prefix+"conv1d.weight", 2*keys+values, 1, d.Taps), heads)

	inputs := s.unlessJoined("in_proj_qkv_z", s.linear("in_proj_qkv", 2*keys+values), s.linear("in_proj_z", values))
	if grouped := s.linear("in_proj_qkvz", 2*keys+2*values); b.Stored(grouped.Module) != 0 {
		inputs = []weights.Linear{grouped}
		d.groupInputs(heads)
	}
	rates := s.unlessJoined("in_proj_b_a", s.linear("in_proj_b", d.ValueHeads), s.linear("in_proj_a", d.ValueHeads))
	if grouped := s.linear("in_proj_ba", 2*d.ValueHeads); b.Stored(grouped.Module) != 0 {
		rates = []weights.Linear{grouped}
		d.groupRates(heads)
	}
	decays, biases := b.DecayRates(s.prefix+"A_log", d.ValueHeads), b.Vector(s.prefix+"dt_bias", d.ValueHeads)
	for h := range min(len(decays), len(biases)) {
		heads[h].Rate, heads[h].Bias = decays[h], biases[h]
	}

	block := &deltaNet{
		project: s.matrix(s.hidden, false, inputs...),
		// The rates are few, and an error in them compounds along the sequence.
		rate:   b.Unquantised(b.Layout).Matrix(kernels.Identity, s.hidden, false, rates...),
		output: s.matrix(values, false, s.linear("out_proj", s.hidden)),
		recurrence: b.Layout.Recurrence(kernels.RecurrenceShape{
			KeySize: d.KeySize, ValueSize: d.ValueSize, Taps: d.Taps, Heads: heads,
			Filter: b.Layout.Vector(filter), Norm: RMSNorm(s, "norm", d.ValueSize).Weight,
		}),
		inputs: s.buffer("delta inputs", 2*keys+2*values), rates: s.buffer("delta rates", 2*d.ValueHeads), mixed: s.buffer("delta outputs", values),
	}
	b.Layout.Feeding(block.project, kernels.Feed{Recurrence: block.recurrence})
	b.Layout.Feeding(block.rate, kernels.Feed{Everyone: true})
	d.placeModules(s, block, heads)
	return block
}

// heads places the inputs as all queries, keys, values and gates in turn, and the rates likewise.
// Neighbouring heads share a key, unless they are tiled: then they take the keys in turn.
func (d DeltaNet) heads(tiled bool) []kernels.DeltaHead {
	heads, keys := make([]kernels.DeltaHead, d.ValueHeads), d.KeyHeads*d.KeySize
	for h := range heads {
		query, value := h/(d.ValueHeads/d.KeyHeads)*d.KeySize, 2*keys+h*d.ValueSize
		if tiled {
			query = h % d.KeyHeads * d.KeySize
		}
		heads[h] = kernels.DeltaHead{
			Query: int32(query), Key: int32(keys + query), Value: int32(value), Gate: int32(value + d.ValueHeads*d.ValueSize),
			Write: int32(h), Forget: int32(d.ValueHeads + h),
		}
	}
	return heads
}

// groupInputs moves to Qwen3-Next's order, in which each query and key is followed by
// the values, and then the gates, of the heads that share it.
func (d DeltaNet) groupInputs(heads []kernels.DeltaHead) {
	group := d.ValueHeads / d.KeyHeads
	for h := range heads {
		query := h / group * 2 * (d.KeySize + group*d.ValueSize)
		value := query + 2*d.KeySize + h%group*d.ValueSize
		heads[h].Query, heads[h].Key = int32(query), int32(query+d.KeySize)
		heads[h].Value, heads[h].Gate = int32(value), int32(value+group*d.ValueSize)
	}
}

// groupRates is groupInputs for the rates.
func (d DeltaNet) groupRates(heads []kernels.DeltaHead) {
	group := d.ValueHeads / d.KeyHeads
	for h := range heads {
		write := h/group*2*group + h%group
		heads[h].Write, heads[h].Forget = int32(write), int32(write+group)
	}
}

// filter reorders a convolution's weights, which have each channel's taps together, by head and tap.
func (d DeltaNet) filter(stored []float32, heads []kernels.DeltaHead) (filter []float32) {
	if stored == nil {
		return nil
	}
	for _, h := range heads {
		for tap := range d.Taps {
			for _, part := range [][2]int{{int(h.Query), d.KeySize}, {int(h.Key), d.KeySize}, {int(h.Value), d.ValueSize}} {
				for i := range part[1] {
					filter = append(filter, stored[(part[0]+i)*d.Taps+tap])
				}
			}
		}
	}
	return filter
}

type deltaNet struct {
	project, rate, output kernels.Matrix
	recurrence            kernels.Recurrence
	inputs, rates, mixed  kernels.Buffer
}

func (d *deltaNet) Forward(ops kernels.Ops, dst, src kernels.Buffer) {
	ops.MatMul(d.inputs, src, d.project)
	ops.MatMul(d.rates, src, d.rate)
	ops.Recur(d.mixed, d.inputs, d.rates, d.recurrence)
	ops.MatMul(dst, d.mixed, d.output)
}
