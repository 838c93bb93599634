//go:build cuda

package main

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stoic-llm/stoic/models/modeltest"
)

// These tests steer the emulator, so they need it on LD_LIBRARY_PATH: see
// `make test-cuda`.

const threeTokens = `{"prompt": "hello", "max_tokens": 3, "ignore_eos": true}`

func TestCUDAIsChosenWhereThereIsAGPU(t *testing.T) {
	url := start(t, nil, "serve", modeltest.Folder(t, "qwen3"), "--port", "0").err.await(t, readyLine)
	status, reply := call(t, url+"/v1/completions", "", threeTokens)
	assert.Equal(t, http.StatusOK, status)
	assert.Regexp(t, `"system_fingerprint":"[^"]*-cuda-[^"]*emulator`, reply)
}

func TestWithoutAUsableGPUAutoSaysSoAndCUDAFails(t *testing.T) {
	for _, c := range []struct{ variable, value, want string }{
		{"STOIC_EMULATOR_DEVICES", "0", "no NVIDIA GPU found"},
		{"STOIC_EMULATOR_DRIVER", "11080", "driver supports CUDA 11.8"},
		{"STOIC_EMULATOR_CAPABILITY", "75", "compute capability 7.5"},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Setenv(c.variable, c.value)
			dir := modeltest.Folder(t, "qwen3")
			requireFailure(t, c.want, "serve", dir, "--port", "0", "--device", "cuda")

			serve := start(t, nil, "serve", dir, "--port", "0")
			_, reply := call(t, serve.err.await(t, readyLine)+"/v1/completions", "", threeTokens)
			assert.Regexp(t, `"system_fingerprint":"[^"]*-cpu"`, reply)
			assert.Regexp(t, `using the CPU.*`+c.want, serve.err.String())
		})
	}
}

func TestShardsUseTheCPUOnlyWhereThereIsNoGPU(t *testing.T) {
	args := []string{"serve", modeltest.Folder(t, "qwen3"), "--port", "0", "--tensor-parallel-size", "2"}
	t.Setenv("STOIC_EMULATOR_DEVICES", "1")
	requireFailure(t, "2 shards need as many GPUs, but the driver sees 1", args...)

	t.Setenv("STOIC_EMULATOR_DEVICES", "2")
	t.Setenv("VLLM_NCCL_SO_PATH", "libabsent.so.2")
	requireFailure(t, "several GPUs need NCCL", args...)

	t.Setenv("STOIC_EMULATOR_DEVICES", "0")
	_, reply := call(t, start(t, nil, args...).err.await(t, readyLine)+"/v1/completions", "", threeTokens)
	assert.Regexp(t, `"system_fingerprint":"[^"]*-cpu"`, reply)
}

func TestAModelThatDoesNotFitTheGPUGetsOneLine(t *testing.T) {
	requireFailure(t, "MiB of memory is free on cuda-", "serve", modeltest.Folder(t, "qwen3"),
		"--port", "0", "--device", "cuda", "--gpu-memory-utilization", "0.001")
}

func TestTheGPUsCacheIsSizedByMemoryUtilization(t *testing.T) {
	pages := func(share string) string {
		serve := start(t, nil, "serve", modeltest.Folder(t, "qwen3"), "--port", "0", "--gpu-memory-utilization", share)
		_, metrics := call(t, serve.err.await(t, readyLine)+"/metrics", "", "")
		return metrics
	}
	// The emulator has 8 GiB, and a page of this model takes 16 KiB.
	assert.Regexp(t, `num_gpu_blocks="12\d{4}"`, pages("0.25"))
	assert.Regexp(t, `num_gpu_blocks="25\d{4}"`, pages("0.5"))
}

func TestAGPUFaultFailsRequestsAndTurnsHealthRed(t *testing.T) {
	t.Setenv("STOIC_EMULATOR_DEVICES", "4")
	t.Run("alone", func(t *testing.T) { testFault(t, "1", "1") })
	t.Run("the third of four", func(t *testing.T) { testFault(t, "4", "4") })
}

// faulty has a bit for each card that is to fault.
func testFault(t *testing.T, cards, faulty string) {
	serve := start(t, nil, "serve", modeltest.Folder(t, "qwen3"), "--port", "0", "--device", "cuda", "--tensor-parallel-size", cards)
	url := serve.err.await(t, readyLine)
	status, _ := call(t, url+"/health", "", "")
	assert.Equal(t, http.StatusOK, status)

	t.Setenv("STOIC_EMULATOR_FAULT", faulty)
	_, reply := call(t, url+"/v1/completions", "", `{"prompt": "hello", "stream": true}`)
	assert.Regexp(t, `^data: {"error":.*CUDA_ERROR_ILLEGAL_ADDRESS`, reply)

	t.Setenv("STOIC_EMULATOR_FAULT", "") // a fault outlives its cause
	status, _ = call(t, url+"/v1/completions", "", threeTokens)
	assert.Equal(t, http.StatusInternalServerError, status)
	status, _ = call(t, url+"/health", "", "")
	assert.Equal(t, http.StatusServiceUnavailable, status)

	serve.signals <- os.Interrupt
	serve.wait(t)
}
