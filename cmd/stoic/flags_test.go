package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server"
)

func tryServeFlags(args ...string) (*serveFlags, error) {
	f, flags := &serveFlags{}, pflag.NewFlagSet("serve", pflag.ContinueOnError)
	f.register(flags)
	return f, f.parse(flags, args)
}

func parseServe(t *testing.T, line string, more ...string) *serveFlags {
	t.Helper()
	p, err := tryServeFlags(append(strings.Fields(line), more...)...)
	require.NoError(t, err, line)
	return p
}

func TestServeDefaultsToLoopbackAndTheEnginesOwnSettings(t *testing.T) {
	p := parseServe(t, "acme/tiny")
	assert.Equal(t, "127.0.0.1", p.host)
	assert.Equal(t, 8000, p.port)
	assert.Equal(t, loadFlags{revision: "main"}, p.loadFlags)
	assert.Equal(t, server.Config{Models: []server.Model{{Names: []string{"acme/tiny"}}}}, p.server)
	assert.Empty(t, p.idle)
}

func TestEveryFlagReachesItsSettingInBothSpellings(t *testing.T) {
	const line = `--model m --revision v2 --host ::1 --port 9000 --api+key k1 k2 --served+model+name a b --dtype half
		--max+model+len 8K --max+num+seqs 7 --max+num+batched+tokens=2k --no+enable+prefix+caching --chat+template {{x}}
		--gpu+memory+utilization 0.5 --load+format dummy --device cpu --threads 3 --kv+cache+tokens 1M --max+queue 9 --sse+keepalive 20
		--allowed+media+domains a.test b.test --max+pixels 200k --max+connections 11 --rate+limit 5/s --allowed+origins *
		--shutdown+timeout 0 --ssl+certfile c --ssl+keyfile k --seed -3 --request+memory 1.5GiB --root+path /llm`
	for _, joint := range []string{"-", "_"} {
		p := parseServe(t, strings.ReplaceAll(line, "+", joint))
		assert.Equal(t, []any{[]string{"m"}, "::1", 9000, "c", "k", time.Duration(0)},
			[]any{p.sources, p.host, p.port, p.certFile, p.keyFile, p.shutdownTimeout})
		assert.Equal(t, loadFlags{
			revision: "v2",
			engine:   engine.Config{Device: "cpu", Threads: 3, GPUMemoryUtilization: 0.5},
			model: engine.ModelConfig{
				ChatTemplate: "{{x}}", DType: "float16", DummyWeights: true, MaxModelLen: 8192, MaxNumSeqs: 7,
				MaxNumBatchedTokens: 2000, KVCacheTokens: 1 << 20, DisablePrefixCaching: true, MaxQueue: 9, MaxPixels: 200000,
			},
		}, p.loadFlags)
		assert.Equal(t, server.Config{
			Models: []server.Model{{Names: []string{"a", "b"}}}, APIKeys: []string{"k1", "k2"}, SSEKeepalive: 20 * time.Second,
			AllowedMediaDomains: []string{"a.test", "b.test"}, MaxConnections: 11, RateLimit: 5, RatePeriod: time.Second,
			AllowedOrigins: []string{"*"}, Seed: new(int64(-3)), RequestMemory: 3 << 29, RootPath: "/llm",
		}, p.server)
	}
}

func TestValuesAreReadAsVLLMReadsThem(t *testing.T) {
	for flags, want := range map[string]engine.ModelConfig{
		"--max-model-len 8k":            {MaxModelLen: 8000},
		"--max-model-len 32.3k":         {MaxModelLen: 32300},
		"--max-model-len 0100":          {MaxModelLen: 100},
		"--max-model-len -1":            {},
		"--max-model-len auto":          {},
		"--dtype float":                 {DType: "float32"},
		"--load-format safetensors":     {},
		"--enable-prefix-caching=false": {DisablePrefixCaching: true},

		`--mm-processor-kwargs {"max_pixels":3136}`: {MaxPixels: 3136},

		"--no-enable-prefix-caching --enable-prefix-caching": {},
		"--enable-prefix-caching --no-enable-prefix-caching": {DisablePrefixCaching: true},
	} {
		assert.Equal(t, want, parseServe(t, flags+" m").model, flags)
	}
}

