//go:build cuda

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"time"

	"github.com/stoic-llm/stoic/kernels/cuda/kit/randomlora"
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
	d := k.size.model
	shape := randomlora.Base{Layers: d.Layers, Hidden: d.Hidden, MLP: d.MLP, Heads: d.Heads, KVHeads: d.KVHeads, HeadSize: d.HeadSize}
	var names []string
	for i := range adapterCount {
		name := fmt.Sprint("adapter", i)
		if err := randomlora.Write(filepath.Join(dir, name), shape, adapterRank, uint64(i)); err != nil {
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
