package server

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

const (
	updatePath = "/update_weights_from_disk"
	loadPath   = "/v1/load_lora_adapter"
	unloadPath = "/v1/unload_lora_adapter"
	resetPath  = "/reset_prefix_cache"
)

func startWithAdmin(t *testing.T, keys ...string) *fixture {
	return start(t, setup{engine: engine.ModelConfig{MaxLoRAs: 2}, server: Config{EnableAdminRoutes: true, APIKeys: keys}})
}

// sampled returns a reply's fingerprint, and its choices with their logprobs.
func (f *fixture) sampled(model string, seed int) (fingerprint string, choices any) {
	reply := ok[obj](f.t, f.post(completionsPath, obj{"model": model, "prompt": tokenPrompt(50, 1), "seed": seed, "max_tokens": 20, "logprobs": 1}))
	return reply["system_fingerprint"].(string), reply["choices"]
}

func TestAdminRoutesNeedTheFlagAndTheKey(t *testing.T) {
	plain, keyed, open := start(t, setup{}), startWithAdmin(t, "secret"), startWithAdmin(t)
	for _, path := range []string{updatePath, loadPath, unloadPath, resetPath} {
		assert.Equal(t, http.StatusNotFound, plain.post(path, obj{}).status)
		assert.Equal(t, http.StatusUnauthorized, keyed.post(path, obj{}).status)
		assert.Equal(t, http.StatusForbidden, open.post(path, obj{}, "Origin", "https://page.example").status)
	}
	ok[obj](t, keyed.post(resetPath, nil, "Authorization", "Bearer secret"))
	open.awaitLog("the admin routes need no key")
	assert.NotContains(t, keyed.log.String(), "need no key")
}

func TestSwappingWeightsUnderSixteenClientsFailsNoRequest(t *testing.T) {
	const clients, swaps = 16, 6
	var dirs []string
	fresh := map[string][]any{} // by fingerprint, and then by seed
	for _, dir := range []string{modeltest.Retrained(t, "qwen3", modeltest.Negate(2)), modeltest.Retrained(t, "qwen3", modeltest.Negate(3)), modeltest.Folder(t, "qwen3")} {
		f := start(t, setup{server: Config{Models: []Model{{Names: []string{"fresh"}, Model: enginetest.Load(t, enginetest.Options{Dir: dir})}}}})
		for seed := range clients {
			fingerprint, choices := f.sampled("fresh", seed)
			fresh[fingerprint] = append(fresh[fingerprint], choices)
		}
		dirs = append(dirs, dir)
	}
	require.Len(t, fresh, len(dirs))

	f := startWithAdmin(t)
	var load sync.WaitGroup
	var replies atomic.Int64
	var done atomic.Bool
	defer load.Wait()
	defer done.Store(true)
	for seed := range clients {
		load.Go(func() {
			for !done.Load() {
				fingerprint, choices := f.sampled("tiny", seed)
				assert.Equal(t, fresh[fingerprint][seed], choices)
				replies.Add(1)
			}
		})
	}
	for swap := range swaps {
		before := replies.Load()
		f.await("more replies", func() bool { return replies.Load() > before+clients })
		failed := f.post(updatePath, obj{"model_path": t.TempDir()})
		assert.Equal(t, http.StatusBadRequest, failed.status)
		assert.Equal(t, false, unmarshal[obj](t, failed.body)["success"])
		assert.Contains(t, unmarshal[obj](t, failed.body)["message"], "nothing has changed")
		result := ok[obj](t, f.post(updatePath, obj{"model_path": dirs[swap%len(dirs)]}))
		fingerprint, _ := f.sampled("tiny", 0)
		assert.Equal(t, obj{"success": true, "message": "tiny has the new weights", "system_fingerprint": fingerprint, "num_paused_requests": 0.0}, result)
	}
}

func TestARequestForAnAdapterThatIsUnloadedFinishesOrFindsNoModel(t *testing.T) {
	f, dir := startWithAdmin(t), modeltest.ReadAdapter(t, "qwen3-qv").Dir
	var load sync.WaitGroup
	var done atomic.Bool
	defer load.Wait()
	defer done.Store(true)
	for range 8 {
		load.Go(func() {
			for !done.Load() {
				reply := f.post(chatPath, with(hello[chatPath], obj{"model": "a", "max_tokens": 1}))
				assert.Contains(t, []int{http.StatusOK, http.StatusNotFound}, reply.status, reply.body)
			}
		})
	}
	for range 40 {
		ok[obj](t, f.post(loadPath, obj{"lora_name": "a", "lora_path": dir}))
		ok[obj](t, f.post(unloadPath, obj{"lora_name": "a"}))
	}
}

func TestAdaptersComeAndGoAsModels(t *testing.T) {
	f := startWithAdmin(t)
	all, qv := modeltest.ReadAdapter(t, "qwen3-all").Dir, modeltest.ReadAdapter(t, "qwen3-qv").Dir
	listed := func() (ids []string) {
		for _, card := range ok[struct{ Data []obj }](t, f.get("/v1/models")).Data {
			ids = append(ids, fmt.Sprint(card["id"], " ", card["parent"]))
		}
		return ids
	}
	base, _ := f.sampled("", 0)
	loaded := ok[obj](t, f.post(loadPath, obj{"lora_name": "a", "lora_path": all}))
	ok[obj](t, f.post(loadPath, obj{"lora_name": "b", "lora_path": qv}))
	assert.Equal(t, []string{"tiny <nil>", "a tiny", "b tiny"}, listed())
	a, _ := f.sampled("a", 0)
	assert.Equal(t, loaded["system_fingerprint"], a)
	assert.NotEqual(t, base, a)
	for _, path := range []string{chatPath, responsesPath, messagesPath} {
		assert.Equal(t, a, ok[obj](t, f.post(path, with(helloTo(path), obj{"model": "a", "max_tokens": 2, "max_output_tokens": 2})))["system_fingerprint"], path)
	}

	for message, body := range map[string]obj{
		"lora_name is required": {"lora_path": all},
		"lora_path is required": {"lora_name": "c"},
		"load_inplace":          {"lora_name": "a", "lora_path": qv},
		"another model's":       {"lora_name": "tiny", "lora_path": qv, "load_inplace": true},
		"adapter_config.json":   {"lora_name": "a", "lora_path": t.TempDir(), "load_inplace": true},
	} {
		assert.Contains(t, refused(t, f.post(loadPath, body), http.StatusBadRequest).Message, message)
	}
	ok[obj](t, f.post(loadPath, obj{"lora_name": "a", "lora_path": qv, "load_inplace": true}))
	a, replaced := f.sampled("a", 0)
	b, want := f.sampled("b", 0)
	assert.Equal(t, []any{b, want}, []any{a, replaced})

	refused(t, f.post(unloadPath, obj{"lora_name": "tiny"}), http.StatusBadRequest)
	ok[obj](t, f.post(unloadPath, obj{"lora_name": "a"}))
	refused(t, f.post(unloadPath, obj{"lora_name": "a"}), http.StatusNotFound)
	refused(t, f.post(completionsPath, obj{"model": "a", "prompt": "hello"}), http.StatusNotFound)
	assert.Equal(t, []string{"tiny <nil>", "b tiny"}, listed())
}