func TestASizeTakesTheUsualUnits(t *testing.T) {
	for text, want := range map[string]int64{"2097152": 2 << 20, "2M": 2 << 20, "2Mi": 2 << 20, "2 MiB": 2 << 20, "2MB": 2e6, "0.5g": 5e8} {
		assert.Equal(t, want, parseServe(t, "m --request-memory", text).server.RequestMemory, text)
	}
	for _, text := range []string{"512", "2 bananas", "-1G", "99999999999999999999G"} {
		_, err := tryServeFlags("m", "--request-memory", text)
		assert.ErrorContains(t, err, "such as 512MiB")
	}
}

func TestKeepaliveTakesSecondsOrADurationAndZeroIsOff(t *testing.T) {
	for text, want := range map[string]time.Duration{"45": 45 * time.Second, "45s": 45 * time.Second, "0.5": time.Second / 2, "2m": 2 * time.Minute} {
		assert.Equal(t, want, parseServe(t, "m --sse-keepalive", text).server.SSEKeepalive)
	}
	assert.Negative(t, parseServe(t, "m --sse-keepalive 0").server.SSEKeepalive)
	assert.Negative(t, parseServe(t, "m --sse-keepalive 0s").server.SSEKeepalive)
}

func TestOriginsAreAJSONListOrPlain(t *testing.T) {
	for _, values := range [][]string{
		{`["https://a.test", "http://b.test:3000"]`}, {"https://a.test, http://b.test:3000"}, {"https://a.test", "http://b.test:3000"},
	} {
		assert.Equal(t, []string{"https://a.test", "http://b.test:3000"}, parseServe(t, "m --allowed-origins", values...).server.AllowedOrigins)
	}
	assert.Empty(t, parseServe(t, "m --allowed-origins []").server.AllowedOrigins)
}

func TestATemplateIsAFileOrSource(t *testing.T) {
	t.Chdir(t.TempDir())
	source := "{% set x = 1 %}\n" + strings.Repeat("a/b ", 2000)
	require.NoError(t, os.WriteFile("own.jinja", []byte(source), 0o666))
	assert.Equal(t, source, parseServe(t, "m --chat-template own.jinja").model.ChatTemplate)
	assert.Equal(t, source, parseServe(t, "m --chat-template", source).model.ChatTemplate)

	require.NoError(t, os.WriteFile("own.jinja", nil, 0o666))
	_, err := tryServeFlags("m", "--chat-template", "own.jinja")
	assert.ErrorContains(t, err, "the file is empty")
}

func TestKeysAndModelsAreToldApart(t *testing.T) {
	for line, want := range map[string][2]string{
		"m --api-key k1 k2":                   {"m", "k1 k2"},
		"--api-key k a/m":                     {"a/m", "k"},
		"--api-key k== . --port 1":            {".", "k=="},
		"--api-key k name=.":                  {".", "k"},
		"--api-key=k m n":                     {"m n", "k"},
		"--api-key k1 k2 --port 1 m":          {"m", "k1 k2"},
		"--api-key k1 k2 --model=m":           {"m", "k1 k2"},
		"--api-key k1 k2 -- m":                {"m", "k1 k2"},
		"m --api-key k1 --api-key a,b":        {"m", "k1 a,b"},
		"m --api-key k --trust-remote-code n": {"m n", "k"},
	} {
		p := parseServe(t, line)
		assert.Equal(t, want, [2]string{strings.Join(p.sources, " "), strings.Join(p.server.APIKeys, " ")}, line)
	}
}

func TestTheFlagOutranksTheEnvironmentsKeys(t *testing.T) {
	t.Setenv("VLLM_API_KEY", "theirs")
	assert.Equal(t, []string{"theirs"}, parseServe(t, "m").server.APIKeys)
	t.Setenv("STOIC_API_KEY", "ours")
	assert.Equal(t, []string{"ours"}, parseServe(t, "m").server.APIKeys)
	assert.Equal(t, []string{"flag"}, parseServe(t, "m --api-key flag").server.APIKeys)
}

