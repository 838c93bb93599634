package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels/cuda/kit/process"
)

// dynamo is Dynamo's front end, with two workers that have a Stoic each.
type dynamo struct {
	venv, model string
	front       service
	stoics      [2]service
	workers     [2]*process.Process
	workerArgs  [2][]string
}

func TestStoicUnderDynamo(t *testing.T) {
	venv := os.Getenv("STOIC_TEST_DYNAMO")
	if venv == "" {
		t.Skip("needs Dynamo and a real model; run make test-dynamo")
	}
	d := startDynamo(t, venv)
	t.Run("the router knows what each cache holds, under eviction", d.compareCaches)
	t.Run("answers equal those of Stoic alone", d.compareAnswers)
	t.Run("aiperf has no error", d.runAIPerf)
	t.Run("a client that leaves cancels its request", func(t *testing.T) {
		const tokens = 200
		before := d.total(t, "generation_tokens_total")
		require.NoError(t, openDynamoStream(t, d.front, 1, tokens).Close())
		require.Eventually(t, func() bool { return d.total(t, "num_requests_running") == 0 }, patience, 20*time.Millisecond)
		assert.Less(t, d.total(t, "generation_tokens_total")-before, tokens/2)
	})
	t.Run("killing a worker loses no request", func(t *testing.T) { d.loseOne(t, d.workers[1], 10) })

	fields := `"max_tokens": 1, "nvext": {"extra_fields": ["timing"]}, "prompt": [` + strings.Repeat("600, ", 48) + `30]`
	_, err := post(t, d.stoics[1], "completions", fields)
	require.NoError(t, err)
	d.startWorker(t, 1)
	t.Run("a new worker learns what its Stoic had cached", func(t *testing.T) {
		time.Sleep(time.Second) // as in compareCaches
		got, err := post(t, d.front, "completions", fields)
		require.NoError(t, err)
		assert.Equal(t, 48, got.Usage.Details.Cached)
		assert.InDelta(t, 3.0/4, got.Nvext.Timing.HitRate, 1e-6)
	})
	t.Run("killing its Stoic loses none either, and the worker leaves", func(t *testing.T) {
		d.loseOne(t, d.stoics[1].Process, 20)
		assert.ErrorContains(t, d.workers[1].Wait(t.Context()), "exit status 1")
	})
	for _, worker := range d.workers {
		assert.NotRegexp(t, "Failed to (find|apply|decode)|Exception ignored", worker.Output())
	}
}

func startDynamo(t *testing.T, venv string) *dynamo {
	stoic := install(t, checkout, "./cmd/stoic")
	d := &dynamo{venv: venv, model: strings.TrimSpace(output(t, outside(t, stoic, "pull", modelID)))}
	for name, value := range map[string]string{
		"DYN_DISCOVERY_BACKEND": "file", "DYN_FILE_KV": t.TempDir(), "DYN_EVENT_PLANE": "zmq", "STOIC_API_KEY": apiKey, "HF_HUB_OFFLINE": "1",
		"DYN_TCP_RPC_HOST": "127.0.0.1", "DYN_TCP_RESPONSE_STREAM_HOST": "127.0.0.1", "DYN_EVENT_PLANE_HOST": "127.0.0.1",
	} {
		t.Setenv(name, value)
	}
	port := freePort(t)
	d.front = service{launch(t, d.tool("python"), "-m", "dynamo.frontend", "--http-host", "127.0.0.1", "--http-port", port,
		"--router-mode", "kv", "--migration-limit", "3"), "http://127.0.0.1:" + port}
	d.front.awaitStatus(t, "/health", http.StatusOK)
	script, err := filepath.Abs(filepath.Join(checkout, "docs", "deploy", "dynamo_worker.py"))
	require.NoError(t, err)
	for i := range d.stoics {
		d.stoics[i] = startService(t, stoic, "serve", modelID, "--threads", "1", "--max-model-len", "256", "--kv-cache-tokens", "256",
			"--kv-events-config", `{"enable_kv_cache_events": true, "endpoint": "tcp://127.0.0.1:*"}`)
		events, err := d.stoics[i].AwaitOutput(t.Context(), ` endpoint=(\S+)`)
		require.NoError(t, err)
		d.workerArgs[i] = []string{script, "--model", d.model, "--url", d.stoics[i].url, "--kv-events-endpoint", events}
		d.startWorker(t, i)
	}
	return d
}

