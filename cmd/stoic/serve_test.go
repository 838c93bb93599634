package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/kernels/cuda/kit/process"
	"github.com/stoic-llm/stoic/models/hub/hubtest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

const readyLine = `msg=ready url=(http://127\.0\.0\.1:\d+)`

var client = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

// call makes a POST request if there is a body, else a GET.
func call(t *testing.T, url, key, body string) (status int, reply string) {
	t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Authorization", "Bearer "+key)
	resp, err := client.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(data)
}

// exchange makes a POST, or a GET if there is no body, on a kept connection. It must get 200.
func exchange(url, body string) error {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, reply)
	}
	return err
}

func takePort(t *testing.T) (net.Listener, string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func TestServeAnswersForEachModelBehindItsKeys(t *testing.T) {
	serve := start(t, nil, "serve", "a="+modeltest.Folder(t, "qwen3"), "b="+modeltest.Folder(t, "llama2"),
		"--port", "0", "--api-key", "k1", "k2", "--max-model-len", "1k")
	url := serve.err.await(t, readyLine)
	for model, key := range map[string]string{"a": "k1", "b": "k2"} {
		status, reply := call(t, url+"/v1/chat/completions", key,
			`{"model":"`+model+`","messages":[{"role":"user","content":"hello"}],"ignore_eos":true,"max_tokens":3}`)
		assert.Equal(t, http.StatusOK, status)
		assert.Contains(t, reply, `"completion_tokens":3`)
	}
	_, reply := call(t, url+"/v1/models", "k1", "")
	assert.Equal(t, 2, strings.Count(reply, `"max_model_len":1000`))
	status, _ := call(t, url+"/v1/models", "k3", "")
	assert.Equal(t, http.StatusUnauthorized, status)

	serve.signals <- os.Interrupt
	assert.Zero(t, serve.wait(t).status)
	assert.Empty(t, serve.out.String())
}

func TestServeKeepsProcessorsSpareForTheNetwork(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	start(t, nil, "serve", modeltest.Folder(t, "qwen3"), "--port", "0", "--threads", "3").err.await(t, readyLine)
	assert.Equal(t, 5, runtime.GOMAXPROCS(0))
}

func TestATakenPortFailsBeforeAnyDownload(t *testing.T) {
	h, _ := publish(t, "qwen3")
	_, port := takePort(t)
	requireFailure(t, "cannot listen on 127.0.0.1:"+port, "serve", hubtest.ID, "--port", port)
	assert.Empty(t, h.Requests())
}

func TestClientsGet503UntilTheModelsAreLoaded(t *testing.T) {
	h, _ := publish(t, "qwen3")
	asked, release := holdWeights(h)
	listener, port := takePort(t)
	listener.Close()
	serve := start(t, nil, "serve", hubtest.ID, "--port", port)
	url, completion := "http://127.0.0.1:"+port, `{"model":"acme/tiny","prompt":"hello","max_tokens":1}`

	<-asked
	for path, body := range map[string]string{"/health": "", "/v1/completions": completion} {
		status, reply := call(t, url+path, "", body)
		assert.Equal(t, http.StatusServiceUnavailable, status)
		assert.JSONEq(t, `{"error": {"message": "the models are still loading; try again shortly",
			"type": "server_error", "param": null, "code": "model_loading"}}`, reply)
	}
	release()
	assert.Equal(t, url, serve.err.await(t, readyLine))
	for path, body := range map[string]string{"/health": "", "/v1/completions": completion} {
		status, reply := call(t, url+path, "", body)
		assert.Equal(t, http.StatusOK, status, reply)
	}
}

// stoicProcess is a command line for a process that lasts as long as the test.
func stoicProcess(t testing.TB, args ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), os.Args[0], args...)
	command.Env = append(os.Environ(), "STOIC_TEST_RUN_MAIN=1")
	return command
}

// serveQwen serves a tiny model as "m", in this process.
func serveQwen(t *testing.T, flags ...string) (serve *command, url string) {
	serve = start(t, nil, append([]string{"serve", "m=" + modeltest.Folder(t, "qwen3"), "--port", "0", "--threads", "1"}, flags...)...)
	return serve, serve.err.await(t, `ready.*(http://127\.0\.0\.1:\d+)`)
}