func TestAnEqualsSignNamesAModelUnlessItIsInAPath(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("step=1", 0o777))
	p := parseServe(t, "org/a=acme/tiny step=1 b=step=1 ./step=2")
	assert.Equal(t, []string{"acme/tiny", "step=1", "step=1", "./step=2"}, p.sources)
	assert.Equal(t, []server.Model{
		{Names: []string{"org/a"}}, {Names: []string{"step=1"}}, {Names: []string{"b"}}, {Names: []string{"./step=2"}},
	}, p.server.Models)
}

func TestAnEqualsSignInAURLsQueryNamesNothing(t *testing.T) {
	const file, page = "https://huggingface.co/acme/tiny/resolve/main/tiny.gguf?download=true", "hf.co/acme/tiny?show_file_info=tiny.gguf"
	p := parseServe(t, "", file, page, "small="+file, "hf.co/acme/other=./other")
	assert.Equal(t, []string{file, page, file, "./other"}, p.sources)
	assert.Equal(t, []server.Model{
		{Names: []string{file}}, {Names: []string{page}}, {Names: []string{"small"}}, {Names: []string{"hf.co/acme/other"}},
	}, p.server.Models)
}

func TestIdleFlagsAreAccepted(t *testing.T) {
	p := parseServe(t, `--swap-space 4 --disable-log-stats --disable_log_requests --enable-auto-tool-choice
		--tool-call-parser hermes -tp 1 -pp=1 --trust-remote-code --enforce-eager --enable-chunked-prefill
		--enable-log-requests --no-enable-log-requests --logprobs-mode processed_logprobs --reasoning-parser qwen3 --enable-reasoning
		--guided-decoding-backend xgrammar m`)
	assert.Equal(t, []string{"m"}, p.sources)
	assert.Len(t, p.idle, 11)
	assert.Equal(t, "qwen3", p.model.ReasoningParser)
	assert.Equal(t, "processed_logprobs", p.model.LogprobsMode)
}

func TestDefaultTemplateArgsAreAJSONObject(t *testing.T) {
	p := parseServe(t, "m --default-chat-template-kwargs", `{"enable_thinking": false}`)
	assert.Equal(t, map[string]any{"enable_thinking": json.RawMessage("false")}, p.server.TemplateArgs)
	_, err := tryServeFlags("m", "--default-chat-template-kwargs", "enable_thinking=false")
	assert.ErrorContains(t, err, "want a JSON object")
}

func TestAnEmptyHostIsRefused(t *testing.T) {
	for _, host := range []string{"", " ", "[]"} {
		_, err := tryServeFlags("m", "--host", host)
		assert.ErrorContains(t, err, "--host is empty")
	}
}

func TestATruthValueAfterASwitchIsNotAModel(t *testing.T) {
	for line, want := range map[string]string{
		"m --enable-prefix-caching false": "--no-enable-prefix-caching for off",
		"--enable_prefix_caching False m": "--no-enable-prefix-caching for off",
		"m --trust-remote-code true":      "leave true out",
		"m --enforce-eager 0":             "leave the flag out",
	} {
		_, err := tryServeFlags(strings.Fields(line)...)
		assert.ErrorContains(t, err, want, line)
	}
	assert.Equal(t, []string{"./false"}, parseServe(t, "--enable-prefix-caching ./false").sources)
}

func FuzzAnAcceptedCommandLineNamesEachModel(f *testing.F) {
	for _, seed := range []string{"m -tp 1", "--api-key k m", "a=b --max-model-len 8.5k -- -", "- -é --served-model-name a b", "-q",
		"m -O3 -cc.a.b=1 --no-enable-lora --tensor-par 1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(strings.ReplaceAll(line, "_", "-"), "--c") {
			t.Skip("--config and --chat-template would read whatever file they name")
		}
		if p, err := tryServeFlags(strings.Split(line, " ")...); err == nil {
			assert.NotEmpty(t, p.sources)
			assert.Len(t, p.server.Models, len(p.sources))
			assert.NotContains(t, p.server.APIKeys, "")
		}
	})
}
