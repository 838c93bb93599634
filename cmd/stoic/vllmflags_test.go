package main

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFlagsThatAskForWhatStoicDoesChangeNoSetting(t *testing.T) {
	plain := parseServe(t, "m")
	for _, flags := range []string{
		"--kv-cache-dtype auto", "--block-size 16", "--data-parallel-size 1", "-dp 1", "--async-scheduling", "--no-async-scheduling",
		"--tokenizer-mode auto", "--task generate", "--runner generate", "--cpu-offload-gb 0", "--scheduling-policy fcfs",
		"--distributed-executor-backend mp", "--no-enable-sleep-mode", "--no-enforce-eager", "--enforce-eager=False", "--max-logprobs 20",
		"--uvicorn-log-level warning", "--chat-template-content-format auto", `--allowed-methods ["*"]`, "--hf-overrides {}",
		"--kv-transfer-config None", "--async-scheduling-depth 2", "-dpb mp", "-O3", "-O 2", "-cc.cudagraph_mode=PIECEWISE", "--cudagraph-capture-sizes 1 2 4",
		`--structured-outputs-config {"backend":"xgrammar"}`, "--limit-mm-per-prompt.video 0", "--block-size 32 --block-size 16",
	} {
		p := parseServe(t, "m "+flags)
		assert.Len(t, p.idle, 1, flags)
		p.idle = nil
		assert.Equal(t, plain, p, flags)
	}
}

func TestEveryFlagThatCannotBeHonouredIsReportedAtOnce(t *testing.T) {
	var line, wanted []string
	for flags, want := range map[string]string{
		"-n 4":                         "--nnodes must be 1: a model is split by --tensor-parallel-size alone, on one machine",
		"--data_parallel_size=2":       "--data-parallel-size must be 1",
		"--kv-cache-dtype fp8":         "--kv-cache-dtype must be auto or float16",
		"--block-size 32":              "--block-size must be 16",
		"--enable-sleep-mode":          "--enable-sleep-mode must be left out",
		"--logits-processors a b":      "--logits-processors must be left out",
		"--hf-token swordfish":         "HF_TOKEN",
		"--hf-overrides.rope_theta 1":  "--hf-overrides.rope_theta must be left out",
		"--tokenizer-revision v2":      "must equal --revision",
		"--bogus one two":              "unknown flag: --bogus",
		"-z":                           "unknown flag: -z",
		"--max 1":                      "unknown flag: --max;",
		"--dtype int8":                 "want one of auto, bfloat16",
		"--port.number 1":              "--port holds no JSON object",
		"--api-key=":                   "--api-key is empty",
		"--trust-remote-code True":     "leave True out",
		"--enable-chunked-prefill=huh": "want true or false",

		`--structured-outputs-config {"backend":"auto","disable_any_whitespace":true}`: "config.disable_any_whitespace must be left out",
	} {
		line, wanted = append(line, strings.Fields(flags)...), append(wanted, want)
	}
	serve := start(t, nil, append([]string{"serve", "m", "--enforce-eager"}, line...)...).wait(t)
	require.Equal(t, 1, serve.status)
	report := serve.err.String()
	assert.Regexp(t, `^stoic: 18 flags cannot be used: .*\n$`, report)
	for _, want := range wanted {
		assert.Contains(t, report, want)
	}
	assert.NotRegexp(t, "swordfish|enforce-eager", report)
}

func TestOtherSpellingsOfVLLMReachTheirSettings(t *testing.T) {
	p := parseServe(t, `m --gpu-memory-util 0.5 --sse-keep-alive-interval 7 --spec-method ngram --spec-tokens 3
		--logging-config.log_level DEBUG --logging_config.formatter=json --revision v2 --tokenizer-revision v2
		--default-chat-template-kwargs {"a":1.0} --default-chat-template-kwargs.b_c.d off`)
	assert.Equal(t, []any{0.5, 7 * time.Second, "ngram", 3, logFlags{slog.LevelDebug, "json"}},
		[]any{p.engine.GPUMemoryUtilization, p.server.SSEKeepalive, p.model.Speculative, p.model.SpeculativeTokens, p.log})
	assert.Equal(t, map[string]any{"a": json.RawMessage("1.0"), "b_c": json.RawMessage(`{"d":"off"}`)}, p.server.TemplateArgs)
}

func TestVLLMsOtherReadersOfSafetensorsMeanAuto(t *testing.T) {
	for _, format := range []string{"fastsafetensors", "instanttensor", "runai_streamer", "hf"} {
		assert.Equal(t, parseServe(t, "m"), parseServe(t, "m --load-format", format))
	}
}

func TestHelpOutranksMistakes(t *testing.T) {
	for _, help := range []string{"-h", "--help", "--help=all"} {
		assert.Contains(t, succeed(t, "", "serve", "--bogus", help).out.String(), "--root-path")
	}
}
