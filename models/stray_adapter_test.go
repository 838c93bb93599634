package models_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/gguf/gguftest"
	"github.com/stoic-llm/stoic/models/modeltest"
)

func TestAnAdapterBesideAModelIsNoticed(t *testing.T) {
	for _, name := range []string{"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"} {
		dir := modeltest.Folder(t, "qwen3")
		write(t, dir, name, "{}")
		notices := open(t, dir, models.Options{}).Notices
		require.Len(t, notices, 1)
		assert.Contains(t, notices[0], name+" is not applied")
	}

	g := modeltest.ReadGGUF(t, "qwen3-BF16")
	for kind, want := range map[string]int{"model": 0, "adapter": 1} {
		other := gguftest.File{Metadata: map[string]any{"general.type": kind}}
		require.NoError(t, other.Write(filepath.Join(g.Dir, "tiny-LoRA-F16.gguf")))
		assert.Len(t, open(t, g.Path, models.Options{}).Notices, want, kind)
	}
}

func TestAnAdapterAloneIsRefusedWithAdvice(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "adapter_config.json", "{}")
	write(t, dir, "adapter_model.safetensors", "")
	_, err := models.Open(dir, models.Options{})
	requireOneLine(t, err, "holds an adapter", "--enable-lora --lora-modules NAME=PATH")

	write(t, dir, "config.json", smallConfig)
	_, err = models.Open(dir, models.Options{})
	requireOneLine(t, err, "is an adapter", "--enable-lora --lora-modules NAME=PATH")
}
