package models

import (
	"context"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/hub"
	"github.com/stoic-llm/stoic/models/lora"
)

// Adapter is a PEFT LoRA adapter, read wholly into memory. It belongs to no model.
type Adapter = lora.Adapter

// ReadAdapter reads the adapter in a folder, or the one that a hub id or URL names. It downloads
// no tensors of one whose config is refused.
func ReadAdapter(ctx context.Context, name string, from hub.Options) (*Adapter, error) {
	from.Adapter, from.TokenizerOnly, from.SkipWeights = true, false, false
	found, err := hub.Find(ctx, name, from)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	if found.Lacks() {
		if err := lora.CheckConfig(found.Path); err != nil {
			return nil, found.Explain(err)
		}
	}
	if err := found.Fetch(""); err != nil {
		return nil, err
	}
	return lora.Read(found.Path)
}

// Updates returns what an adapter adds to the model's matrices, or says why it does not fit.
// They may share the adapter's values, and must not be changed.
func (m *Model) Updates(a *Adapter) ([]kernels.Update, error) { return a.Updates(m.modules) }

// AdapterBytes returns the size, at two bytes a weight, of an adapter of a rank on every
// module that may have one. It is 0 for an encoder, which takes none.
func (m *Model) AdapterBytes(rank int) (bytes int64) {
	for _, module := range m.modules {
		bytes += 2 * int64(rank) * int64(module.Inputs+module.Rows)
	}
	return bytes
}

// UpdatesDigest names all that updates compute: their places, scales and values.
func UpdatesDigest(updates []kernels.Update) [32]byte { return lora.Digest(updates) }