func (d *dynamo) tool(name string) string { return filepath.Join(d.venv, "bin", name) }

// startWorker returns once a request has reached the worker's Stoic. The request is too short to be cached.
func (d *dynamo) startWorker(t *testing.T, i int) {
	d.workers[i] = launch(t, d.tool("python"), d.workerArgs[i]...)
	before := d.stoics[i].begun(t)
	require.Eventually(t, func() bool {
		_, _ = post(t, d.front, "completions", `"prompt": "Hi", "max_tokens": 1`)
		return d.stoics[i].begun(t) > before
	}, 3*patience, 200*time.Millisecond)
}

func (d *dynamo) total(t *testing.T, name string) int {
	return d.stoics[0].metric(t, name) + d.stoics[1].metric(t, name)
}

// answer is what replies to chats and to completions have, from Stoic or from Dynamo.
type answer struct {
	Choices []struct {
		Text     string
		Message  struct{ Content string }
		Finish   string `json:"finish_reason"`
		Logprobs struct {
			Content []struct{ Logprob float32 }
		}
	}
	Usage struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Details    struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
	Nvext struct {
		Timing struct {
			HitRate float64 `json:"kv_hit_rate"` // as the router expected it
		}
	}
}

func post(t *testing.T, to service, route, fields string) (a answer, err error) {
	body := fmt.Appendf(nil, `{"model": %q, %s}`, modelID, fields)
	err = goClient(to.url).Post(t.Context(), route, nil, &a, option.WithRequestBody("application/json", body))
	return a, err
}

// compareCaches sends prompts that branch, and overflow the caches several times.
func (d *dynamo) compareCaches(t *testing.T) {
	const page, requests = 16, 60
	rng, sent := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
	var hits, evicted int
	for range requests {
		var tokens []int
		for range 2 + rng.IntN(3) {
			tokens = append(tokens, slices.Repeat([]int{500 + rng.IntN(2)}, page)...)
		}
		prompt, err := json.Marshal(append(tokens, 30))
		require.NoError(t, err)
		salt := []string{"", `, "cache_salt": "a"`, `, "cache_salt": "b"`}[rng.IntN(3)]
		fields := fmt.Sprintf(`"prompt": %s, "max_tokens": 1, "nvext": {"extra_fields": ["timing"]%s}`, prompt, salt)
		for again := range 2 {
			got, err := post(t, d.front, "completions", fields)
			require.NoError(t, err)
			cached := got.Usage.Details.Cached
			assert.Equal(t, cached, page*int(math.Round(got.Nvext.Timing.HitRate*float64(len(tokens)/page+1))), fields)
			if again == 1 {
				assert.Equal(t, len(tokens), cached, "the router should have chosen the worker that has the prompt")
			} else if cached > 0 {
				hits++
			}
			if sent[fields] && cached < len(tokens) {
				evicted++
			}
			sent[fields] = true
			time.Sleep(100 * time.Millisecond) // nothing says when the events have reached the router
		}
	}
	t.Logf("of %d prompts, %d found a prefix, and %d that had been sent before had lost pages", requests, hits, evicted)
	assert.Positive(t, hits)
	assert.Positive(t, evicted)
}

