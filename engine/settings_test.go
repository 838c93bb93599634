package engine_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/models/hub/hubtest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

// Programs may compare configurations, and use them as keys.
var _ map[engine.ModelConfig]engine.Config

func loadWith(t *testing.T, model string, config engine.ModelConfig) *engine.Model {
	t.Helper()
	return enginetest.Load(t, enginetest.Options{Dir: model, Config: config})
}

// tryLoading returns what loading logs, and its error.
func tryLoading(t *testing.T, model string, config engine.ModelConfig) (string, error) {
	var log bytes.Buffer
	eng, err := engine.New(engine.Config{Device: enginetest.Device(), Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	config.KVCacheTokens = 160
	_, err = eng.Load(t.Context(), model, config)
	require.NoError(t, eng.Close())
	return log.String(), err
}

func writeFile(t *testing.T, dir, name, content string) string {
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	return dir
}

func TestDownloadDirReplacesTheCache(t *testing.T) {
	h, dir := hubtest.New(t, hubtest.FilesOf(t, modeltest.Folder(t, "qwen3"))), t.TempDir()
	loadWith(t, hubtest.ID, engine.ModelConfig{DownloadDir: dir})
	assert.FileExists(t, filepath.Join(dir, "models--acme--tiny", "refs", "main"))
	assert.NoDirExists(t, h.Cache)
}

func TestAnotherTokenizerBringsItsIDsAndItsTemplate(t *testing.T) {
	chat := engine.Request{Messages: []engine.Message{{Role: "user", Parts: []engine.Part{engine.Text("The lighthouse, 123")}}}}
	tokens := func(model *engine.Model) []int {
		ids, err := model.Tokenize(t.Context(), chat)
		require.NoError(t, err)
		return ids
	}
	qwen, llama := modeltest.Folder(t, "qwen3"), modeltest.Folder(t, "llama3")
	h := hubtest.New(t, hubtest.FilesOf(t, llama))
	own, want := loadWith(t, qwen, engine.ModelConfig{}), tokens(loadWith(t, llama, engine.ModelConfig{}))
	require.NotEqual(t, want, tokens(own))

	local, fetched := loadWith(t, qwen, engine.ModelConfig{Tokenizer: llama}), loadWith(t, qwen, engine.ModelConfig{Tokenizer: hubtest.ID})
	assert.Equal(t, want, tokens(local))
	assert.Equal(t, want, tokens(fetched))
	assert.Equal(t, want, tokens(loadWith(t, modeltest.ReadGGUF(t, "qwen3-BF16").Path, engine.ModelConfig{Tokenizer: llama})))
	assert.False(t, slices.ContainsFunc(h.Requests(), hubtest.FromStore), "the tokenizer's weights were fetched")
	assert.NotEqual(t, own.Info().Fingerprint, local.Info().Fingerprint)
	assert.Equal(t, local.Info().Fingerprint, fetched.Info().Fingerprint)

	bare := modeltest.Folder(t, "qwen3")
	require.NoError(t, os.Remove(filepath.Join(bare, "tokenizer_config.json")))
	assert.Equal(t, tokens(own), tokens(loadWith(t, qwen, engine.ModelConfig{Tokenizer: bare})), "the model keeps its template")
}

func TestAnotherTemplateChangesTheFingerprint(t *testing.T) {
	dir, seen := modeltest.Folder(t, "qwen3"), map[string]bool{}
	for _, template := range []string{"", "{{ messages[0].content }}", "{{ messages[0].content }}!"} {
		seen[loadWith(t, dir, engine.ModelConfig{ChatTemplate: template}).Info().Fingerprint] = true
	}
	assert.Len(t, seen, 3)
}

func TestTheFingerprintFollowsWhatAModelsOwnFilesSayAndNotTheirLayout(t *testing.T) {
	edited := func(file, old, with string) string {
		dir := modeltest.Folder(t, "qwen3")
		data, err := os.ReadFile(filepath.Join(dir, file))
		require.NoError(t, err)
		var compact bytes.Buffer
		require.NoError(t, json.Compact(&compact, data))
		require.Contains(t, compact.String(), old)
		writeFile(t, dir, file, "\uFEFF"+strings.Replace(compact.String(), old, with, 1)+"\r\n")
		return loadWith(t, dir, engine.ModelConfig{}).Info().Fingerprint
	}
	own := loadWith(t, modeltest.Folder(t, "qwen3"), engine.ModelConfig{}).Info().Fingerprint
	assert.Equal(t, own, edited("tokenizer.json", "", ""))
	assert.Equal(t, own, edited("tokenizer_config.json", "{", `{"note":1,`))
	assert.NotEqual(t, own, edited("tokenizer.json", `"NFC"`, `"Sequence"`))
	assert.NotEqual(t, own, edited("tokenizer.json", `"merges":[`, `"merges":[],"unused":[`))
	assert.NotEqual(t, own, edited("tokenizer_config.json", `"eos_token":"<|im_end|>"`, `"eos_token":"<|endoftext|>"`))
	assert.NotEqual(t, own, edited("tokenizer_config.json", `"chat_template":"`, `"chat_template":"Ahoy. `))
}

func TestGenerationConfigChoosesTheDefaults(t *testing.T) {
	dir := writeFile(t, modeltest.Folder(t, "qwen3"), "generation_config.json", `{"temperature": 0.5, "top_k": 7}`)
	other := writeFile(t, t.TempDir(), "generation_config.json", "\uFEFF"+`{"top_p": 0.25}`)
	plain, seen := loadWith(t, dir, engine.ModelConfig{}), map[string]bool{}
	for _, c := range []struct {
		source, override  string
		temperature, topP float64
		topK              int
	}{
		{"auto", "", 0.5, 1, 7},
		{"vllm", "", 1, 1, 0},
		{other, "", 1, 0.25, 0},
		{"", `{"temperature": 2}`, 2, 1, 7},
		{"", `{"top_k": null}`, 0.5, 1, 0},
		{"vllm", `{"do_sample": false}`, 0, 1, 0},
		{other, `{"temperature": 3}`, 3, 0.25, 0},
	} {
		model := loadWith(t, dir, engine.ModelConfig{GenerationConfig: c.source, OverrideGenerationConfig: c.override})
		request := engine.Request{Prompt: "The boat", MaxTokens: 12, IgnoreEOS: true, Seed: new(int64(5))}
		got := generate(t, model, request).ids(0)
		request.Temperature, request.TopP, request.TopK = &c.temperature, &c.topP, &c.topK
		assert.Equal(t, generate(t, plain, request).ids(0), got, "%+v", c)
		assert.False(t, seen[model.Info().Fingerprint] || seen[fmt.Sprint(got)], "%+v changed nothing", c)
		seen[model.Info().Fingerprint], seen[fmt.Sprint(got)] = true, true
	}
	assert.True(t, seen[plain.Info().Fingerprint], "auto is the default")
}

func TestBadDefaultsAndTokenizersAreRefused(t *testing.T) {
	dir := modeltest.Folder(t, "qwen3")
	for want, config := range map[string]engine.ModelConfig{
		"it must be auto, vllm, or a folder":              {GenerationConfig: "vlm"},
		"override-generation-config: is not valid JSON":   {OverrideGenerationConfig: "{temperature: 1}"},
		"override-generation-config: must hold a JSON":    {OverrideGenerationConfig: "[]"},
		"override-generation-config: top_p is 2":          {OverrideGenerationConfig: `{"top_p": 2}`},
		"there is no tokenizer.model or vocab.json":       {Tokenizer: t.TempDir(), DummyWeights: true},
		"give the folder that holds the tokenizer's file": {Tokenizer: filepath.Join(dir, "tokenizer.json")},
	} {
		_, err := tryLoading(t, dir, config)
		assert.ErrorContains(t, err, want)
	}
}

func TestWhatHasNoEffectIsLogged(t *testing.T) {
	log, err := tryLoading(t, modeltest.Folder(t, "qwen3"), engine.ModelConfig{OverrideGenerationConfig: `{"top_k": 3, "num_beams": 4}`})
	require.NoError(t, err)
	assert.Contains(t, log, `have no effect: num_beams"`)
	assert.NotContains(t, log, "adapter")

	log, err = tryLoading(t, writeFile(t, modeltest.Folder(t, "qwen3"), "adapter_config.json", `{"peft_type": "LORA"}`), engine.ModelConfig{})
	require.NoError(t, err)
	assert.Regexp(t, `adapter_config.json is not applied; to apply it, .*--lora-modules`, log)
}

type progress [][2]int64

func (p *progress) Loaded(done, total int64) { *p = append(*p, [2]int64{done, total}) }

func TestProgressRisesToTheSizeOfTheWeights(t *testing.T) {
	for _, name := range []string{"qwen3", "qwen2", "qwen3-moe", "qwen2-vl"} {
		var reports progress
		dir := modeltest.Folder(t, name)
		loadWith(t, dir, engine.ModelConfig{Progress: &reports})
		file, err := os.Stat(filepath.Join(dir, "model.safetensors"))
		require.NoError(t, err)
		require.Greater(t, len(reports), 5, name)
		total := reports[0][1]
		assert.InEpsilon(t, file.Size(), total, 0.05, "%s: all but the header and the vectors", name)
		assert.Equal(t, progress{{0, total}, {total, total}}, progress{reports[0], reports[len(reports)-1]}, name)
		assert.True(t, slices.IsSortedFunc(reports, func(a, b [2]int64) int { return int(a[0] - b[0]) }), name)
	}
}
