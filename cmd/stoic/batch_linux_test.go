package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/stoic-llm/stoic/models/modeltest"
)

// A limit on the size of files fails a write part-way, as a full disk does.
func TestABatchThatRunsOutOfRoomSaysSoAndCanBeFinished(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	args := []string{"run-batch", "-i", writeBatch(t, mixedBatch(20)), "-o", out, "--model", "m=" + modeltest.Folder(t, "qwen3"), "--threads", "1"}
	limited := stoicProcess(t, args...)
	limited.Path, limited.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -f 40 && exec "$@"`, "sh"}, limited.Args...)
	log, _ := limited.CombinedOutput()
	require.Equal(t, 2, limited.ProcessState.ExitCode(), string(log))
	require.Regexp(t, `cannot write .*out: file too large; its results are kept`, string(log))
	require.Regexp(t, `kept=[1-9]`, succeed(t, "", args...).err.String())
	require.Len(t, savedBodies(t, out), 20)
}

func realModel(b *testing.B) string {
	if os.Getenv("STOIC_TEST_MODEL") == "" {
		b.Skip("needs a real model: run `make bench-batch`, which sets STOIC_TEST_MODEL")
	}
	return os.Getenv("STOIC_TEST_MODEL")
}

// completionOf asks for what follows some tokens.
func completionOf(prompt []int, fields string) batchLine {
	ids, _ := json.Marshal(prompt)
	return batchLine{"/v1/completions", fmt.Sprintf(`"prompt":%s,"ignore_eos":true,%s`, ids, fields)}
}

// randomCompletions share no prefix.
func randomCompletions(count, promptTokens int, fields string) (lines []batchLine) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range count {
		prompt := make([]int, promptTokens)
		for i := range prompt {
			prompt[i] = 1000 + rng.IntN(20000)
		}
		lines = append(lines, completionOf(prompt, fields))
	}
	return lines
}

// timeBatch runs run-batch or verify as a process, and returns the seconds that it says it took after loading.
func timeBatch(b *testing.B, command, in, out string, flags ...string) float64 {
	log, err := stoicProcess(b, append([]string{command, "-i", in, "-o", out, "--model", realModel(b)}, flags...)...).CombinedOutput()
	require.NoError(b, err, string(log))
	took, err := time.ParseDuration(string(regexp.MustCompile(`msg=finished .*duration=(\S+)`).FindSubmatch(log)[1]))
	require.NoError(b, err)
	return took.Seconds()
}

func middleOf(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkBatchThroughput has run-batch and then a fresh server answer the same requests, three
// times as many as can run at once. The server gets them all at once. The figures are medians.
func BenchmarkBatchThroughput(b *testing.B) {
	const requests, promptTokens, replyTokens = 192, 24, 24
	flags := []string{"--max-num-seqs", "64"}
	lines := randomCompletions(requests, promptTokens, fmt.Sprintf(`"max_tokens":%d,"temperature":1`, replyTokens))
	in := writeBatch(b, lines)
	var batches, servers []float64
	for b.Loop() {
		batches = append(batches, timeBatch(b, "run-batch", in, filepath.Join(b.TempDir(), "out"), flags...))
		server, url := serveAsProcess(b, append(flags, realModel(b))...)
		var clients errgroup.Group
		began := time.Now()
		for _, line := range lines {
			clients.Go(func() error { return exchange(url+line.url, "{"+line.fields+"}") })
		}
		require.NoError(b, clients.Wait())
		servers = append(servers, time.Since(began).Seconds())
		require.NoError(b, server.Stop())
	}
	b.ReportMetric(requests*replyTokens/middleOf(batches), "batch-tokens/s")
	b.ReportMetric(requests*replyTokens/middleOf(servers), "server-tokens/s")
}

// BenchmarkVerify times verify beside two batches that have each prompt and its reply as a prompt.
// Plain prefill draws one token from that, and so needs the output layer for one row. Scoring asks
// for every token's logprob. The rates are medians, and count the tokens of prompts and replies.
func BenchmarkVerify(b *testing.B) {
	const requests, tokens = 12, 384
	for _, c := range []struct {
		name, sampling string
		promptTokens   int
	}{
		{"half", `"temperature":1`, tokens / 2},
		{"long", `"temperature":1`, 32},
		{"filtered", `"temperature":0.7,"top_p":0.9,"repetition_penalty":1.1`, 32},
	} {
		b.Run(c.name, func(b *testing.B) {
			in := writeBatch(b, randomCompletions(requests, c.promptTokens, fmt.Sprintf(`"max_tokens":%d,%s`, tokens-c.promptTokens, c.sampling)))
			out := filepath.Join(b.TempDir(), "out")
			generating := timeBatch(b, "run-batch", in, out)
			var plain, scored []batchLine
			for _, body := range savedBodies(b, out) {
				var reply struct {
					Choices []struct {
						Prompt []int `json:"prompt_token_ids"`
						Reply  []int `json:"token_ids"`
					}
				}
				require.NoError(b, json.Unmarshal([]byte(body), &reply))
				all := slices.Concat(reply.Choices[0].Prompt, reply.Choices[0].Reply)
				plain, scored = append(plain, completionOf(all, `"max_tokens":1`)), append(scored, completionOf(all, `"max_tokens":0,"echo":true,"logprobs":0`))
			}
			seconds := map[string][]float64{"generating": {generating}}
			for b.Loop() {
				seconds["prefill"] = append(seconds["prefill"], timeBatch(b, "run-batch", writeBatch(b, plain), os.DevNull))
				seconds["verify"] = append(seconds["verify"], timeBatch(b, "verify", in, out))
				seconds["scoring"] = append(seconds["scoring"], timeBatch(b, "run-batch", writeBatch(b, scored), os.DevNull))
			}
			for name, times := range seconds {
				b.ReportMetric(requests*tokens/middleOf(times), name+"-tokens/s")
			}
			b.ReportMetric(100*middleOf(seconds["prefill"])/middleOf(seconds["verify"]), "%-of-prefill")
			b.ReportMetric(100*middleOf(seconds["scoring"])/middleOf(seconds["verify"]), "%-of-scoring")
		})
	}
}

// BenchmarkBatchMemory reports the peak resident memory of run-batch, with a tiny model and one token for each line.
// The cache is small, since the default one for such a model has millions of tokens, whose bookkeeping would be most of the heap.
func BenchmarkBatchMemory(b *testing.B) {
	model, peak := modeltest.Folder(b, "qwen3"), regexp.MustCompile(`VmHWM:\s*(\d+)`)
	for _, count := range []int{1e3, 1e5, 1e6} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			in, kib := writeBatch(b, slices.Repeat([]batchLine{completionOf([]int{5}, `"max_tokens":1`)}, count)), 0
			for b.Loop() {
				command := stoicProcess(b, "run-batch", "-i", in, "-o", filepath.Join(b.TempDir(), "out"), "--model", "m="+model, "--threads", "1", "--kv-cache-tokens", "8K")
				ended := make(chan error)
				require.NoError(b, command.Start())
				go func() { ended <- command.Wait() }()
				// The figure that wait gives would count this process's memory too.
				for running := true; running; {
					select {
					case err := <-ended:
						require.NoError(b, err)
						running = false
					case <-time.After(5 * time.Millisecond):
						status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", command.Process.Pid))
						if match := peak.FindSubmatch(status); match != nil {
							kib, _ = strconv.Atoi(string(match[1]))
						}
					}
				}
			}
			b.ReportMetric(float64(kib)/1024, "MiB")
		})
	}
}
