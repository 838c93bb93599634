package models_test

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/modeltest"
	"github.com/stoic-llm/stoic/models/safetensors"
)

const smallConfig = `{"model_type": "llama", "vocab_size": 300, "hidden_size": 128,
	"intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}`

var dummyWeights = models.Options{Dummy: true}

func open(t testing.TB, dir string, opts models.Options) *models.Model {
	t.Helper()
	m, err := models.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return m
}

// requireOneLine checks that err is fit to show to a user, and has the words.
func requireOneLine(t testing.TB, err error, words ...string) {
	t.Helper()
	require.Error(t, err)
	require.False(t, strings.ContainsFunc(err.Error(), unicode.IsControl), "%q", err)
	for _, word := range words {
		require.ErrorContains(t, err, word)
	}
}

// score returns the logprob of each token after the first, on the CPU.
func score(t testing.TB, layout *kernels.Layout, forward func(kernels.Ops), tokens []int32) []float64 {
	t.Helper()
	return scoreStep(t, layout, forward, textStep(tokens))
}

func textStep(tokens []int32) kernels.Step {
	step := kernels.Step{Tokens: tokens}
	for i := range tokens {
		step.Positions = append(step.Positions, kernels.TextPosition(i))
	}
	return step
}

// scoreStep is score for a step that has its tokens, positions and any inputs.
func scoreStep(t testing.TB, layout *kernels.Layout, forward func(kernels.Ops), step kernels.Step, updates ...kernels.Update) []float64 {
	t.Helper()
	for row, next := range step.Tokens[1:] {
		step.Outputs = append(step.Outputs, kernels.Output{Row: row, Token: next, Logprobs: true})
	}
	return runStep(t, layout, forward, step, updates...)
}

// runStep runs a step's tokens as one sequence, and returns its outputs' logprobs.
func runStep(t testing.TB, layout *kernels.Layout, forward func(kernels.Ops), step kernels.Step, updates ...kernels.Update) []float64 {
	t.Helper()
	n := len(step.Tokens)
	pages := (n + kernels.PageSize - 1) / kernels.PageSize
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	defer device.Close()
	limits := kernels.Limits{Rows: n, Sequences: 1, Context: n, Pages: pages, States: 1}
	for _, u := range updates {
		limits.AdapterBytes += 2 * int64(len(u.A)+len(u.B))
	}
	runner, err := device.Load(t.Context(), layout, limits)
	require.NoError(t, err)
	defer runner.Close()

	step.Sequences = []kernels.Sequence{{Count: n, Pages: count(pages), Saves: []kernels.Save{{End: n}}}}
	if updates != nil {
		step.Sequences[0].Adapter, err = runner.AddAdapter(updates)
		require.NoError(t, err)
	}
	require.NoError(t, runner.Submit(&step, forward))
	results, err := runner.Collect()
	require.NoError(t, err)
	logprobs := make([]float64, len(results))
	for i, result := range results {
		logprobs[i] = float64(result.Logprob)
	}
	return logprobs
}

func scoreFolder(t testing.TB, dir string, opts models.Options, tokens []int32) []float64 {
	t.Helper()
	m := open(t, dir, opts)
	return score(t, &m.Layout, m.Forward, tokens)
}

func count(n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}

func largestError(t testing.TB, want, got []float64) float64 {
	t.Helper()
	return modeltest.ErrorWithin(t, 1, want, got)
}

func readMatrix(t testing.TB, w kernels.Weights) []byte {
	t.Helper()
	size := 0
	for _, part := range w.Parts {
		size += part.Rows * part.Type.Bytes(w.Inputs)
	}
	data := make([]byte, size)
	require.NoError(t, w.ReadRows(0, data))
	return data
}

func values(dtype kernels.DType, data []byte) []float32 {
	all := make([]float32, len(data)/dtype.Size())
	for i := range all {
		all[i] = dtype.Get(data, i)
	}
	return all
}

func configFolder(t testing.TB, config string) string {
	t.Helper()
	dir := t.TempDir()
	write(t, dir, "config.json", config)
	return dir
}

func write(t testing.TB, dir, name, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
}

func read(t testing.TB, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(data)
}

// patchConfig removes fields from config.json, and sets those that patch spells.
func patchConfig(t testing.TB, dir, patch string, remove ...string) {
	t.Helper()
	patchJSON(t, dir, "config.json", patch, remove...)
}

func patchJSON(t testing.TB, dir, file, patch string, remove ...string) {
	t.Helper()
	var config map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(read(t, dir, file)), &config))
	for _, name := range remove {
		delete(config, name)
	}
	require.NoError(t, json.Unmarshal([]byte("{"+patch+"}"), &config))
	data, err := json.Marshal(config)
	require.NoError(t, err)
	write(t, dir, file, string(data))
}

// patchObject is patchConfig for an object within config.json.
func patchObject(t testing.TB, dir, object, patch string, remove ...string) {
	t.Helper()
	var config map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(read(t, dir, "config.json")), &config))
	inner := configFolder(t, string(config[object]))
	patchConfig(t, inner, patch, remove...)
	patchConfig(t, dir, `"`+object+`": `+read(t, inner, "config.json"))
}

type stored struct {
	dtype string
	shape []int64
	data  []byte
}

type tensors map[string]stored

// editTensors rewrites a checkpoint as one file, which comes before any shards.
func editTensors(t testing.TB, dir string, edit func(tensors)) {
	t.Helper()
	checkpoint, err := safetensors.Open(dir)
	require.NoError(t, err)
	rewrite(t, checkpoint, dir, "model.safetensors", edit)
}

// rewrite closes a checkpoint, and writes its edited tensors to a file.
func rewrite(t testing.TB, checkpoint *safetensors.Checkpoint, dir, file string, edit func(tensors)) {
	t.Helper()
	all := tensors{}
	for name, tensor := range checkpoint.Tensors {
		data, err := io.ReadAll(tensor.Data)
		require.NoError(t, err)
		all[name] = stored{tensor.DType, tensor.Shape, data}
	}
	require.NoError(t, checkpoint.Close())
	edit(all)

	entries := map[string]any{}
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(all)) {
		s := all[name]
		entries[name] = map[string]any{"dtype": s.dtype, "shape": s.shape, "data_offsets": []int{len(data), len(data) + len(s.data)}}
		data = append(data, s.data...)
	}
	header, err := json.Marshal(entries)
	require.NoError(t, err)
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	write(t, dir, file, string(slices.Concat(length, header, data)))
}
