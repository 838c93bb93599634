package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/hub"
)

// adapter is a LoRA adapter of a base model, whichever weights that has.
type adapter struct {
	name        string
	files       *models.Adapter // guarded by the base's changing
	fingerprint string          // that of its latest attachment; guarded by the base's lock
}

// attachment is an adapter on the device, for one instance.
type attachment struct {
	*loop.Adapter
	fingerprint string
	requests    sync.WaitGroup // its leases
}

// LoadAdapter returns the model with a LoRA adapter, as PEFT saves one: a folder, or the id or URL of one
// on the hub. It needs [ModelConfig.MaxLoRAs]. The name is what routers know it by, in KV-cache events.
//
// The result has a fingerprint of its own. Its requests are batched with those of the model and of its
// other adapters, and share their queue and cache, but not their cached prefixes.
func (m *Model) LoadAdapter(ctx context.Context, name, path string) (*Model, error) {
	b := m.base
	switch {
	case m.adapter != nil:
		return nil, errors.New("an adapter cannot take another; load it on the base model")
	case b.latest().info.Task != TaskGenerate:
		return nil, errors.New("only a model that generates text takes adapters; merge this one into its model")
	case b.source.Config.MaxLoRAs == 0:
		return nil, errors.New("the model was loaded with no room for adapters; give --enable-lora, or in Go set MaxLoRAs")
	}
	a := &adapter{name: name}
	if err := b.loadAdapter(ctx, a, path, false); err != nil {
		return nil, err
	}
	return &Model{b, a}, nil
}

// loadAdapter gives an adapter its first files, or replaces them.
func (b *base) loadAdapter(ctx context.Context, a *adapter, path string, replaces bool) error {
	if err := b.changing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.changing.Release(1)
	files, err := models.ReadAdapter(ctx, path, hub.Options{CacheDir: b.source.Config.DownloadDir, Logger: b.engine.logger, Confirm: replaces})
	if err != nil {
		return err
	}
	current := b.latest()
	attached, err := current.attach(a.name, files)
	if err != nil {
		return err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if old := current.attachments[a]; old != nil {
		go current.drop(old)
	} else if replaces {
		go current.drop(attached)
		return errAdapterClosed
	}
	current.attachments[a], a.files, a.fingerprint = attached, files, attached.fingerprint
	return nil
}

// attach copies an adapter to the device.
func (m *instance) attach(name string, files *models.Adapter) (*attachment, error) {
	updates, err := m.opened.Updates(files)
	if err != nil {
		return nil, err
	}
	digest := models.UpdatesDigest(updates)
	added, err := m.loop.AddAdapter(name, digest, updates)
	if err != nil {
		return nil, fmt.Errorf("the adapter %q: %w", name, publicError(err))
	}
	return &attachment{Adapter: added, fingerprint: m.engine.fingerprint(withAdapter(m.digest, digest))}, nil
}

// detach does nothing to an adapter that has been detached already.
func (b *base) detach(a *adapter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if attached := b.current.attachments[a]; attached != nil {
		delete(b.current.attachments, a)
		go b.current.drop(attached)
	}
}

// drop frees an attachment that takes no more requests, once those that it has have ended.
func (m *instance) drop(a *attachment) {
	a.requests.Wait()
	if err := m.loop.RemoveAdapter(a.Adapter); err != nil && !errors.Is(err, loop.ErrClosed) {
		m.engine.logger.Warn("an adapter could not be freed", "error", err)
	}
}