// stop ends a server, and returns its log.
func (c *command) stop(t *testing.T) string {
	c.signals <- syscall.SIGTERM
	require.Zero(t, c.wait(t).status, c.err.String())
	return c.err.String()
}

// complete returns the JSON of a completion of "hello" that has these further fields.
func complete(t *testing.T, url, fields string) string {
	t.Helper()
	status, reply := call(t, url+"/v1/completions", "", `{"prompt":"hello",`+fields+`}`)
	require.Equal(t, http.StatusOK, status, reply)
	return reply
}

// serveAsProcess starts `stoic serve` as a process that lasts as long as the test,
// and waits until it is ready.
func serveAsProcess(t testing.TB, args ...string) (server *process.Process, url string) {
	server, err := process.Start(stoicProcess(t, append([]string{"serve", "--port", "0"}, args...)...), filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Wait(t.Context()) })
	url, err = server.AwaitURL(patiently(t))
	require.NoError(t, err, server.Output())
	return server, url
}

// patiently returns a context that ends with the test, or once patience has run out.
func patiently(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// streamFromProcess starts a server as a process, and a stream from it.
func streamFromProcess(t *testing.T, options string, flags ...string) (server *process.Process, url string, events io.Reader) {
	if runtime.GOOS == "windows" {
		t.Skip("one process cannot signal another on Windows")
	}
	server, url = serveAsProcess(t, append([]string{"m=" + modeltest.Folder(t, "qwen3"), "--threads", "1"}, flags...)...)
	resp, err := client.Post(url+"/v1/completions", "application/json",
		strings.NewReader(`{"model":"m","prompt":"hello","stream":true,"ignore_eos":true,`+options+`}`))
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	require.Equal(t, http.StatusOK, resp.StatusCode)
	return server, url, resp.Body
}

func TestSIGTERMOrSIGHUPLetsAStreamFinish(t *testing.T) {
	for _, first := range []os.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		server, _, events := streamFromProcess(t, `"max_tokens":1500`)
		require.NoError(t, server.Signal(first))
		_, err := server.AwaitOutput(patiently(t), "shutting down")
		require.NoError(t, err)
		_ = server.Signal(syscall.SIGHUP) // is no second signal; fails if the server has already ended
		stream, err := io.ReadAll(events)
		require.NoError(t, err)
		assert.Contains(t, string(stream), `"finish_reason":"length"`)
		assert.True(t, strings.HasSuffix(string(stream), "data: [DONE]\n\n"))
		assert.NoError(t, server.Wait(patiently(t)))
	}
}

func TestTheStartUpLineAgreesWithTheReplies(t *testing.T) {
	serve, url := serveQwen(t, "--device", "cpu", "--max-model-len", "256", "--kv-cache-tokens", "1K", "--swap-space", "4", "-dp", "1")
	fingerprint := serve.err.await(t, `msg=loaded model=m device=cpu-\S+ threads=1 max_model_len=256 kv_cache_tokens=1024 fingerprint=(\S+)\n`)
	assert.Contains(t, complete(t, url, `"max_tokens":1`), `"system_fingerprint":"`+fingerprint+`"`)
	assert.Contains(t, serve.err.String(), `msg="these flags have no effect here" flags="--swap-space --data-parallel-size"`)

	serve, _ = serveQwen(t, "--device", "cpu", "-tp", "2", "-pp", "2")
	serve.err.await(t, `--pipeline-parallel-size multiplies --tensor-parallel-size" shards=(4)\n`)
	assert.Equal(t, fingerprint, serve.err.await(t, `msg=loaded .* threads=4 .* fingerprint=(\S+)\n`))
}

