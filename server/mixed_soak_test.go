package server

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

const (
	mixedClients = 200
	mixedRounds  = 5
	// A step fails once in so many requests, and takes all its sequences with it.
	requestsPerFault = 400
)

// mixedErrands returns requests of each kind that the server takes, for a vision
// model served as "tiny", and for "mixtral" and "qwen3".
func mixedErrands(t *testing.T) (errands []*errand) {
	for i := range 41 {
		streamed := obj{"stream": i%3 > 0}
		text := obj{"model": []string{"mixtral", "qwen3"}[i%2]}
		question := obj{"messages": user(strings.Repeat("Is the tide in? ", 1+i%5))}
		picture := obj{"model": "tiny", "messages": user([]any{imagePart(dataURL(speckles(t, 56+i%3*28, 56, i))), "What is this?"})}
		prompts := obj{"prompt": [][]int{tokenPrompt(20, i), tokenPrompt(45, i)}, "n": 2 + i%3, "stream": false}
		errands = append(errands,
			newErrand(t, completionsPath, i, 4, 8+i, streamed, text, randomPrompt(10+3*i, i%7)),
			newErrand(t, completionsPath, i, 4, 30, streamed, text, randomPrompt(30, i), obj{"stop": []string{"e", "t"}}),
			newErrand(t, completionsPath, i, 1, 2, streamed, text, randomPrompt(40, i), obj{"echo": true, "logprobs": 3}),
			newErrand(t, completionsPath, i, 4, 8, text, prompts),
			newErrand(t, chatPath, i, 4, 20, streamed, text, question, obj{"temperature": 0, "frequency_penalty": 0.5}),
			newErrand(t, chatPath, i, 0, 24, streamed, text, question, jsonSchema(whyBuy)),
			newErrand(t, chatPath, i, 4, 12, streamed, picture),
		)
	}
	return errands
}

// hangUp sends a request, and leaves after so many bytes of its reply.
func hangUp(addr string, e *errand, after int) error {
	c, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(crowdPatience))
	if _, err = fmt.Fprintf(c, "POST %s HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", e.path, len(e.body), e.body); err == nil {
		_, err = io.CopyN(io.Discard, c, int64(after))
	}
	return err
}

// persist sends a request until it gets the reply that came alone, and counts the
// failed steps that it met. A stream that meets one must be right up to its error.
func (c crowd) persist(e *errand, id string) (faults int64, err error) {
	for ; faults < 20; faults++ {
		got, err := c.send(e, id)
		if err == nil && got == e.alone {
			return faults, nil
		}
		sent, failure, _ := strings.Cut(got, `{"error":`)
		if !strings.Contains(failure, `"code":"device_failed"`) || strings.Contains(failure, "[DONE]") || !strings.HasPrefix(e.alone, sent) {
			return faults, cmp.Or(err, fmt.Errorf("the reply is %.2000q; alone it was %.2000q", got, e.alone))
		}
	}
	return faults, fmt.Errorf("it failed %d times in a row", faults)
}

func TestSoakOfMixedRequestsWithFailedStepsChangesNoAnswer(t *testing.T) {
	needLoad(t)
	requests, err := strconv.Atoi(cmp.Or(os.Getenv("STOIC_TEST_SOAK"), "2500"))
	require.NoError(t, err)
	s := setup{
		model: "qwen2-vl", neighbours: []string{"mixtral", "qwen3"},
		engine: engine.ModelConfig{DisablePrefixCaching: true}, server: Config{SSEKeepalive: -1},
		adjust: func(c *transport.Config) { c.Log = slog.New(slog.DiscardHandler) },
	}
	errands, quiet := mixedErrands(t), start(t, s).crowd()
	for _, e := range errands {
		e.alone, err = quiet.send(e, "alone")
		require.NoError(t, err)
	}
	quiet.client.CloseIdleConnections()

	s.engine = engine.ModelConfig{KVCacheTokens: 384, MaxNumSeqs: 32, Speculative: "ngram"}
	f := start(t, s)
	pool, goroutines := f.crowd(), goleak.IgnoreCurrent()
	var left, failed atomic.Int64
	var heap []int64
	for round := range mixedRounds {
		f.together(mixedClients, requests/mixedRounds, func(i int) error {
			random := rand.New(rand.NewPCG(uint64(round), uint64(i)))
			e := errands[random.IntN(len(errands))]
			if i%requestsPerFault == requestsPerFault-1 {
				f.script.FailAfter(random.IntN(3))
			}
			if random.IntN(8) == 0 {
				left.Add(1)
				return hangUp(f.addr, e, 100*random.IntN(3))
			}
			faults, err := pool.persist(e, fmt.Sprint("r", i))
			failed.Add(faults)
			return err
		})
		f.await("every connection is closed", func() bool {
			pool.client.CloseIdleConnections()
			return f.connections() == 0
		})
		f.awaitIdle()
		goleak.VerifyNone(t, goroutines, dateClock)
		heap = append(heap, liveHeap()>>10)
	}

	// The first rounds fill the caches of grammars, masks and words.
	assert.Less(t, heap[mixedRounds-1]-heap[1], int64(1<<10), "KiB that the live heap grew")
	var preemptions, cached int64
	for _, m := range f.server.models.Bases() {
		preemptions, cached = preemptions+m.Stats().Preemptions, cached+m.Stats().CachedTokens
	}
	assert.Positive(t, min(left.Load(), failed.Load(), preemptions, cached))
	t.Logf("%d requests, of which %d left; %d more met a failed step; %d preemptions; %d cached tokens; live heap %v KiB",
		requests, left.Load(), failed.Load(), preemptions, cached, heap)
}
