//go:build cuda

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// callPython runs a job of reference.py on a model's folder, and decodes its result.
func (k *kit) callPython(ctx context.Context, job, dir string, tokens int, result any) error {
	const lacking = 3 // the script's exit status when the machine lacks something
	if _, err := exec.LookPath(k.python); err != nil {
		return skipped(k.python + " is not installed; see the flag -python")
	}
	device := "cuda"
	if k.emulated {
		device = "cpu"
	}
	file := filepath.Join(k.scratch, job+".json")
	output, err := k.execute(ctx, k.python, k.path("reference.py"), job, device, dir, strconv.Itoa(tokens), file)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == lacking {
		output = strings.TrimSpace(output)
		return skipped(output[strings.LastIndex(output, "\n")+1:])
	}
	k.quote(output)
	if err != nil {
		return err
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, result)
}

// peaks is what PyTorch gets from the card, in bytes and FLOPs a second; zeros if it was not measured.
type peaks struct {
	Copy, GEMM, Attention float64
	GEMMSize              int `json:"gemm_size"`
}

func (k *kit) measurePyTorch(ctx context.Context) error {
	dir, err := k.size.model.folder(k.scratch)
	if err != nil {
		return err
	}
	if err := k.callPython(ctx, "rates", dir, k.size.prompts[1], &k.peaks); err != nil {
		return err
	}
	k.say("copy bandwidth, bytes read and written: %s GB/s", k.figure("%.0f", k.peaks.Copy/1e9))
	k.say("GEMM of random bfloat16 squares of %d: %s TFLOP/s", k.peaks.GEMMSize, k.figure("%.0f", k.peaks.GEMM/1e12))
	k.say("causal attention over %d tokens, with the model's heads: %s TFLOP/s", k.size.prompts[1], k.figure("%.0f", k.peaks.Attention/1e12))
	return nil
}

func (k *kit) compareWithTransformers(ctx context.Context) error {
	model := k.size.shallowModel()
	dir, err := model.folder(k.scratch)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) // some gigabytes
	var want struct {
		Tokens            []int
		Float32, BFloat16 []float64
	}
	if err := k.callPython(ctx, "logprobs", dir, k.size.comparedTokens, &want); err != nil {
		return err
	}
	// Prompts are ids, so any tokenizer will do.
	if err := os.CopyFS(dir, os.DirFS(k.tokenizer())); err != nil {
		return err
	}
	k.say("logprobs of %d tokens, from a random checkpoint of %+v", len(want.Tokens), model)
	room := strconv.Itoa(2 * len(want.Tokens))
	return k.serve(ctx, nil, []string{"--model", dir, "--max-model-len", room, "--kv-cache-tokens", room}, func(s *server) error {
		got, err := s.score(ctx, "", want.Tokens)
		if err != nil {
			return err
		}
		worst := k.reportError("Stoic", got, want.Float32)
		theirs := k.reportError("transformers in bfloat16", want.BFloat16, want.Float32)
		if limit := max(0.1, theirs); !(worst <= limit) {
			return fmt.Errorf("logprobs are off by %.3g; the limit is %.3g", worst, limit)
		}
		return nil
	})
}

// reportError returns the difference that all the logprobs stay within. With experts
// it is that of the closest 95%, since any rounding can tip a token's choice of them.
func (k *kit) reportError(who string, got, want []float64) (within float64) {
	var differences []float64
	sum := 0.0
	for i := range want {
		differences = append(differences, math.Abs(got[i]-want[i]))
		sum += differences[i]
	}
	slices.Sort(differences)
	most, largest := differences[len(want)*95/100], differences[len(want)-1]
	k.say("%s against transformers in float32: largest error %.4f, 95%% within %.4f, mean %.4f", who, largest, most, sum/float64(len(want)))
	if k.size.model.Experts > 0 {
		return most
	}
	return largest
}
