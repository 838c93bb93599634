package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheTrainingLoopOfTheDocsRuns(t *testing.T) {
	python := os.Getenv("STOIC_TEST_EVAL")
	if python == "" {
		t.Skip("it needs torch; run make test-training")
	}
	page, err := os.ReadFile(filepath.Join(checkout, "docs", "training.md"))
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	require.Len(t, blocks, 3)
	serveArgs, script, verifyArgs := strings.Fields(blocks[0][1])[1:], blocks[1][1], strings.Fields(blocks[2][1])[1:]

	stoic, dir := install(t, checkout, "./cmd/stoic"), t.TempDir()
	server := startService(t, stoic, serveArgs...)
	inDir := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = dir
		return cmd
	}
	fingerprints := strings.Fields(output(t, inDir(python, "-c", strings.Replace(script, "http://127.0.0.1:8000", server.url, 1))))
	require.Len(t, fingerprints, 6)
	assert.NotEqual(t, fingerprints[0], fingerprints[2])
	assert.Equal(t, fingerprints[2], fingerprints[3], "the second rollouts come from the new weights")

	t.Log(output(t, inDir(stoic, verifyArgs...)))
	otherWeights, err := inDir(stoic, strings.Fields(strings.Replace(blocks[2][1], "weights-1", "weights-2", 1))[1:]...).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(otherWeights), fingerprints[5])
}
