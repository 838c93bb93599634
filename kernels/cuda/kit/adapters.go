//go:build cuda

package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/stoic-llm/stoic/kernels"
)

const (
	adapterCount, adapterRank = 8, 16
	adapterCostTarget         = 15 // percent of throughput, at most
)

// measureAdapters compares crowds on the base with crowds that are spread over the adapters, on one server.
func (k *kit) measureAdapters(ctx context.Context) error {
	dir, err := k.size.model.folder(k.scratch)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	args := []string{"--model", dir, "--served-model-name", "base", "--load-format", "dummy", "--max-model-len", strconv.Itoa(k.size.prompts[1] + 1), "--lora-modules"}
	var names []string
	for i := range adapterCount {
		name := fmt.Sprint("adapter", i)
		if err := k.size.model.writeAdapter(filepath.Join(dir, name), uint64(i)); err != nil {
			return err
		}
		names, args = append(names, name), append(args, name+"="+filepath.Join(dir, name))
	}
	k.say("%d random adapters of rank %d on every linear layer of dummy bfloat16 weights of %+v", adapterCount, adapterRank, k.size.model)
	return k.serve(ctx, nil, args, func(s *server) error {
		var witnesses []exchange
		for _, clients := range k.size.adapterClients {
			base, plain, err := k.timeCrowd(ctx, s, clients, "base")
			if err != nil {
				return err
			}
			rate, kept, err := k.timeCrowd(ctx, s, clients, names...)
			if err != nil {
				return err
			}
			if reflect.DeepEqual(plain[0].reply, kept[0].reply) {
				return errors.New("an adapter changed no logprob")
			}
			k.say("%d clients, %d in and %d out: %s output tokens/s on the base, and %s on the adapters, which cost %s%% (the target is under %d%%)", clients,
				k.size.tokensIn, k.size.tokensOut, k.figure("%.0f", base), k.figure("%.0f", rate), k.figure("%.1f", 100*(1-rate/base)), adapterCostTarget)
			witnesses = kept
		}
		return k.repeatEachAlone(ctx, s, witnesses)
	})
}

// timeCrowd returns output tokens/s, after a short crowd that captures the graphs.
func (k *kit) timeCrowd(ctx context.Context, s *server, clients int, models ...string) (float64, []exchange, error) {
	if _, err := k.crowd(ctx, s, clients, request{MaxTokens: k.size.tokensOut / 6}, models...); err != nil {
		return 0, nil, err
	}
	began := time.Now()
	kept, err := k.crowd(ctx, s, clients, request{MaxTokens: k.size.tokensOut}, models...)
	return float64(clients*k.size.tokensOut) / time.Since(began).Seconds(), kept, err
}

// writeAdapter makes a folder as PEFT would, with small random weights.
func (d dimensions) writeAdapter(dir string, seed uint64) error {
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
			tensor(name+".lora_A.weight", adapterRank, module.inputs)
			tensor(name+".lora_B.weight", module.outputs, adapterRank)
		}
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	config := fmt.Appendf(nil, `{"peft_type": "LORA", "r": %d, "lora_alpha": %[1]d, "target_modules": "all-linear"}`, adapterRank)
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "adapter_config.json"), config, 0o644),
		os.WriteFile(filepath.Join(dir, "adapter_model.safetensors"), slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data), 0o644),
	)
}