func (d *dynamo) compareAnswers(t *testing.T) {
	const chat = `"messages": [{"role": "user", "content": "What is the capital of France? 橋"}], "max_tokens": 24`
	for _, request := range []struct{ route, fields string }{
		{"chat/completions", chat + `, "temperature": 0, "logprobs": true, "top_logprobs": 2`},
		{"chat/completions", chat + `, "temperature": 0, "stop": ["is"]`},
		{"chat/completions", chat + `, "seed": 7, "temperature": 1.25, "top_p": 0.875, "top_k": 40, "min_p": 0.015625, "min_tokens": 20,
			"repetition_penalty": 1.125, "frequency_penalty": 0.5, "presence_penalty": 0.25`},
		{"chat/completions", chat + `, "seed": 7, "allowed_token_ids": [504, 7448, 2049]`},
		{"chat/completions", chat + `, "seed": 7, "response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema":
			{"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"], "additionalProperties": false}}}`},
		{"completions", `"prompt": "The boat left the", "seed": 1, "max_tokens": 12, "ignore_eos": true`},
	} {
		want, err := post(t, d.stoics[0], request.route, request.fields)
		require.NoError(t, err)
		got, err := post(t, d.front, request.route, request.fields)
		require.NoError(t, err)
		assert.Equal(t, want.Choices, got.Choices, request.fields)
		assert.Equal(t, want.Usage.Completion, got.Usage.Completion, request.fields)
	}
	for fields, want := range map[string]string{`"n": 2`: "n must be 1", `"guided_grammar": "root ::= \"a\""`: "grammar"} {
		_, err := post(t, d.front, "chat/completions", chat+", "+fields)
		var refusal *openai.Error
		require.ErrorAs(t, err, &refusal)
		assert.Equal(t, http.StatusBadRequest, refusal.StatusCode)
		assert.Contains(t, string(refusal.DumpResponse(true)), want)
	}
}

func (d *dynamo) runAIPerf(t *testing.T) {
	const requests = 16
	before := []int{d.stoics[0].begun(t), d.stoics[1].begun(t)}
	cmd := outside(t, d.tool("aiperf"), append(strings.Fields(`profile --endpoint-type chat --streaming --concurrency 4 --isl 48 --osl 16
		--extra-inputs ignore_eos:true --no-gpu-telemetry --no-server-metrics --workers-max 1 --record-processors 1 --ui none --artifact-dir .`),
		"--request-count", fmt.Sprint(requests), "--url", d.front.url, "--model", modelID, "--tokenizer", modelID)...)
	output(t, cmd)
	data, err := os.ReadFile(filepath.Join(cmd.Dir, "profile_export_aiperf.json"))
	require.NoError(t, err)
	var report struct {
		Succeeded struct{ Avg float64 } `json:"request_count"`
		Errors    []any                 `json:"error_summary"`
	}
	require.NoError(t, json.Unmarshal(data, &report))
	assert.EqualValues(t, requests, report.Succeeded.Avg)
	assert.Empty(t, report.Errors)
	for i, s := range d.stoics {
		assert.Greater(t, s.begun(t), before[i], "both workers should have served")
	}
}

func openDynamoStream(t *testing.T, to service, seed, tokens int64) routed {
	params := greedy([]message{{"user", "Tell a story."}})
	params.Temperature, params.Seed, params.MaxCompletionTokens = openai.Float(1), openai.Int(seed), openai.Int(tokens)
	// A shared prefix would draw all the streams to one worker.
	params.Messages = slices.Insert(params.Messages, 0, openai.SystemMessage(fmt.Sprintf("You are teller %d.", seed)))
	params.SetExtraFields(map[string]any{"ignore_eos": true})
	stream := goClient(to.url).Chat.Completions.NewStreaming(t.Context(), params)
	t.Cleanup(func() { stream.Close() })
	require.True(t, stream.Next(), "no first token: %v", stream.Err())
	return routed{stream, params}
}

// loseOne kills a part of the second worker while both have streams. Those, and new ones, must equal Stoic's own.
func (d *dynamo) loseOne(t *testing.T, victim *process.Process, firstSeed int64) {
	const tokens = 64
	var streams []routed
	for seed := firstSeed; seed < firstSeed+4; seed++ {
		streams = append(streams, openDynamoStream(t, d.front, seed, tokens))
	}
	for _, s := range d.stoics {
		require.Positive(t, s.metric(t, "num_requests_running"))
	}
	require.NoError(t, victim.Kill())
	for seed := firstSeed + 4; seed < firstSeed+6; seed++ {
		streams = append(streams, openDynamoStream(t, d.front, seed, 8))
	}
	for _, s := range streams {
		got := s.finish(t)
		require.NoError(t, s.Err())
		assert.Equal(t, "length", got.Finish)
		assert.Equal(t, openDynamoStream(t, d.stoics[0], s.params.Seed.Value, s.params.MaxCompletionTokens.Value).finish(t), got)
	}
}
