package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models/modeltest"
)

// wideModel is tiny but for its vocabulary, which is Qwen3's.
const wideModel = `{
	"model_type": "qwen3", "torch_dtype": "bfloat16", "vocab_size": 151936, "tie_word_embeddings": true,
	"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64,
	"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64, "max_position_embeddings": 4096
}`

// costlyLoad is clients that each send, all at once, a request that is costly to prepare or
// to answer.
type costlyLoad struct {
	name, model, path string
	clients           int
	// alone is the status of one of the requests on an idle server.
	alone int
	body  func(client int) []byte
}

func costlyLoads(b *testing.B) []costlyLoad {
	type obj = map[string]any
	marshal := func(body obj) []byte {
		data, err := json.Marshal(body)
		require.NoError(b, err)
		return data
	}
	same := func(body func() obj) func(int) []byte {
		data := sync.OnceValue(func() []byte { return marshal(body()) })
		return func(int) []byte { return data() }
	}
	letters := func(n int) func(int) []byte { return same(func() obj { return obj{"prompt": strings.Repeat("a", n)} }) }
	batch := slices.Repeat([]string{"a"}, 200)
	const completions, chat = "/v1/completions", "/v1/chat/completions"
	return []costlyLoad{
		{"stop-strings", "qwen3", completions, 1, 200, same(func() obj {
			var stops []string
			for i := range 256 {
				stops = append(stops, fmt.Sprintf("%4096d", i))
			}
			return obj{"prompt": batch, "stop": stops}
		})},
		{"logit-bias", "", completions, 1, 200, same(func() obj {
			biases := obj{}
			for id := range 151936 {
				biases[strconv.Itoa(id)] = 1
			}
			return obj{"prompt": batch, "logit_bias": biases, "max_tokens": 2, "repetition_penalty": 1.1}
		})},
		{"patterns", "qwen3", completions, 40, 400, func(client int) []byte {
			return marshal(obj{"prompt": "a", "guided_json": obj{"type": "string", "pattern": fmt.Sprintf("^[ab]*a[ab]{%d}$", 24+client)}})
		}},
		{"echo", "qwen3", completions, 3, 200, same(func() obj {
			return obj{"prompt": slices.Repeat([]int{100, 200, 300}, 500), "echo": true, "logprobs": 20, "n": 120, "max_tokens": 1}
		})},
		{"prompt-logprobs", "qwen3", completions, 3, 200, same(func() obj {
			return obj{"prompt": slices.Repeat([]int{100, 200, 300}, 500), "prompt_logprobs": 20, "n": 120, "max_tokens": 1}
		})},
		{"truncated-prompt", "qwen3", completions, 1, 200, same(func() obj {
			return obj{"prompt": strings.Repeat("a", 16_000_000), "truncate_prompt_tokens": 100}
		})},
		{"long-prompts", "qwen3", completions, 200, 400, letters(500_000)},
		{"longest-prompt", "qwen3", completions, 1, 400, letters(16_000_000)},
		{"tokenize", "qwen3", "/tokenize", 1, 200, letters(16_000_000)},
		{"longest-chat", "qwen3", chat, 1, 400, same(func() obj {
			return obj{"messages": []obj{{"role": "user", "content": strings.Repeat("a", 16_000_000)}}}
		})},
		{"most-values", "qwen3", "/detokenize", 1, 200, same(func() obj { return obj{"tokens": slices.Repeat([]int{300}, 4_000_000)} })},
		{"pictures", "qwen2-vl", chat, 6, 200, same(func() obj {
			picture := image.NewNRGBA(image.Rect(0, 0, 8192, 8192))
			var file bytes.Buffer
			require.NoError(b, (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&file, picture))
			url := "data:image/png;base64," + base64.StdEncoding.EncodeToString(file.Bytes())
			return obj{"messages": []obj{{"role": "user", "content": []obj{{"type": "image_url", "image_url": url}}}}, "max_tokens": 1}
		})},
	}
}

// BenchmarkRequestMemory puts each load on a server of its own, and again with ten times the
// clients. It reports the server's peak resident memory, how the requests ended, and the longest
// that a small request took meanwhile. Clients hang up after 20 s. Run it with -benchtime 1x.
func BenchmarkRequestMemory(b *testing.B) {
	for _, load := range costlyLoads(b) {
		for _, clients := range []int{load.clients, 10 * load.clients} {
			b.Run(fmt.Sprintf("%s/clients=%d", load.name, clients), func(b *testing.B) {
				for b.Loop() {
					load.run(b, clients)
				}
			})
		}
	}
}

func (load costlyLoad) run(b *testing.B, clients int) {
	args := []string{"--device", "cpu"}
	if load.model == "" {
		args = append(args, modeltest.WriteCheckpoint(b, wideModel), "--load-format", "dummy")
	} else {
		args = append(args, modeltest.Folder(b, load.model))
	}
	server, url := serveAsProcess(b, args...)
	post := func(body []byte, timeout time.Duration) (status int) {
		response, err := (&http.Client{Timeout: timeout}).Post(url+load.path, "application/json", bytes.NewReader(body))
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			return 0
		}
		return response.StatusCode
	}

	load.body(0) // made before any clock starts
	statuses := make(chan int, clients)
	for client := range clients {
		go func() { statuses <- post(load.body(client), 20*time.Second) }()
	}
	var slowest time.Duration
	for ; len(statuses) < clients; time.Sleep(50 * time.Millisecond) {
		began := time.Now()
		require.NoError(b, exchange(url+"/v1/completions", `{"prompt": "a", "max_tokens": 1}`))
		slowest = max(slowest, time.Since(began))
	}
	ended := map[int]float64{}
	for range clients {
		ended[<-statuses]++
	}
	assert.Equal(b, load.alone, post(load.body(0), 5*time.Minute), "sent alone")

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(peakMemory(b, server.Pid)/1e6, "peak-MB")
	b.ReportMetric(ended[load.alone], "answered")
	b.ReportMetric(ended[http.StatusTooManyRequests], "busy")
	b.ReportMetric(ended[0], "hung-up")
	b.ReportMetric(slowest.Seconds()*1000, "small-request-ms")
	require.NoError(b, server.Stop())
}
