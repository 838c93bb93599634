package openai

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/metrics"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// What clients see of this package is tested over HTTP, in package server.

// said is a chat message, or a delta of one, as a client reads it.
type said struct {
	Content, Reasoning string
	ToolCalls          []struct {
		Index    int
		ID       string
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

// gather adds up replies or chunks: the reasoning, the content, and then each call's
// name and arguments.
func gather(t *testing.T, replies ...string) []string {
	all := []string{"", ""}
	for _, data := range replies {
		c := unmarshal[struct {
			Choices []struct{ Message, Delta said }
		}](t, data).Choices[0]
		all[0] += c.Message.Reasoning + c.Delta.Reasoning
		all[1] += c.Message.Content + c.Delta.Content
		for _, call := range c.Delta.ToolCalls {
			require.Equal(t, call.ID == "", call.Function.Name == "", "id and name come together")
			if call.ID != "" {
				all = append(all, "")
			}
			require.Len(t, all, 3+call.Index, "calls are counted from 0, and each has one id")
			all[2+call.Index] += call.Function.Name + call.Function.Arguments
		}
	}
	return all
}

func newChunker(send func([]byte)) *chunker {
	return &chunker{reply: &reply{format: chatFormat, stream: true, choices: make([]choice, 1)}, send: send}
}

func TestTextThatWasHeldBackComesInShortLines(t *testing.T) {
	long := strings.Repeat("\x01", 3*maxPieceBytes-1) + "橋 data: [DONE]"
	var lines []string
	newChunker(func(data []byte) { lines = append(lines, string(data)) }).sendEvent(engine.Event{
		Reasoning: long, Text: long, Finish: engine.FinishToolCalls, ToolCalls: []engine.ToolCallDelta{
			{Index: 0, ID: "a", Name: "f", Arguments: long}, {Index: 1, ID: "b", Name: "g", Arguments: "{}"}}})

	for i, line := range lines {
		assert.NotContains(t, line, "[DONE]")
		assert.False(t, strings.ContainsAny(line, "\r\n"))
		assert.LessOrEqual(t, len(line), 60<<10)
		assert.Equal(t, i < len(lines)-1, strings.Contains(line, `"finish_reason":null`), "only the last chunk finishes")
	}
	assert.Equal(t, []string{long, long, "f" + long, "g{}"}, gather(t, lines...))
}

func TestAPanicFailsOnlyItsOwnRequest(t *testing.T) {
	faulty := chatFormat
	faulty.wireChoice = func(r *reply, c *choice) any {
		if c.generated > 1 {
			panic("swordfish")
		}
		return chatChoice(r, c)
	}
	script := &enginetest.Script{}
	model := enginetest.Load(t, enginetest.Options{Threads: 1, Device: script})
	script.Emit(enginetest.Tokens(t, model, "a", "b", "c")...)
	registry := metrics.New(nil)
	a := api{
		models:  new(catalog.Catalog),
		service: &generation.Service{},
	}
	a.models.Add(&catalog.Model{Model: model, Names: []string{"tiny"}, Metrics: registry.AddModel("tiny", model)})
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	server := transport.New(transport.Config{
		Routes: []transport.Route{
			{Method: http.MethodPost, Path: "/faulty", Serve: a.generate(readChat, faulty)},
			{Method: http.MethodPost, Path: "/sound", Serve: a.generate(readChat, chatFormat)},
		},
		ErrorBody: func(_ string, e *transport.Error) []byte { return ErrorBody(e) }, MaxConnections: 8, MaxBodyBytes: 1 << 10, Budget: budget.New(1<<20, 0), WriteTimeout: time.Minute,
		Log: slog.New(slog.NewTextHandler(log, nil)), Count: registry.CountRequest,
	})
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(ln) }()
	defer func() { assert.NoError(t, server.Shutdown(context.Background())) }()

	// post returns the whole reply, or the data of each event.
	post := func(path, stream string, status int) []string {
		response, err := (&http.Client{Timeout: time.Minute}).Post("http://"+ln.Addr().String()+path, "",
			strings.NewReader(`{"messages":[{"role":"user","content":"hello"}],"max_tokens":3,"stream":`+stream+`}`))
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, status, response.StatusCode, string(body))
		return strings.Split(strings.TrimSpace(strings.ReplaceAll(string(body), "data: ", "")), "\n\n")
	}
	const failure = `^{"error":{"message":"[^"]+","type":"server_error","param":null,"code":"internal_error"}}$`
	assert.Regexp(t, failure, post("/faulty", "false", http.StatusInternalServerError)[0])
	events := post("/faulty", "true", http.StatusOK)
	require.Len(t, events, 2)
	assert.Regexp(t, failure, events[1])

	assert.Equal(t, []string{"", "abc"}, gather(t, post("/sound", "false", http.StatusOK)...))
	events = post("/sound", "true", http.StatusOK)
	require.Equal(t, []string{"[DONE]"}, events[3:])
	assert.Equal(t, []string{"", "abc"}, gather(t, events[:3]...))

	logged, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	assert.Contains(t, string(logged), "stream_test.go", "the stack is logged")
	assert.NotContains(t, string(logged), "swordfish")
}

func BenchmarkChunk(b *testing.B) {
	s := newChunker(func([]byte) {})
	event := engine.Event{Text: " harbour", Token: &engine.Token{ID: 300}}
	b.ReportAllocs()
	for b.Loop() {
		s.sendEvent(event)
	}
}
