//go:build cuda

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newKit(t *testing.T) (*kit, *strings.Builder) {
	report := new(strings.Builder)
	return &kit{dir: t.TempDir(), scratch: t.TempDir(), report: report, size: fullSize, gpu: "NVIDIA H100 80GB HBM3"}, report
}

func TestAStageThatFailsOrHangsLeavesTheNextItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, report := newKit(t)
		failed := k.runStages(t.Context(), []stage{
			{"broken", 1, func(*kit, context.Context) error { return errors.New("why") }},
			{"hanging", 2, func(_ *kit, ctx context.Context) error { <-ctx.Done(); return ctx.Err() }},
			{"lacking", 1, func(*kit, context.Context) error { return skipped("no tool") }},
			{"slow", 1, func(_ *kit, ctx context.Context) error { time.Sleep(19 * time.Second); return ctx.Err() }},
		}, 50*time.Second)
		assert.Equal(t, []string{"broken", "hanging"}, failed)
		_, summary, _ := strings.Cut(report.String(), "== summary, ")
		assert.Equal(t, `after 49 s
FAIL  broken                    0 s  why
FAIL  hanging                  30 s  out of time; see the flag -time
SKIP  lacking                   0 s  no tool
PASS  slow                     19 s
`, summary)
	})
}

func TestEndingAProgramEndsItsChildren(t *testing.T) {
	k, _ := newKit(t)
	ctx, cancel := context.WithCancel(t.Context())
	p, err := k.start(ctx, "sh", "-c", "sleep 60 & echo $!; wait")
	require.NoError(t, err)
	require.Eventually(t, func() bool { return strings.HasSuffix(p.Output(), "\n") }, time.Minute, time.Millisecond)
	cancel()
	require.Error(t, p.Wait(ctx))
	assert.Eventually(t, func() bool {
		status, err := os.ReadFile(filepath.Join("/proc", strings.TrimSpace(p.Output()), "status"))
		return err != nil || strings.Contains(string(status), "zombie")
	}, 30*time.Second, time.Millisecond)
}

func TestTestsThatRunNothingDoNotPass(t *testing.T) {
	k, _ := newKit(t)
	self, err := os.Executable()
	require.NoError(t, err)
	_, err = k.test(t.Context(), "TestCountsAreThePublishedOnes", self)
	assert.NoError(t, err)
	_, err = k.test(t.Context(), "TestRenamed", self)
	assert.EqualError(t, err, "no test ran")
}

func TestASanitizerThatRunsOutOfTimeFailsOnlyIfItFoundSomething(t *testing.T) {
	for said, want := range map[string]string{
		"=== RUN TestConformance":                           "SKIP",
		"========= Invalid __global__ read of size 4 bytes": "FAIL",
		"    --- FAIL: TestConformance/sampling":            "FAIL",
	} {
		k, _ := newKit(t)
		written := filepath.Join(k.dir, "written")
		script := fmt.Sprintf("#!/bin/sh\necho '========= COMPUTE-SANITIZER'; echo '%s'; touch '%s'; exec sleep 60\n", said, written)
		require.NoError(t, os.WriteFile(filepath.Join(k.dir, "compute-sanitizer"), []byte(script), 0o755))
		t.Setenv("PATH", k.dir+":"+os.Getenv("PATH"))
		ctx := expiring{t.Context(), make(chan struct{})}
		go func() {
			defer close(ctx.done)
			assert.Eventually(t, func() bool { _, err := os.Stat(written); return err == nil }, time.Minute, time.Millisecond)
		}()
		verdict, _ := k.runStage(ctx, stage{run: sanitize("memcheck")}, time.Now().Add(time.Hour))
		assert.Equal(t, want, verdict, said)
	}
}

// expiring is a context whose deadline passes when done is closed.
type expiring struct {
	context.Context
	done chan struct{}
}

func (e expiring) Done() <-chan struct{} { return e.done }

