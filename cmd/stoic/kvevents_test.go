package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/go-zeromq/zmq4"
	"github.com/stretchr/testify/require"
	"github.com/tinylib/msgp/msgp"

	"github.com/stoic-llm/stoic/models/modeltest"
)

// follower rebuilds a cache from its events, as a router does.
type follower struct {
	zmq4.Socket
	next     uint64
	prefixes map[uint64]string // by hash: the salt and all the tokens up to the page's end
	removed  int
}

func (f *follower) receive(t *testing.T) {
	message, err := f.Recv()
	require.NoError(t, err)
	require.Equal(t, [][]byte{[]byte("kv@pod@m"), binary.BigEndian.AppendUint64(nil, f.next)}, message.Frames[:2])
	f.next++
	var text bytes.Buffer
	_, err = msgp.UnmarshalAsJSON(&text, message.Frames[2])
	require.NoError(t, err)
	var events []struct {
		Type   string
		Hashes []uint64   `json:"block_hashes"`
		Parent uint64     `json:"parent_block_hash"`
		Tokens []int      `json:"token_ids"`
		Keys   [][]string `json:"extra_keys"`
	}
	require.NoError(t, json.Unmarshal(text.Bytes(), &[]any{nil, &events}))
	for _, e := range events {
		if e.Type == "AllBlocksCleared" {
			f.prefixes = map[uint64]string{}
		}
		prefix := f.prefixes[e.Parent]
		for i, hash := range e.Hashes {
			if e.Type == "BlockRemoved" {
				delete(f.prefixes, hash)
				f.removed++
				continue
			}
			prefix += fmt.Sprint(e.Keys[i], e.Tokens[16*i:16*(i+1)])
			f.prefixes[hash] = prefix
		}
	}
}

// expects returns how many of a prompt's tokens lie in known pages.
func (f *follower) expects(salt string, prompt []int) (tokens int) {
	known := map[string]bool{}
	for _, prefix := range f.prefixes {
		known[prefix] = true
	}
	for prefix, keys := "", []string{salt}[:min(1, len(salt))]; tokens+16 <= len(prompt); tokens, keys = tokens+16, nil {
		if prefix += fmt.Sprint(keys, prompt[tokens:tokens+16]); !known[prefix] {
			break
		}
	}
	return tokens
}

func TestKVEventsForetellEveryRequestsCachedTokensUnderEviction(t *testing.T) {
	router := &follower{Socket: zmq4.NewSub(patiently(t))}
	defer router.Close()
	require.NoError(t, router.Listen("tcp://127.0.0.1:0"))
	require.NoError(t, router.SetOption(zmq4.OptionSubscribe, "kv@"))
	serve, url := serveQwen(t, "--max-model-len", "128", "--kv-cache-tokens", "256", "--kv-events-config.topic", "kv@pod@m", "--enable-admin-routes",
		"--kv-events-config.enable_kv_cache_events", "true", "--kv-events-config.endpoint", "tcp://"+router.Addr().String())

	router.receive(t) // that the cache is empty
	rng, hits := rand.New(rand.NewPCG(1, 2)), 0
	for i := range 80 {
		if change := map[int]string{30: "/reset_prefix_cache", 50: "/update_weights_from_disk"}[i]; change != "" {
			_, reply := call(t, url+change, "", fmt.Sprintf(`{"model_path": %q}`, modeltest.Folder(t, "qwen3")))
			require.Contains(t, reply, `"success":true`)
			for len(router.prefixes) > 0 {
				router.receive(t)
			}
		}
		var prompt []int
		for range 1 + rng.IntN(5) {
			prompt = append(prompt, slices.Repeat([]int{10 + rng.IntN(2)}, 16)...)
		}
		prompt = append(prompt, 12)
		salt := []string{"", "tenant"}[rng.IntN(2)]
		want := router.expects(salt, prompt)
		request, err := json.Marshal(map[string]any{"prompt": prompt, "cache_salt": salt, "max_tokens": 1})
		require.NoError(t, err)
		_, reply := call(t, url+"/v1/completions", "", string(request))
		require.Contains(t, reply, fmt.Sprintf(`"cached_tokens":%d}`, want))
		hits += want
		for router.expects(salt, prompt) < len(prompt)-1 {
			router.receive(t)
		}
	}
	require.Positive(t, hits)
	require.Greater(t, router.removed, 50)

	serve.stop(t)
	for len(router.prefixes) > 0 {
		router.receive(t) // until AllBlocksCleared
	}
}

func TestABadKVEventsConfigIsRefusedBeforeAnyDownload(t *testing.T) {
	for config, want := range map[string]string{
		`{"enable_kv_events": true}`:          `unknown field "enable_kv_events"; the fields are enable_kv_cache_events,`,
		`{"publisher": "kafka"}`:              "it must be zmq or null",
		`{"hwm": "many"}`:                     "hwm must be of type int",
		`{"buffer_steps": -1}`:                "must be 0 or more",
		`{"endpoint": "inproc://kv"}`:         "write tcp://*:5557",
		`{"replay_endpoint": "tcp://*:port"}`: "write tcp://*:5557",
	} {
		requireFailure(t, want, "serve", "no/model", "--port", "0", "--kv-events-config", config)
	}
	folder := modeltest.Folder(t, "qwen3")
	requireFailure(t, "serve each on its own", "serve", "a="+folder, "b="+folder, "--port", "0",
		"--kv-events-config", `{"enable_kv_cache_events": true, "endpoint": "tcp://127.0.0.1:*"}`)
}
