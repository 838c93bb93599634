// Package randomlora writes LoRA adapters with random weights, for measuring what adapters cost.
package randomlora

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

// Base has the dimensions of the dense model that an adapter is for.
type Base struct {
	Layers, Hidden, MLP, Heads, KVHeads, HeadSize int
}

// Write fills a folder as PEFT would, with small weights on every linear layer.
func Write(dir string, d Base, rank int, seed uint64) error {
	rng, header, data := rand.New(rand.NewPCG(seed, 1)), map[string]any{}, []byte{}
	tensor := func(name string, rows, columns int) {
		first := len(data)
		data = append(data, make([]byte, 2*rows*columns)...)
		for i := range rows * columns {
			kernels.BF16.Put(data[first:], i, (rng.Float32()-0.5)/50)
		}
		header[name] = map[string]any{"dtype": "BF16", "shape": []int{rows, columns}, "data_offsets": []int{first, len(data)}}
	}
	queries, keys := d.Heads*d.HeadSize, d.KVHeads*d.HeadSize
	for layer := range d.Layers {
		for _, module := range []struct {
			name            string
			outputs, inputs int
		}{
			{"self_attn.q_proj", queries, d.Hidden}, {"self_attn.k_proj", keys, d.Hidden}, {"self_attn.v_proj", keys, d.Hidden},
			{"self_attn.o_proj", d.Hidden, queries}, {"mlp.gate_proj", d.MLP, d.Hidden}, {"mlp.up_proj", d.MLP, d.Hidden}, {"mlp.down_proj", d.Hidden, d.MLP},
		} {
			name := fmt.Sprintf("base_model.model.model.layers.%d.%s", layer, module.name)
			tensor(name+".lora_A.weight", rank, module.inputs)
			tensor(name+".lora_B.weight", module.outputs, rank)
		}
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	config := fmt.Appendf(nil, `{"peft_type": "LORA", "r": %d, "lora_alpha": %[1]d, "target_modules": "all-linear"}`, rank)
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "adapter_config.json"), config, 0o644),
		os.WriteFile(filepath.Join(dir, "adapter_model.safetensors"), slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data), 0o644),
	)
}
