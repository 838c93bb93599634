//go:build cuda

package main

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// What Llama-3.1-8B should reach on an H100. A miss is reported, and is no failure.
const (
	decodeTarget     = 165   // tokens/s alone
	prefillTarget    = 45    // percent of PyTorch's GEMM rate
	throughputTarget = 10000 // output tokens/s for 256 clients
)

func (k *kit) measureSpeed(ctx context.Context) error {
	dir, err := k.size.model.folder(k.scratch)
	if err != nil {
		return err
	}
	k.say("dummy bfloat16 weights of %+v, over loopback HTTP", k.size.model)
	w := weights{decodeBytes: 2 * k.size.model.decodeWeights(), hasTargets: k.size.model.Family == llama}
	return k.measureModel(ctx, []string{"--model", dir, "--load-format", "dummy"}, w, func(ctx context.Context, s *server) error {
		return k.measureCrowds(ctx, s, w)
	})
}

// weights describes the type of those that are measured.
type weights struct {
	decodeBytes float64 // that a step reads
	hasTargets  bool
}

// measureModel serves a model, and measures decode alone, prefill, and then more.
func (k *kit) measureModel(ctx context.Context, args []string, w weights, more func(context.Context, *server) error) error {
	began := time.Now()
	return k.serve(ctx, nil, append(args, "--max-model-len", strconv.Itoa(slices.Max(k.size.prompts[:])+1)), func(s *server) error {
		k.say("ready in %s s", k.figure("%.1f", time.Since(began).Seconds()))
		if err := k.measureDecode(ctx, s, w); err != nil {
			return err
		}
		if err := k.measurePrefill(ctx, s, w); err != nil {
			return err
		}
		return more(ctx, s)
	})
}

// seconds is the median of three times, the first of which may pay for a capture.
func (s *server) seconds(ctx context.Context, r request) (float64, error) {
	times := make([]float64, 3)
	for i := range times {
		began := time.Now()
		if _, err := s.complete(ctx, r); err != nil {
			return 0, err
		}
		times[i] = time.Since(began).Seconds()
	}
	slices.Sort(times)
	return times[1], nil
}

func (k *kit) measureDecode(ctx context.Context, s *server, w weights) error {
	prompt := k.randomPrompt(0, k.size.tokensIn)
	first, err := s.seconds(ctx, request{Prompt: prompt, MaxTokens: 1})
	if err != nil {
		return err
	}
	all, err := s.seconds(ctx, request{Prompt: prompt, MaxTokens: k.size.tokensOut})
	if err != nil {
		return err
	}
	rate := float64(k.size.tokensOut-1) / (all - first)
	bytes, beside := rate*w.decodeBytes, ""
	if w.hasTargets {
		beside = k.against(rate, decodeTarget, "")
	}
	k.say("decode alone, %d in and %d out: first token in %s ms, then %s tokens/s%s", k.size.tokensIn, k.size.tokensOut,
		k.figure("%.1f", first*1e3), k.figure("%.1f", rate), beside)
	k.say("  reading weights at %s GB/s%s", k.figure("%.0f", bytes/1e9), k.share(bytes, k.peaks.Copy, "the copy bandwidth"))
	return nil
}

func (k *kit) measurePrefill(ctx context.Context, s *server, w weights) error {
	for i, tokens := range k.size.prompts {
		seconds, err := s.seconds(ctx, request{Prompt: k.randomPrompt(0, tokens), MaxTokens: 1})
		if err != nil {
			return err
		}
		rate := k.size.model.prefillFLOPs(tokens) / seconds
		beside := k.share(rate, k.peaks.GEMM, "PyTorch's GEMM rate")
		if i == 1 && w.hasTargets && k.peaks.GEMM > 0 {
			beside += k.against(100*rate/k.peaks.GEMM, prefillTarget, "%")
		}
		k.say("prefill of %d: %s tokens/s, %s TFLOP/s%s", tokens, k.figure("%.0f", float64(tokens)/seconds), k.figure("%.0f", rate/1e12), beside)
	}
	return nil
}

// exchange is a request of a crowd, and what it got there.
type exchange struct {
	request request
	reply   reply
}

