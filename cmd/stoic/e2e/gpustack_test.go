package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models/modeltest"
)

func TestTheCommandThatGPUStackBuildsStartsStoic(t *testing.T) {
	venv := os.Getenv("STOIC_TEST_GPUSTACK")
	if venv == "" {
		t.Skip("needs GPUStack; run make test-gpustack")
	}
	stoic, folder := install(t, checkout, "./cmd/stoic"), filepath.Join(t.TempDir(), "a model")
	require.NoError(t, os.CopyFS(folder, os.DirFS(modeltest.Folder(t, "qwen3"))))
	image, err := os.ReadFile(filepath.Join(checkout, "docs", "deploy", "Containerfile"))
	require.NoError(t, err)

	var answers []reply
	for _, c := range []struct {
		version string
		cards   int
	}{{"cpu-custom", 0}, {"cuda-custom", 1}, {"cuda-custom", 2}} {
		port := freePort(t)
		deployment, err := json.Marshal(map[string]any{
			"file": filepath.Join(checkout, "docs", "deploy", "gpustack.yaml"), "version": c.version, "cards": c.cards,
			"name": modelID, "folder": folder, "port": port,
			// A deployment's own parameters come last, so the cards' shards run on the CPU here.
			"parameters": []string{"--max-model-len 256", "--device=cpu"},
		})
		require.NoError(t, err)
		ask := func(action string) string {
			return output(t, exec.CommandContext(t.Context(), filepath.Join(venv, "bin", "python"), "gpustack_driver.py", action, string(deployment)))
		}
		var command []string
		require.NoError(t, json.Unmarshal([]byte(ask("command")), &command))
		t.Log(command)
		assert.Contains(t, string(image), `ENTRYPOINT ["`+command[0]+`"`)
		if c.cards > 0 {
			assert.Contains(t, strings.Join(command, " "), fmt.Sprint("--device cuda --tensor-parallel-size ", c.cards))
		} else {
			assert.Equal(t, "false\n", ask("ready"))
		}

		s := service{launch(t, stoic, command[1:]...), "http://127.0.0.1:" + port}
		s.awaitStatus(t, "/health", http.StatusOK)
		assert.Equal(t, "true\n", ask("ready"))
		answer, _ := askGo(t, s.url, []message{{"user", "Hello"}})
		answers = append(answers, answer)
		assert.Equal(t, answers[0], answer)
		require.NoError(t, s.Stop())
	}
}
