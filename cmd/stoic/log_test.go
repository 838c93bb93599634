package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models/hub/hubtest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

func TestAServerWhoseLogIsNotReadOrIsClosedServesCountsAndStops(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("one process cannot signal another on Windows")
	}
	for name, closed := range map[string]bool{"unread": false, "closed": true} {
		t.Run(name, func(t *testing.T) {
			log, stderr, err := os.Pipe()
			require.NoError(t, err)
			defer log.Close()
			server := stoicProcess(t, "serve", modeltest.Folder(t, "qwen3"), "--port", "0", "--threads", "1")
			server.Stderr = stderr
			require.NoError(t, server.Start())
			stderr.Close()
			defer time.AfterFunc(patience, func() { _ = server.Process.Kill() }).Stop()

			var ready []string
			for lines := bufio.NewScanner(log); ready == nil; ready = regexp.MustCompile(readyLine).FindStringSubmatch(lines.Text()) {
				require.True(t, lines.Scan())
			}
			if closed {
				log.Close()
			}
			for dropped := false; !dropped; {
				for range 100 {
					require.NoError(t, exchange(ready[1]+"/v1/models", ""))
				}
				_, metrics := call(t, ready[1]+"/metrics", "", "")
				dropped = regexp.MustCompile(`(?m)^stoic:log_lines_dropped_total [1-9]`).MatchString(metrics)
			}
			assert.Contains(t, complete(t, ready[1], `"max_tokens":3,"ignore_eos":true`), `"completion_tokens":3`)
			require.NoError(t, server.Process.Signal(syscall.SIGTERM))
			assert.NoError(t, server.Wait())
		})
	}
}

// unread is a stream whose writes wait until it is closed.
type unread chan struct{}

func (u unread) Write([]byte) (int, error) {
	<-u
	return 0, io.ErrClosedPipe
}

func TestAFailureDoesNotWaitForALogThatIsNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stderr := make(unread)
		defer close(stderr)
		assert.Equal(t, 1, run([]string{"serve", "m", "-tp", "1", "--ssl-keyfile", "k"}, nil, io.Discard, stderr, nil))
	})
}

func TestTheLogLevelDecidesWhichLinesAreWritten(t *testing.T) {
	for level, want := range map[string][]string{"DEBUG": {"/health", "/v1/models"}, "info": {"/v1/models"}, "warning": nil} {
		listener, port := takePort(t)
		listener.Close()
		serve := start(t, nil, "serve", modeltest.Folder(t, "qwen3"), "--port", port, "--log-level", level)
		for _, path := range []string{"/health", "/v1/models"} {
			require.Eventually(t, func() bool { return exchange("http://127.0.0.1:"+port+path, "") == nil }, patience, time.Millisecond)
		}
		log := serve.stop(t)
		var routes []string
		for _, match := range regexp.MustCompile(`route=(\S+)`).FindAllStringSubmatch(log, -1) {
			routes = append(routes, match[1])
		}
		assert.Equal(t, want, routes, level)
		assert.Equal(t, want != nil, strings.Contains(log, "level=INFO"), level)
	}
}

// parseJSONLog returns the lines of a log by their message.
func parseJSONLog(t *testing.T, log string) map[string]map[string]any {
	lines := map[string]map[string]any{}
	for text := range strings.Lines(log) {
		var line map[string]any
		require.NoError(t, json.Unmarshal([]byte(text), &line), text)
		lines[line["msg"].(string)] = line
	}
	return lines
}

func TestEveryLineOfAJSONLogIsAnObject(t *testing.T) {
	publish(t, "qwen3")
	serve := start(t, nil, "serve", "a\"\nb="+hubtest.ID, "--port", "0", "--log-format", "json", "--enforce-eager")
	complete(t, serve.err.await(t, `"url":"(.*?)"`), `"max_tokens":2,"ignore_eos":true`)
	log := serve.stop(t)
	assert.Contains(t, log, `"msg":"downloaded model.safetensors`)
	request := parseJSONLog(t, log)["request"]
	assert.Equal(t, []any{"a\"\nb", 200.0, 2.0}, []any{request["model"], request["status"], request["completion_tokens"]})
	assert.Less(t, request["duration"], patience.Seconds())

	failed := start(t, nil, "serve", "m", "--log-format", "json", "--block-size", "2").wait(t)
	assert.Equal(t, 1, failed.status)
	assert.Equal(t, "ERROR", parseJSONLog(t, failed.err.String())["--block-size must be 16: a page of the cache holds 16 tokens"]["level"])
}

func TestALongLoadIsLoggedNowAndThenAndAQuickOneNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		c := newConsole(&out)
		for model, pause := range map[string]time.Duration{"quick": time.Millisecond, "slow": time.Second} {
			for done := range int64(22) {
				loadProgress{c, model}.Loaded(done*1e6, 21e6)
				time.Sleep(pause)
			}
		}
		assert.Equal(t, "loading slow: 1.0 MB of 21.0 MB\nloading slow: 11.0 MB of 21.0 MB\n", out.String())
	})
}