func (k *kit) measureCrowds(ctx context.Context, s *server, w weights) error {
	few, many := k.size.clients[0], k.size.clients[1]
	// A short crowd first, so that the larger graphs are captured.
	if _, err := k.crowd(ctx, s, many, request{MaxTokens: k.size.tokensOut / 6}); err != nil {
		return err
	}
	var witnesses []exchange
	for _, c := range []struct {
		clients  int
		sampling string
		request  request
	}{{few, "greedy", request{}}, {many, "greedy", request{}}, {many, "top-p 0.9", request{Temperature: 1, TopP: 0.9}}} {
		c.request.MaxTokens = k.size.tokensOut
		began := time.Now()
		kept, err := k.crowd(ctx, s, c.clients, c.request)
		if err != nil {
			return err
		}
		rate, beside := float64(c.clients*k.size.tokensOut)/time.Since(began).Seconds(), ""
		if c.clients == many && w.hasTargets {
			beside = k.against(rate, throughputTarget, "")
		}
		k.say("%d clients, %d in and %d out, %s: %s output tokens/s%s", c.clients, k.size.tokensIn, k.size.tokensOut, c.sampling, k.figure("%.0f", rate), beside)
		witnesses = append(witnesses, kept...)
	}
	return k.repeatEachAlone(ctx, s, witnesses)
}

func (k *kit) repeatEachAlone(ctx context.Context, s *server, witnesses []exchange) error {
	for _, witness := range witnesses {
		if err := s.repeatAlone(ctx, witness); err != nil {
			return err
		}
	}
	k.say("%d of those replies have the same tokens and logprobs alone, bit for bit, and when scored as prompts", len(witnesses))
	return nil
}

// crowd makes one request for each client, all at once. It returns the first and
// the last, which alone ask for logprobs. The clients take any models in turn.
func (k *kit) crowd(ctx context.Context, s *server, clients int, template request, models ...string) ([]exchange, error) {
	exchanges := make([]exchange, clients)
	group, ctx := errgroup.WithContext(ctx)
	for i := range exchanges {
		r := template
		r.Prompt, r.Seed = k.randomPrompt(i, k.size.tokensIn), i
		if len(models) > 0 {
			r.Model = models[i%len(models)]
		}
		if i == 0 || i == clients-1 {
			r.Logprobs, r.TokenIDs = new(0), true
		}
		group.Go(func() error {
			got, err := s.complete(ctx, r)
			exchanges[i] = exchange{r, got}
			return err
		})
	}
	err := group.Wait()
	return []exchange{exchanges[0], exchanges[clients-1]}, err
}

func (s *server) repeatAlone(ctx context.Context, e exchange) error {
	tokens, logprobs := e.reply.TokenIDs, e.reply.Logprobs.Chosen
	if len(tokens) != e.request.MaxTokens || len(logprobs) != e.request.MaxTokens {
		return fmt.Errorf("a reply of %d tokens has %d ids and %d logprobs", e.request.MaxTokens, len(tokens), len(logprobs))
	}
	alone, err := s.complete(ctx, e.request)
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(alone, e.reply) {
		return fmt.Errorf("a reply under load differs from the same request alone, from token %d",
			min(agreement(tokens, alone.TokenIDs), agreement(logprobs, alone.Logprobs.Chosen)))
	}
	scored, err := s.score(ctx, e.request.Model, slices.Concat(e.request.Prompt, tokens))
	if err != nil {
		return err
	}
	if same := agreement(logprobs, scored[len(e.request.Prompt)-1:]); same < len(logprobs) {
		return fmt.Errorf("a reply scored as a prompt has other logprobs, from token %d", same)
	}
	return nil
}

// agreement is the length of the common prefix.
func agreement[T comparable](a, b []T) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

func (k *kit) share(rate, peak float64, name string) string {
	if peak == 0 {
		return ""
	}
	return fmt.Sprintf(", %s%% of %s", k.figure("%.0f", 100*rate/peak), name)
}

func (k *kit) against(value float64, target int, unit string) string {
	verdict := ""
	switch {
	case k.size.rehearsal || !strings.Contains(k.gpu, "H100"):
	case value >= float64(target):
		verdict = ": met"
	default:
		verdict = ": MISSED"
	}
	return fmt.Sprintf(" (an H100's target is %d%s%s)", target, unit, verdict)
}
