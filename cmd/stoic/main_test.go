package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models/hub/hubtest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

// patience bounds every wait, so that a fault fails a test and does not hang it.
const patience = 30 * time.Second

// TestMain lets the test binary stand in for stoic, where a test needs a process.
func TestMain(m *testing.M) {
	if os.Getenv("STOIC_TEST_RUN_MAIN") != "" {
		main()
	}
	os.Setenv("HF_HUB_OFFLINE", "1") // until a test starts its own hub
	os.Unsetenv("STOIC_API_KEY")
	os.Unsetenv("VLLM_API_KEY")
	os.Exit(m.Run())
}

// transcript is a stream that a test reads while a command writes to it.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// await returns the last group of the pattern's first match, once there is one.
func (s *transcript) await(t *testing.T, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	require.Eventually(t, func() bool { return re.MatchString(s.String()) }, patience, time.Millisecond, "no %q in: %s", pattern, s)
	match := re.FindStringSubmatch(s.String())
	return match[len(match)-1]
}

// command is a command line that runs in this process.
type command struct {
	out, err transcript
	signals  chan os.Signal
	done     chan struct{}
	status   int
}

func start(t *testing.T, in io.Reader, args ...string) *command {
	c := &command{signals: make(chan os.Signal, 1), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.status = run(args, in, &c.out, &c.err, c.signals)
	}()
	t.Cleanup(func() {
		select {
		case <-c.done:
		case c.signals <- os.Interrupt:
			c.wait(t)
		}
	})
	return c
}

func (c *command) wait(t *testing.T) *command {
	t.Helper()
	select {
	case <-c.done:
	case <-time.After(patience):
		require.FailNow(t, "the command did not end", c.err.String())
	}
	return c
}

func succeed(t *testing.T, input string, args ...string) *command {
	t.Helper()
	c := start(t, strings.NewReader(input), args...).wait(t)
	require.Zero(t, c.status, c.err.String())
	return c
}

// requireFailure runs a command that must fail with one line, and print nothing else.
func requireFailure(t *testing.T, want string, args ...string) {
	t.Helper()
	c := start(t, strings.NewReader("hello\n"), args...).wait(t)
	assert.Equal(t, 1, c.status, args)
	assert.Empty(t, c.out.String())
	assert.Regexp(t, `^stoic: [^\n\x1b]+\n$`, c.err.String())
	assert.Contains(t, c.err.String(), want)
}

// publish puts a tiny model on a hub of the test's own.
func publish(t *testing.T, name string) (*hubtest.Hub, hubtest.Files) {
	files := hubtest.FilesOf(t, modeltest.Folder(t, name))
	return hubtest.New(t, files), files
}

func TestVersionAndHelpGoToStandardOutput(t *testing.T) {
	assert.Regexp(t, `^stoic \S+\n$`, succeed(t, "", "--version").out.String())
	assert.Regexp(t, `(?s)chat.*pull.*serve`, succeed(t, "").out.String())

	help := succeed(t, "", "serve", "--help").out.String()
	assert.Contains(t, help, "--max-model-len")
	assert.NotRegexp(t, `swap-space|data-parallel-size|enforce-eager`, help)
}

