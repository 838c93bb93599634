package modeltest

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models/safetensors"
)

// Retrained is Folder, with the bytes of the first layer's down projection changed by edit.
func Retrained(t testing.TB, name string, edit func(data []byte)) string {
	t.Helper()
	dir := Folder(t, name)
	checkpoint, err := safetensors.Open(dir)
	require.NoError(t, err)
	tensor := checkpoint.Tensors["model.layers.0.mlp.down_proj.weight"]
	_, offset, size := tensor.Data.Outer()
	require.NoError(t, checkpoint.Close())

	file, err := os.ReadFile(tensor.Path)
	require.NoError(t, err)
	edit(file[offset:][:size])
	require.NoError(t, os.WriteFile(tensor.Path, file, 0o600))
	return dir
}

// Negate returns an edit for Retrained that negates every n-th 16-bit weight.
func Negate(n int) func(data []byte) {
	return func(data []byte) {
		for i := 1; i < len(data); i += 2 * n {
			data[i] ^= 0x80
		}
	}
}
