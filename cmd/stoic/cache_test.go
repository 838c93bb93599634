package main

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models/hub/hubtest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

func readGGUF(t *testing.T, name string) []byte {
	data, err := os.ReadFile(modeltest.ReadGGUF(t, name).Path)
	require.NoError(t, err)
	return data
}

func TestListShowsWhatPullFetchedUntilItIsRemoved(t *testing.T) {
	h, files := publish(t, "qwen3")
	size := 0
	for _, content := range files {
		size += len(content)
	}
	files["tiny-Q8_0.gguf"] = readGGUF(t, "yarn-Q8_0")
	const heading = `^NAME +REVISION +SIZE +MODIFIED +STATUS\n`
	assert.Regexp(t, heading+"$", succeed(t, "", "list").out.String())

	succeed(t, "", "pull", "https://huggingface.co/acme/tiny")
	file := strings.TrimSpace(succeed(t, "", "pull", "hf.co/acme/tiny:Q8_0").out.String())
	folder := fmt.Sprintf(`acme/tiny +main +%.1f kB +\d{4}-\d\d-\d\d +ready\n`, float64(size)/1000)
	assert.Regexp(t, "(?i)"+heading+folder+`acme/tiny:Q8_0 +main .* ready\n$`, succeed(t, "", "list").out.String())
	require.NoError(t, os.Truncate(file, 1000))
	assert.Regexp(t, `Q8_0 .* unusable\n$`, succeed(t, "", "ls").out.String())

	assert.Regexp(t, `^removed acme/tiny:Q8_0 \(main, .*\)\n$`, succeed(t, "", "rm", "hf.co/acme/tiny:Q8_0").out.String())
	assert.NoFileExists(t, file)
	assert.Regexp(t, "(?i)"+heading+folder+"$", succeed(t, "", "list").out.String())
	succeed(t, "", "rm", hubtest.ID)
	assert.NoDirExists(t, filepath.Join(h.Cache, "models--acme--tiny"))
	requireFailure(t, "has no such model", "rm", hubtest.ID)
	requireFailure(t, "rm needs a MODEL", "rm")
}

func TestAnAdapterIsPulledListedMendedAndRemoved(t *testing.T) {
	h := hubtest.New(t, hubtest.FilesOf(t, modeltest.ReadAdapter(t, "qwen3-qv").Dir))
	dir := strings.TrimSpace(succeed(t, "", "pull", hubtest.ID).out.String())
	assert.Regexp(t, `acme/tiny +main .* adapter\n$`, succeed(t, "", "list").out.String())
	requireFailure(t, "--enable-lora --lora-modules NAME=PATH", "chat", hubtest.ID)

	require.NoError(t, os.Truncate(filepath.Join(dir, "adapter_model.safetensors"), 1000))
	assert.Regexp(t, `unusable\n$`, succeed(t, "", "list").out.String())
	succeed(t, "", "pull", hubtest.ID)
	assert.Regexp(t, `adapter\n$`, succeed(t, "", "list").out.String())

	succeed(t, "", "rm", hubtest.ID)
	assert.NoDirExists(t, filepath.Join(h.Cache, "models--acme--tiny"))
}

func TestANameFromOllamasLibraryIsToldWhatWorks(t *testing.T) {
	publish(t, "qwen3")
	for _, name := range []string{"llama3.2", "smollm2:135m"} {
		requireFailure(t, "Ollama's own names do not work", "run", name)
	}
	assert.NotContains(t, start(t, nil, "ps").wait(t).err.String(), "rm", "a slip must not lead to removing a model")
}

func TestTheCommandsOfTheCacheTakeADownloadDir(t *testing.T) {
	h, _ := publish(t, "qwen3")
	dir := t.TempDir()
	assert.Contains(t, succeed(t, "", "pull", hubtest.ID, "--download-dir", dir).out.String(), dir)
	assert.NoDirExists(t, h.Cache)
	assert.Contains(t, succeed(t, "", "list", "--download-dir", dir).out.String(), hubtest.ID)
	succeed(t, "", "rm", hubtest.ID, "--download-dir", dir)
	assert.NoDirExists(t, filepath.Join(dir, "models--acme--tiny"))
}

func TestPullMendsWhatAnErrorSaysItWill(t *testing.T) {
	_, files := publish(t, "qwen3")
	files["tiny-Q8_0.gguf"] = readGGUF(t, "yarn-Q8_0")
	for _, c := range []struct{ model, file string }{
		{hubtest.ID, "model.safetensors"}, {hubtest.ID, "tokenizer.json"},
		{hubtest.ID, "config.json"}, {hubtest.ID, "tokenizer_config.json"}, {hubtest.ID + ":Q8_0", ""},
	} {
		chat := []string{"chat", c.model, "--max-tokens", "2"}
		path := filepath.Join(strings.TrimSpace(succeed(t, "", "pull", c.model).out.String()), c.file)
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.NoError(t, os.Truncate(path, info.Size()/2))
		assert.Contains(t, start(t, strings.NewReader("hello"), chat...).wait(t).err.String(), "`stoic pull MODEL` mends")
		succeed(t, "", "pull", c.model)
		succeed(t, "hello", chat...)
	}
}

