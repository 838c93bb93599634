package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
	"github.com/stoic-llm/stoic/engine/logqueue"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

const (
	chatPath        = "/v1/chat/completions"
	completionsPath = "/v1/completions"
	responsesPath   = "/v1/responses"
	messagesPath    = "/v1/messages"
	// patience bounds a wait for what must happen, so that a fault is no hang.
	patience = 30 * time.Second
)

// dateClock is the one goroutine that fasthttp keeps for the whole process.
var dateClock = goleak.IgnoreAnyFunction("github.com/valyala/fasthttp.updateServerDate.func1")

// patternClock times an adapter's patterns, and ends by itself a second after the last.
var patternClock = goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, dateClock, patternClock) }

// obj is a JSON object.
type obj = map[string]any

// with returns a copy of base with the fields of more.
func with(base obj, more ...obj) obj {
	merged := obj{}
	maps.Copy(merged, base)
	for _, m := range more {
		maps.Copy(merged, m)
	}
	return merged
}

func user(content any) []obj { return []obj{{"role": "user", "content": content}} }

// hello holds the smallest request to each completion route.
var hello = map[string]obj{
	chatPath:        {"messages": user("hello")},
	completionsPath: {"prompt": "hello"},
}

// helloTo also knows the routes of the other dialects.
func helloTo(path string) obj {
	switch path {
	case responsesPath:
		return obj{"input": "hello"}
	case messagesPath:
		return hello[chatPath]
	}
	return hello[path]
}

// setup says how a fixture differs from one tiny model, served as "tiny".
type setup struct {
	model  string
	format string // of tool calls
	engine engine.ModelConfig
	server Config
	names  []string
	// neighbours are more models on the same device, each served by its own name.
	neighbours []string
	tls        bool
	adjust     func(*transport.Config)
}

// fixture is a server on a loopback port, and a client for it.
type fixture struct {
	t      *testing.T
	server *Server
	// transport is what the server's transport was made with.
	transport transport.Config
	model     *engine.Model
	script    *enginetest.Script
	addr      string
	trust     *tls.Config // nil without TLS
	client    *http.Client
	log       *logBuffer
}

