package nn

import (
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/weights"
)

// placeModules says where transformers' modules lie in a block's matrices, which the files
// may have joined, split or tiled. stored is the heads as those matrices have them.
func (d DeltaNet) placeModules(s Scope, block *deltaNet, stored []kernels.DeltaHead) {
	if s.weights.Err() != nil {
		return
	}
	keys, values, group := d.KeyHeads*d.KeySize, d.ValueHeads*d.ValueSize, d.ValueHeads/d.KeyHeads
	original := d.heads(false)
	if d.Grouped {
		d.groupInputs(original)
		d.groupRates(original)
	}
	inputs, rates, mixed := make([]int, 2*keys+2*values), make([]int, 2*d.ValueHeads), make([]int, values)
	for h, from := range original {
		at := h
		if s.weights.TilesValueHeads() {
			at = h%group*d.KeyHeads + h/group
		}
		to := stored[at]
		countFrom(inputs[from.Query:][:d.KeySize], int(to.Query))
		countFrom(inputs[from.Key:][:d.KeySize], int(to.Key))
		countFrom(inputs[from.Value:][:d.ValueSize], int(to.Value))
		countFrom(inputs[from.Gate:][:d.ValueSize], int(to.Gate))
		rates[from.Write], rates[from.Forget] = int(to.Write), int(to.Forget)
		countFrom(mixed[h*d.ValueSize:][:d.ValueSize], at*d.ValueSize)
	}

	// module takes the rows from first up to end, which stay among themselves.
	module := func(name string, places []int, first, end int) weights.Module {
		m := weights.Module{Name: s.prefix + name, Rows: end - first, Inputs: s.hidden}
		for _, place := range places[first:end] {
			m.RowPlaces = append(m.RowPlaces, place-first)
		}
		return m
	}
	if qkv := 2*keys + values; d.Grouped {
		s.weights.Place(block.project, module("in_proj_qkvz", inputs, 0, len(inputs)))
		s.weights.Place(block.rate, module("in_proj_ba", rates, 0, len(rates)))
	} else {
		s.weights.Place(block.project, module("in_proj_qkv", inputs, 0, qkv), module("in_proj_z", inputs, qkv, len(inputs)))
		s.weights.Place(block.rate, module("in_proj_b", rates, 0, d.ValueHeads), module("in_proj_a", rates, d.ValueHeads, len(rates)))
	}
	s.weights.Place(block.output, weights.Module{Name: s.prefix + "out_proj", Rows: s.hidden, Inputs: values, InputPlaces: mixed})
}

func countFrom(dst []int, first int) {
	for i := range dst {
		dst[i] = first + i
	}
}