func TestSeedsFollowFromTheFlagAndTheOrderOfRequests(t *testing.T) {
	// session returns the texts of requests with these seeds, sent in turn to a new server.
	session := func(flags string, seeds ...string) (texts []string) {
		serve, url := serveQwen(t, strings.Fields(flags)...)
		defer serve.stop(t)
		for _, seed := range seeds {
			var reply struct{ Choices []struct{ Text string } }
			text := complete(t, url, `"max_tokens":24,"ignore_eos":true,"temperature":2,"top_k":0,"seed":`+seed)
			require.NoError(t, json.Unmarshal([]byte(text), &reply))
			texts = append(texts, reply.Choices[0].Text)
		}
		return texts
	}
	first, unseeded := session("--seed 42", "null", "null"), session("", "null", "7")
	assert.NotEqual(t, first[0], first[1])
	assert.NotEqual(t, first[0], unseeded[0])
	assert.NotEqual(t, unseeded[:1], session("", "null"))
	assert.NotEqual(t, first[:1], session("--seed 43", "null"))
	assert.Equal(t, []string{first[0], unseeded[1], first[1]}, session("--seed 42", "null", "7", "null"),
		"a request with its own seed keeps it, and takes no place in the order")
}

func TestTheRequestMemoryBoundsAnUnstreamedReply(t *testing.T) {
	_, url := serveQwen(t, "--request-memory", "64KiB")
	status, reply := call(t, url+"/v1/completions", "", `{"prompt":"a","n":64,"logprobs":20,"max_tokens":80,"ignore_eos":true}`)
	assert.Equal(t, http.StatusBadRequest, status)
	assert.Contains(t, reply, "stream it")
}

func TestVersionIsServedUnderTheRootPathWithoutAKey(t *testing.T) {
	_, url := serveQwen(t, "--root-path", "llm/", "--api-key", "k")
	status, reply := call(t, url+"/llm/version", "", "")
	assert.Equal(t, http.StatusOK, status)
	assert.JSONEq(t, `{"version": "`+strings.Fields(succeed(t, "", "--version").out.String())[1]+`"}`, reply)
}

func TestSIGTERMFailsHealthAndEndsWhatOutlastsTheGraceWithAnError(t *testing.T) {
	server, url, events := streamFromProcess(t, `"max_tokens":4000,"n":128`, "--shutdown-timeout", "2")
	stream := make(chan string)
	go func() {
		text, err := io.ReadAll(events)
		assert.NoError(t, err)
		stream <- string(text)
	}()
	require.NoError(t, server.Signal(syscall.SIGTERM))
	status, reply := http.StatusOK, ""
	for status == http.StatusOK {
		status, reply = call(t, url+"/health", "", "")
	}
	assert.Equal(t, http.StatusServiceUnavailable, status, reply)

	text := strings.TrimSuffix(<-stream, "\n\n")
	assert.Regexp(t, `^data: \{"error":.*"code":"shutting_down"\}\}$`, text[strings.LastIndex(text, "\n")+1:])
	assert.NoError(t, server.Wait(patiently(t)))
	assert.Contains(t, server.Output(), "requests were cut off")
}

func TestAStuckStepDoesNotKeepTheProcessAlive(t *testing.T) {
	script, log := &enginetest.Script{}, &transcript{}
	model := enginetest.Load(t, enginetest.Options{Device: script})
	script.Hold()
	_, err := model.Generate(t.Context(), engine.Request{Prompt: "hello"})
	require.NoError(t, err)
	require.Eventually(t, func() bool { return model.Stats().Running == 1 }, patience, time.Millisecond)
	(&app{log: slog.New(slog.NewTextHandler(log, nil))}).closeWithin(time.Millisecond, model)
	assert.Contains(t, log.String(), "in the middle of a step")
}

func TestASecondSignalStopsAtOnce(t *testing.T) {
	// Nobody reads this stream, so it cannot finish.
	server, _, _ := streamFromProcess(t, `"max_tokens":4000,"n":128`)
	require.NoError(t, server.Signal(os.Interrupt))
	_, err := server.AwaitOutput(patiently(t), "shutting down")
	require.NoError(t, err)
	require.NoError(t, server.Signal(os.Interrupt))
	assert.EqualError(t, server.Wait(patiently(t)), "exit status 130")
}