func start(t *testing.T, s setup) *fixture {
	t.Helper()
	f := &fixture{t: t, script: &enginetest.Script{}, log: &logBuffer{}}
	options := []enginetest.Options{{Model: s.model, Format: s.format, Config: s.engine, Threads: 1, Device: f.script}}
	for _, name := range s.neighbours {
		options = append(options, enginetest.Options{Model: name, Config: s.engine, Device: f.script})
	}
	loaded := enginetest.LoadAll(t, options...)
	f.model = loaded[0]
	if s.names == nil {
		s.names = []string{"tiny"}
	}
	s.server.Models = append([]Model{{Names: s.names, Model: f.model}}, s.server.Models...)
	for i, name := range s.neighbours {
		s.server.Models = append(s.server.Models, Model{Names: []string{name}, Model: loaded[1+i]})
	}
	s.server.Logger = cmp.Or(s.server.Logger, slog.New(slog.NewTextHandler(f.log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	var err error
	f.server, err = newServer(s.server, func(c transport.Config) *transport.Server {
		if s.adjust != nil {
			s.adjust(&c)
		}
		f.transport = c
		return transport.New(c)
	})
	require.NoError(t, err)
	f.log.queued = f.server.log
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	f.addr, ln = ln.Addr().String(), smallBuffers{ln}
	if s.tls {
		lender := httptest.NewTLSServer(nil) // only for its certificate
		lender.Close()
		ln = tls.NewListener(ln, lender.TLS)
		f.trust = lender.Client().Transport.(*http.Transport).TLSClientConfig
		f.trust.ServerName = "127.0.0.1"
	}
	f.client = &http.Client{Transport: &http.Transport{}, Timeout: patience}
	served := make(chan error, 1)
	go func() { served <- f.server.Serve(ln) }()
	t.Cleanup(func() {
		f.script.Release()
		f.client.CloseIdleConnections()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(t, f.server.Shutdown(ctx))
		require.NoError(t, <-served)
	})
	return f
}

// smallBuffers lets a slow reader hold the server back within a short test.
type smallBuffers struct{ net.Listener }

func (l smallBuffers) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err == nil {
		_ = c.(*net.TCPConn).SetWriteBuffer(128 << 10)
	}
	return c, err
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
	// queued is the logger whose waiting lines String includes.
	queued *slog.Logger
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	if b.queued != nil {
		logqueue.Flush(b.queued)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (f *fixture) await(what string, done func() bool) {
	f.t.Helper()
	require.Eventually(f.t, done, patience, time.Millisecond, what)
}

func (f *fixture) awaitLog(text string) {
	f.t.Helper()
	f.await("a log line with "+text, func() bool { return strings.Contains(f.log.String(), text) })
}

func (f *fixture) awaitIdle() {
	f.t.Helper()
	f.await("no sequence and no page is held", func() bool {
		return !slices.ContainsFunc(f.server.models.Bases(), func(m *catalog.Model) bool {
			s := m.Stats()
			return s.Running > 0 || s.Waiting > 0 || s.CacheUsage > 0
		})
	})
}

// admitted counts the API's requests in flight.
func (f *fixture) admitted() int { return f.server.transport.Stats().Admitted }

func (f *fixture) connections() int { return f.server.transport.Stats().Connections }

// emit makes the model write these pieces, and returns a request for just them.
func (f *fixture) emit(pieces ...string) obj {
	f.script.Emit(enginetest.Tokens(f.t, f.model, pieces...)...)
	return obj{"max_tokens": len(pieces)}
}

func byteTokens(text string) []string {
	pieces := make([]string, len(text))
	for i := range pieces {
		pieces[i] = text[i : i+1]
	}
	return pieces
}

// tokenPrompt returns n ids that every tiny tokenizer has.
func tokenPrompt(n, seed int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = 40 + (seed+i*i+i/7)%80
	}
	return ids
}

func marshal(t *testing.T, body any) []byte {
	switch body := body.(type) {
	case nil:
		return nil
	case string:
		return []byte(body)
	}
	data, err := json.Marshal(body)
	require.NoError(t, err)
	return data
}

type response struct {
	status int
	header http.Header
	body   string
}

func readResponse(t *testing.T, resp *http.Response) response {
	t.Helper()
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return response{resp.StatusCode, resp.Header, string(body)}
}

// do sends a request. Headers are names and values in turn.
func (f *fixture) do(method, path string, body any, headers ...string) response {
	f.t.Helper()
	req, err := http.NewRequest(method, "http://"+f.addr+path, bytes.NewReader(marshal(f.t, body)))
	require.NoError(f.t, err)
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := f.client.Do(req)
	require.NoError(f.t, err)
	return readResponse(f.t, resp)
}

func (f *fixture) get(path string) response { return f.do(http.MethodGet, path, nil) }

func (f *fixture) post(path string, body any, headers ...string) response {
	f.t.Helper()
	return f.do(http.MethodPost, path, body, headers...)
}

func unmarshal[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

// ok returns the JSON of a reply that must have succeeded.
func ok[T any](t *testing.T, r response) T {
	t.Helper()
	require.Equal(t, http.StatusOK, r.status, r.body)
	require.Equal(t, "application/json", r.header.Get("Content-Type"))
	return unmarshal[T](t, r.body)
}

type wireError struct{ Message, Type, Param, Code string }

// parseError checks OpenAI's shape: four fields, all there, each a string or null.
func parseError(t *testing.T, text string) wireError {
	t.Helper()
	fields := unmarshal[map[string]map[string]*string](t, text)["error"]
	require.Len(t, fields, 4, text)
	for _, name := range []string{"message", "type", "param", "code"} {
		require.Contains(t, fields, name)
	}
	e := unmarshal[struct{ Error wireError }](t, text).Error
	require.NotEmpty(t, e.Message)
	require.NotEmpty(t, e.Type)
	return e
}

func refused(t *testing.T, r response, status int) wireError {
	t.Helper()
	require.Equal(t, status, r.status, r.body)
	require.Equal(t, "application/json", r.header.Get("Content-Type"))
	return parseError(t, r.body)
}
