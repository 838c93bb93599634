package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/models/modeltest"
	"github.com/stoic-llm/stoic/server"
)

func TestAdaptersOnTheCommandLineAreServedAsModels(t *testing.T) {
	all, qv := modeltest.ReadAdapter(t, "qwen3-all").Dir, modeltest.ReadAdapter(t, "qwen3-qv").Dir
	serve, url := serveQwen(t, "--enable-lora", "--max-loras", "1", "--lora-modules", "all="+all, `{"name": "qv", "path": "`+qv+`"}`)
	for _, name := range []string{"all", "qv"} {
		fingerprint := serve.err.await(t, `msg=loaded model=`+name+` adapts=m fingerprint=(\S+)\n`)
		_, reply := call(t, url+"/v1/completions", "", `{"model": "`+name+`", "prompt": "a", "max_tokens": 1}`)
		assert.Contains(t, reply, `"model":"`+name+`"`)
		assert.Contains(t, reply, `"system_fingerprint":"`+fingerprint+`"`)
	}
}

func TestEachAdapterFindsItsBase(t *testing.T) {
	resolve := func(modules ...string) (bases []string, err error) {
		var f loraFlags
		for _, module := range modules {
			require.NoError(t, f.addModule(module))
		}
		err = f.resolve(new(engine.ModelConfig), []server.Model{{Names: []string{"small", "s"}}, {Names: []string{"large"}}}, []string{"./135M", "./1.7B"})
		for _, module := range f.modules {
			bases = append(bases, module.Base)
		}
		return bases, err
	}
	const of = `{"name": "NAME", "path": "p", "base_model_name": "BASE"}`
	module := func(name, base string) string { return strings.NewReplacer("NAME", name, "BASE", base).Replace(of) }

	bases, err := resolve(module("a", "s"), module("b", "./1.7B"))
	require.NoError(t, err)
	assert.Equal(t, []string{"small", "large"}, bases)
	_, err = resolve("a=p")
	require.ErrorContains(t, err, "say which one")
	_, err = resolve(module("large", "s"))
	require.ErrorContains(t, err, "given twice")
	require.ErrorContains(t, new(loraFlags).addModule("./sql"), "want NAME=PATH")
}

func TestFlagsThatATemplateLeftEmptyAskForNothing(t *testing.T) {
	plain := parseServe(t, "m")
	for _, flag := range []string{"lora-modules", "max-loras", "max-lora-rank", "logprobs-mode", "kv-events-config", "tensor-parallel-size", "pipeline-parallel-size"} {
		for _, value := range []string{"", "None"} {
			assert.Equal(t, plain, parseServe(t, "m", "--"+flag, value), flag)
		}
	}
	assert.Zero(t, parseServe(t, "m --max-loras 0 --max-lora-rank 1024").model.MaxLoRARank)
}
