package modeltest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// AdapterNames lists the LoRA adapters. The first two have one base, and ranks of up to 5.
func AdapterNames() []string {
	return []string{"qwen3-all", "qwen3-qv", "llama3", "qwen2-moe", "qwen3.5", "qwen3-next", "qwen3.5-vl"}
}

// Adapter is a fixture that PEFT saved.
type Adapter struct {
	// Base is the name of its model, for [Folder].
	Base string
	Dir  string
	// Logprobs[i] scores Tokens[i+1], and is from PEFT in float32.
	Tokens   []int32
	Logprobs []float64
	// GGUF is empty, or one of [GGUFNames] that it fits too. GGUFLogprobs are PEFT's on that file's dequantised weights.
	GGUF         string
	GGUFLogprobs []float64 `json:"gguf_logprobs"`
}

// ReadAdapter returns one of AdapterNames.
func ReadAdapter(t testing.TB, name string) Adapter {
	t.Helper()
	a := readJSON[Adapter](t, "adapters", name+".json")
	a.Dir = t.TempDir()
	require.NoError(t, os.CopyFS(a.Dir, os.DirFS(filepath.Join(testdata, "adapters", name))))
	return a
}
