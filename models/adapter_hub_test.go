package models_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/hub"
	"github.com/stoic-llm/stoic/models/hub/hubtest"
	"github.com/stoic-llm/stoic/models/modelfile"
	"github.com/stoic-llm/stoic/models/modeltest"
)

func TestOnlyAnAdaptersTwoFilesComeFromTheHub(t *testing.T) {
	m, dir := open(t, modeltest.Folder(t, "qwen3"), models.Options{}), modeltest.ReadAdapter(t, "qwen3-qv").Dir
	want, files := updatesOf(t, m, dir), hubtest.FilesOf(t, dir)
	maps.Copy(files, hubtest.FilesOf(t, modeltest.Folder(t, "qwen3")))
	h := hubtest.New(t, files)

	adapter, err := models.ReadAdapter(t.Context(), "https://huggingface.co/"+hubtest.ID, hub.Options{})
	require.NoError(t, err)
	assert.Equal(t, []string{adapterConfig, adapterWeights}, modelfile.List(adapter.Dir))

	t.Setenv("HF_HUB_OFFLINE", "1")
	h.Requests() // forgets those so far
	assert.Equal(t, want, updatesOf(t, m, hubtest.ID))
	_, err = fit(t, m, "acme/other")
	requireOneLine(t, err, "acme/other", "HF_HUB_OFFLINE")
	_, _, err = models.Find(t.Context(), hubtest.ID, hub.Options{}, models.Options{})
	requireOneLine(t, err, "holds an adapter", "--enable-lora --lora-modules NAME=PATH")
	assert.Empty(t, h.Requests())
}

func TestARepositoryIsRefusedAsAnAdapterBeforeItsWeightsAreFetched(t *testing.T) {
	for want, files := range map[string]hubtest.Files{
		"use_dora is true":           {adapterConfig: []byte(`{"peft_type": "LORA", "use_dora": true}`), adapterWeights: []byte("weights")},
		"has adapter_model.bin":      {adapterConfig: []byte(`{"peft_type": "LORA"}`), "adapter_model.bin": []byte("weights")},
		"GGUF adapters are not read": {"lora-F16.gguf": []byte("weights")},
		"a whole model":              {"config.json": []byte("{}"), "model.safetensors": []byte("weights")},
	} {
		h := hubtest.New(t, files)
		_, err := fit(t, nil, hubtest.ID)
		requireOneLine(t, err, hubtest.ID, want)
		assert.False(t, slices.ContainsFunc(h.Requests(), hubtest.FromStore), want)
	}
	_, err := fit(t, nil, hubtest.ID+":F16")
	requireOneLine(t, err, "GGUF adapters are not read")
}
