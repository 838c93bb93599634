package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The metrics of each task in testdata/eval. In float32, shares must equal the
// reference's, and the others be within half a percent of it, since the cache is f16.
var evalTasks = map[string]struct{ shares, others []string }{
	"choice":     {shares: []string{"acc,none", "acc_norm,none"}},
	"generation": {shares: []string{"exact_match,trimmed"}},
	"likelihood": {shares: []string{"acc,none"}, others: []string{"perplexity,none"}},
	"rolling":    {others: []string{"bits_per_byte,none"}},
}

const evalQuestions = 40

// evaluation is what lm-evaluation-harness reports, by task.
type evaluation struct {
	scores map[string]map[string]any
	// responses holds every sample's texts, log-likelihoods and greedy flags, as
	// the harness spells them.
	responses map[string][]string
}

func TestEvaluationHarnessScoresAsItsTransformersBackEnd(t *testing.T) {
	python := os.Getenv("STOIC_TEST_EVAL")
	if python == "" {
		t.Skip("it needs torch; run make test-eval, or set STOIC_TEST_EVAL to a Python that has lm-eval")
	}
	stoic := install(t, checkout, "./cmd/stoic")
	snapshot := strings.TrimSpace(output(t, outside(t, stoic, "pull", modelID)))
	served := func(url string, clients int) evaluation {
		return runHarness(t, python, "local-completions",
			fmt.Sprintf("model=%s,tokenizer=%s,base_url=%s/v1/completions,num_concurrent=%d,max_retries=1", modelID, snapshot, url, clients))
	}
	reference := func(dtype string) evaluation {
		return runHarness(t, python, "hf", "dtype="+dtype+",pretrained="+snapshot, "--device", "cpu", "--batch_size", "8")
	}
	url := serve(t, stoic)
	usual := served(url, 32)
	assert.Equal(t, served(url, 1), usual, "every bit is the same at 1 and 32 clients")

	exact, want, rounded := served(serve(t, stoic, "--dtype", "float32"), 32), reference("float32"), reference("bfloat16")
	for task, metrics := range evalTasks {
		for _, metric := range metrics.shares {
			assert.Positive(t, want.scores[task][metric], "%s %s", task, metric)
			assert.Equal(t, want.scores[task][metric], exact.scores[task][metric], "%s %s", task, metric)
		}
		for _, metric := range metrics.others {
			assert.InEpsilon(t, want.scores[task][metric], exact.scores[task][metric], 5e-3, "%s %s", task, metric)
		}
		ours := compare(t, want, exact, task, "Stoic, float32")
		assert.Less(t, ours.worst, nearTie, task)
		assert.Zero(t, ours.unequal, task)
		// By default a processor may round a product's inputs, as transformers does in bfloat16.
		assert.LessOrEqual(t, compare(t, want, usual, task, "Stoic").worst, compare(t, want, rounded, task, "transformers, bfloat16").worst, task)
		t.Logf("transformers, float32: %v", want.scores[task])
	}
}

type differences struct {
	worst   float64 // among log-likelihoods
	unequal int     // among the other responses
}

func compare(t *testing.T, want, got evaluation, task, name string) (d differences) {
	require.Len(t, got.responses[task], len(want.responses[task]))
	for i, response := range got.responses[task] {
		if logLikelihood, err := strconv.ParseFloat(want.responses[task][i], 64); err == nil && logLikelihood < 0 {
			other, err := strconv.ParseFloat(response, 64)
			require.NoError(t, err)
			d.worst = max(d.worst, math.Abs(other-logLikelihood))
		} else if response != want.responses[task][i] {
			d.unequal++
		}
	}
	t.Logf("%s: %+v, %v", name, d, got.scores[task])
	return d
}

func runHarness(t *testing.T, python, backEnd, settings string, more ...string) evaluation {
	out := t.TempDir()
	harness := exec.CommandContext(t.Context(), python, append([]string{"-m", "lm_eval", "--model", backEnd, "--model_args", settings,
		"--include_path", ".", "--tasks", "quiz", "--log_samples", "--output_path", out}, more...)...)
	harness.Dir = filepath.Join("testdata", "eval")
	harness.Env = append(os.Environ(), "OPENAI_API_KEY="+apiKey, "HF_HUB_OFFLINE=1", "HF_DATASETS_CACHE="+t.TempDir(),
		"OMP_NUM_THREADS=1") // torch's threads spin, and crawl on a busy machine
	output(t, harness)
	read := func(prefix string) []byte {
		paths, err := filepath.Glob(filepath.Join(out, "*", prefix+"_*"))
		require.NoError(t, err)
		require.Len(t, paths, 1, prefix)
		data, err := os.ReadFile(paths[0])
		require.NoError(t, err)
		return data
	}

	var report struct{ Results map[string]map[string]any }
	require.NoError(t, json.Unmarshal(read("results"), &report))
	e := evaluation{scores: report.Results, responses: map[string][]string{}}
	for task := range evalTasks {
		samples := bytes.Split(bytes.TrimSpace(read("samples_"+task)), []byte("\n"))
		require.Len(t, samples, evalQuestions)
		for _, line := range samples {
			var sample struct{ Resps []any }
			require.NoError(t, json.Unmarshal(line, &sample))
			require.NotEmpty(t, sample.Resps)
			e.responses[task] = appendLeaves(e.responses[task], sample.Resps)
		}
	}
	return e
}

func appendLeaves(leaves []string, value any) []string {
	list, ok := value.([]any)
	if !ok {
		return append(leaves, fmt.Sprint(value))
	}
	for _, item := range list {
		leaves = appendLeaves(leaves, item)
	}
	return leaves
}