// countWeights counts the bytes of weights that the hub sends.
func countWeights(h *hubtest.Hub) *atomic.Int64 {
	var sent atomic.Int64
	h.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/store/") {
			trial := httptest.NewRecorder()
			next.ServeHTTP(trial, r)
			sent.Add(int64(trial.Body.Len()))
		}
		next.ServeHTTP(w, r)
	})
	return &sent
}

func TestPullRefusesAModelBeforeItsWeights(t *testing.T) {
	_, folder := publish(t, "qwen3")
	sharded := hubtest.FilesOf(t, modeltest.Folder(t, "llama3"))
	single := hubtest.Files{"tiny.gguf": readGGUF(t, "qwen3-BF16")}
	edit := func(files hubtest.Files, name, old, with string) hubtest.Files {
		files = maps.Clone(files)
		require.True(t, bytes.Contains(files[name], []byte(old)), old)
		files[name] = bytes.Replace(files[name], []byte(old), []byte(with), 1)
		return files
	}
	untokenized := maps.Clone(folder)
	delete(untokenized, "tokenizer.json")
	for want, files := range map[string]hubtest.Files{
		`model_type is "mamba"`:         edit(folder, "config.json", `"qwen3"`, `"mamba"`),
		`"Unigram" is not supported`:    edit(folder, "tokenizer.json", `"BPE"`, `"Unigram"`),
		"with --tokenizer":              untokenized,
		"--chat-template":               edit(folder, "tokenizer_config.json", "endfor", "endif"),
		`has type "I16"`:                edit(folder, "model.safetensors", `"BF16"`, ` "I16"`),
		"is missing, though config":     edit(sharded, "config.json", `"num_hidden_layers": 2`, `"num_hidden_layers": 3`),
		"peft_type is missing":          {"adapter_config.json": []byte("{}"), "adapter_model.safetensors": folder["model.safetensors"]},
		`architecture is "mamba"`:       edit(single, "tiny.gguf", "qwen3", "mamba"),
		`tokenizer.ggml.pre is "bloom"`: edit(single, "tiny.gguf", "qwen2", "bloom"),
		"output_norm.weight is missing": edit(single, "tiny.gguf", "output_norm.weight", "output_norm.wrong_"),
	} {
		h := hubtest.New(t, files)
		sent := countWeights(h)
		pull := start(t, nil, "pull", hubtest.ID).wait(t)
		assert.Equal(t, 1, pull.status, want)
		assert.Contains(t, pull.err.String(), want)
		assert.LessOrEqual(t, sent.Load(), int64(64<<10), want)
		assert.False(t, slices.ContainsFunc(h.Requests(), hubtest.FromStore), want)
	}

	hubtest.New(t, edit(untokenized, "tokenizer_config.json", "endfor", "endif"))
	succeed(t, "", "pull", hubtest.ID, "--tokenizer", modeltest.Folder(t, "qwen3"), "--chat-template", "{{ messages[0].content }}")
}

func TestPullApprovesEveryKindOfModelFromItsHeaders(t *testing.T) {
	dirs := []string{modeltest.ReadGGUF(t, "llama3-Q4_K_M").Dir, modeltest.ReadGGUF(t, "llama3-mixed").Dir, modeltest.ReadGGUF(t, "mixtral-Q4_0").Dir}
	for _, name := range []string{"llama3", "qwen2", "qwen3-moe", "qwen2.5-vl"} {
		dirs = append(dirs, modeltest.Folder(t, name))
	}
	for i, dir := range dirs {
		h := hubtest.New(t, hubtest.FilesOf(t, dir))
		h.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if i%2 == 0 { // as some mirrors do
				r.Header.Del("Range")
			}
			next.ServeHTTP(w, r)
		})
		succeed(t, "", "pull", hubtest.ID)
		assert.Contains(t, succeed(t, "", "list").out.String(), "ready")
	}
}

func TestAQuantisedCheckpointIsJudgedFromItsConfigAndHeaders(t *testing.T) {
	for _, name := range modeltest.SchemeNames() {
		h := hubtest.New(t, hubtest.FilesOf(t, modeltest.ReadScheme(t, name).Dir))
		succeed(t, "", "pull", hubtest.ID)
		looks := slices.DeleteFunc(h.Requests(), func(r *http.Request) bool { return !strings.HasPrefix(r.URL.Path, "/store/") || hubtest.FromStore(r) })
		assert.LessOrEqual(t, len(looks), 2, name)
	}
	for want, field := range map[string]string{"quant_method": `"quant_method": "hqq"`, "tensor": `"group_size": 4096`} {
		files := hubtest.FilesOf(t, modeltest.ReadScheme(t, "gptq").Dir)
		key, _, _ := strings.Cut(field, " ")
		files["config.json"] = regexp.MustCompile(key+` ?[^,}]+`).ReplaceAll(files["config.json"], []byte(field))
		h := hubtest.New(t, files)
		pull := start(t, nil, "pull", hubtest.ID).wait(t)
		assert.Equal(t, 1, pull.status, field)
		assert.Contains(t, pull.err.String(), want)
		assert.False(t, slices.ContainsFunc(h.Requests(), hubtest.FromStore), field)
	}
}