func (e expiring) Err() error {
	select {
	case <-e.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func TestCountsAreThePublishedOnes(t *testing.T) {
	total := func(d dimensions, normWeights float64) float64 {
		return d.storedWeights() + d.headWeights() + normWeights
	}
	assert.EqualValues(t, 8_030_261_248, total(fullSize.model, 65*4096))
	assert.EqualValues(t, 46_702_792_704, total(fullSize.expertModels[mixtral], 65*4096))
	assert.EqualValues(t, 30_532_122_624, total(fullSize.expertModels[qwen3MoE], 97*2048+96*128))

	// The model cards count the embedding among the active weights.
	for f, active := range map[*family]float64{mixtral: 12.9e9, qwen3MoE: 3.3e9} {
		d := fullSize.expertModels[f]
		assert.InEpsilon(t, active, d.decodeWeights()+d.headWeights(), 0.02, f)
	}
}

func TestAFamilysNameChoosesAllItsStages(t *testing.T) {
	chosen, err := choose("mixtral,speed,qwen3-moe/speed")
	require.NoError(t, err)
	var names []string
	for _, s := range chosen {
		names = append(names, s.name)
	}
	assert.Equal(t, []string{"machine", "speed", "mixtral/transformers", "mixtral/speed", "mixtral/quantised", "qwen3-moe/speed"}, names)
	_, err = choose("mix")
	assert.ErrorContains(t, err, `no stage "mix"`)
}

func TestAReplyThatDiffersByOneBitIsCaught(t *testing.T) {
	for _, c := range []struct{ alone, scored, want string }{
		{"-1,-2", "null,-1,-2", ""},
		{"-1,-2.0000002", "null,-1,-2", "a reply under load differs from the same request alone, from token 1"},
		{"-1,-2", "null,-1.0000001,-2", "a reply scored as a prompt has other logprobs, from token 0"},
	} {
		const body = `{"choices": [{"token_ids": [5, 6], "logprobs": {"token_logprobs": [%s]}}], "usage": {"completion_tokens": %d}}`
		answers := make(chan string, 2)
		answers <- fmt.Sprintf(body, c.alone, 2)
		answers <- fmt.Sprintf(body, c.scored, 0)
		fake := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, <-answers) }))
		e := exchange{request: request{Prompt: []int{4}, MaxTokens: 2}, reply: reply{TokenIDs: []int{5, 6}}}
		e.reply.Logprobs.Chosen = []float64{-1, -2}
		if err := (&server{fake.URL, fake.Client()}).repeatAlone(t.Context(), e); c.want == "" {
			assert.NoError(t, err)
		} else {
			assert.EqualError(t, err, c.want)
		}
		fake.Close()
	}
}

// The columns are those that ncu 2026.1 prints; the values are made up.
func TestAProfileIsCutIntoSteps(t *testing.T) {
	assert.Equal(t, [][]launch{
		{{"find_angles", "(9, 1, 1)", "(64, 1, 1)", 2000}, {"embed", "(9, 1, 1)", "(512, 1, 1)", 1234567}},
		{{"find_angles", "(1, 1, 1)", "(64, 1, 1)", 900}},
	}, readSteps(`==PROF== Connected to process 7 (/kit/stoic)
"ID","Process ID","Process Name","Host Name","Kernel Name","Context","Stream","Block Size","Grid Size","Device","CC","gpu__time_duration.sum"
"","","","","","","","","","","","ns"
"0","7","stoic","127.0.0.1","find_angles","1","7","(64, 1, 1)","(9, 1, 1)","0","9.0","2000"
"1","7","stoic","127.0.0.1","embed","1","7","(512, 1, 1)","(9, 1, 1)","0","9.0","1,234,567"
==WARNING== "something"
"2","7","stoic","127.0.0.1","find_angles","1","7","(64, 1, 1)","(1, 1, 1)","0","9.0","900"
`))
}
