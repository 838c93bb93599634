package e2e

import (
	"context"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels/cuda/kit/process"
)

// service is a server in a process of its own, on loopback.
type service struct {
	*process.Process
	url string
}

// launch starts a program that is killed, if it still runs, when the test ends.
// A test that fails shows the program's output.
func launch(t *testing.T, command string, args ...string) *process.Process {
	cmd := outside(t, command, args...)
	p, err := process.Start(cmd, filepath.Join(cmd.Dir, "log"))
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = p.Kill()
		_ = p.Wait(context.Background())
		if t.Failed() {
			t.Logf("%s\n%s", cmd, p.Output())
		}
	})
	return p
}

// serve returns the URL of a server that lasts as long as the test, and must then
// shut down cleanly.
func serve(t *testing.T, stoic string, flags ...string) string {
	p := launch(t, stoic, append([]string{"serve", modelID, "--port", "0", "--api-key", apiKey}, flags...)...)
	t.Cleanup(func() {
		if err := p.Stop(); runtime.GOOS != "windows" {
			assert.NoError(t, err, "the server did not shut down cleanly")
		}
	})
	url, err := p.AwaitURL(t.Context())
	require.NoError(t, err)
	return url
}

func freePort(t *testing.T) string {
	port, err := process.FreePort()
	require.NoError(t, err)
	return port
}

// startService runs a command that takes --host and --port, until its /health is 200.
// Unlike serve, it lets the test end the process.
func startService(t *testing.T, command string, args ...string) service {
	port := freePort(t)
	s := service{launch(t, command, append(args, "--host", "127.0.0.1", "--port", port)...), "http://127.0.0.1:" + port}
	s.awaitStatus(t, "/health", http.StatusOK)
	return s
}

// get returns status 0 if there is no whole reply.
func (s service) get(path string) (status int, body string) {
	response, err := (&http.Client{Timeout: patience}).Get(s.url + path)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, ""
	}
	return response.StatusCode, string(text)
}

func (s service) awaitStatus(t *testing.T, path string, want int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	require.NoError(t, s.AwaitStatus(ctx, s.url+path, want))
}

// begun counts the choices that a replica has given a first token.
func (s service) begun(t *testing.T) int { return s.metric(t, "time_to_first_token_seconds_count") }

func (s service) metric(t *testing.T, name string) int {
	_, metrics := s.get("/metrics")
	match := regexp.MustCompile(`(?m)^vllm:` + name + `\{.*\} (\d+)$`).FindStringSubmatch(metrics)
	require.NotNil(t, match)
	count, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	return count
}