func TestMistakesGetOneLine(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	require.NoError(t, os.WriteFile("tiny.gguf", nil, 0o666))
	for line, want := range map[string]string{
		"serv":                                     "Did you mean this? serve",
		"--bogus":                                  "unknown flag: --bogus; see stoic --help",
		"pull":                                     "pull takes one MODEL",
		"chat":                                     "chat takes one MODEL",
		"chat m --temperature -1":                  "--temperature",
		"chat m --top-p NaN":                       "from 0 to 1",
		"chat m --seed x":                          "--seed",
		"pull acme/absent":                         "unset HF_HUB_OFFLINE",
		"pull acme/tiny --revision ../x":           "not the name of a branch",
		"chat ./mistyped":                          "./mistyped: no such folder",
		"chat ./\x1b[2J":                           "no such folder",
		"serve tiny.gguf --port 0":                 "tiny.gguf: is empty",
		"serve name= --port 0":                     "name is empty",
		"serve":                                    "serve needs a MODEL",
		"serve m --bogus 1":                        "unknown flag: --bogus",
		"serve m --port":                           "--port needs a value",
		"serve m --api-key --port 1":               "--api-key needs a value",
		"serve m --api-key=":                       "--api-key is empty",
		"serve --api-key k1 k2":                    "put MODEL before it",
		"serve --api-key k1 k2 a/m":                "put MODEL before it",
		"serve m --port 65536":                     "from 0 to 65535",
		"serve m --dtype int8":                     "want one of auto, bfloat16",
		"serve m --load-format pt":                 "want one of auto, dummy",
		"serve m --device tpu":                     "want one of auto, cpu, cuda",
		"serve m --threads -1":                     "--threads",
		"serve m --max-model-len 0":                "--max-model-len",
		"serve m --max-model-len 1.5":              "--max-model-len",
		"serve m --kv-cache-tokens 9999M":          "--kv-cache-tokens",
		"serve m --max-num-seqs 0":                 "--max-num-seqs",
		"serve m --gpu-memory-utilization 90":      "at most 1",
		"serve m --sse-keepalive -1":               "0 for off",
		"serve m --chat-template chatml":           "Jinja source or a file",
		"serve m --max-pixels 0":                   "--max-pixels",
		"serve m --mm-processor-kwargs 1":          "want JSON",
		"serve m --rate-limit 10":                  "such as 10/s",
		"serve m --rate-limit 0/s":                 "such as 10/s",
		"serve m --max-connections 0":              "--max-connections",
		"serve m --shutdown-timeout -1":            "want seconds",
		"serve m --allowed-origins a.test":         "is not an origin",
		"serve m --allowed-origins [*]":            "want a JSON list",
		"serve m -tp 0":                            "from 1 to 64",
		"serve m --pipeline_parallel_size=9 -tp 8": "tensor-parallel-size is 72; it must be from 1 to 64",
		"serve m -q nf4 --swap-space 4":            "want one of q8_0",
		"serve m --speculative eagle":              "want one of ngram",
		"serve m --root-path http://a.test/b":      "is not a path",
		"serve m --log-level loud":                 "want one of debug, info",
		"serve m --config absent.yaml":             "--config: open absent.yaml",
		"serve m --otlp-traces-endpoint :1":        "want a URL such as",
		"serve m m":                                `"m" is given twice`,
		"serve =m":                                 "name is empty",
		"serve m n --served-model-name a":          "write each as NAME=MODEL",

		`serve m --mm-processor-kwargs {"min_pixels":4}`:  `"min_pixels" is not supported`,
		`serve m --mm-processor-kwargs {"max_pixels":-1}`: "whole number",
		"serve m --allowed-media-domains https://a.test":  "is not a host",
	} {
		t.Run(line, func(t *testing.T) { requireFailure(t, want, strings.Fields(line)...) })
	}
}

func TestADamagedModelGetsOneLineThatNamesTheFault(t *testing.T) {
	replace := func(pattern, with string) func([]byte) []byte {
		return func(data []byte) []byte { return regexp.MustCompile(pattern).ReplaceAll(data, []byte(with)) }
	}
	halve := func(data []byte) []byte { return data[:len(data)/2] }
	pointer := func([]byte) []byte {
		return []byte("version https://git-lfs.github.com/spec/v1\noid sha256:" + strings.Repeat("0", 64) + "\nsize 12345\n")
	}
	for name, test := range map[string]struct {
		file   string
		damage func([]byte) []byte // nil removes the file
		want   string
	}{
		"no config":           {"config.json", nil, "config.json"},
		"no weights":          {"model.safetensors", nil, "model.safetensors"},
		"no tokenizer":        {"tokenizer.json", nil, "tokenizer.json"},
		"truncated config":    {"config.json", halve, "config.json"},
		"truncated weights":   {"model.safetensors", halve, "model.safetensors"},
		"truncated tokenizer": {"tokenizer.json", halve, "tokenizer.json"},
		"LFS pointer":         {"model.safetensors", pointer, "LFS"},
		"missing tensor":      {"model.safetensors", replace(`model\.norm\.weight`, "model.worm.weight"), "model.norm.weight"},
		"zero in config":      {"config.json", replace(`"num_attention_heads": \d+`, `"num_attention_heads": 0`), "num_attention_heads"},
		"unknown family":      {"config.json", replace(`(?i)qwen3`, "mamba"), "mamba"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := modeltest.Folder(t, "qwen3")
			path := filepath.Join(dir, test.file)
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, os.Remove(path))
			if test.damage != nil {
				require.NoError(t, os.WriteFile(path, test.damage(data), 0o666))
			}
			requireFailure(t, test.want, "serve", dir, "--port", "0")
			requireFailure(t, test.want, "chat", dir)
		})
	}
}
