package engine

import (
	"context"
	"log/slog"

	"golang.org/x/sync/semaphore"

	"github.com/stoic-llm/stoic/engine/internal/memory"
	"github.com/stoic-llm/stoic/engine/internal/seam"
	"github.com/stoic-llm/stoic/kernels"
)

// Load readies a model: a folder, a GGUF file, or the id or URL of one on the
// Hugging Face hub, which is downloaded into the cache if it is not there. After
// an id or a folder, a tag such as :Q4_K_M picks one of its GGUF files. ctx bounds
// the loading, not the model's life.
func (e *Engine) Load(ctx context.Context, model string, config ModelConfig) (*Model, error) {
	loaded, err := e.LoadAll(ctx, Source{Model: model, Config: config})
	if err != nil {
		return nil, err
	}
	return loaded[0], nil
}

// Source is the arguments of one call of [Engine.Load].
type Source struct {
	Model  string
	Config ModelConfig
}

// LoadAll is Load for several models, or none if one fails. It sets room aside for
// all their weights first, and caches of no given size get equal shares of the rest.
// If they would not fit, none of the weights are downloaded.
func (e *Engine) LoadAll(ctx context.Context, sources ...Source) (loaded []*Model, err error) {
	if err := checkEvents(sources); err != nil {
		return nil, err
	}
	finder := &finder{engine: e}
	defer finder.close()
	claims, err := finder.findAll(ctx, sources)
	if err != nil {
		return nil, err
	}

	e.loading.Lock()
	defer e.loading.Unlock()
	limits, err := e.fit(claims, e.logger)
	if err != nil {
		return nil, err
	}
	for i, claim := range claims {
		m, err := e.open(ctx, sources[i], claim, limits[i])
		if err != nil {
			for _, earlier := range loaded {
				_ = earlier.Close()
			}
			return nil, err
		}
		loaded = append(loaded, m)
	}
	return loaded, nil
}

// open starts a model's first instance.
func (e *Engine) open(ctx context.Context, source Source, claim memory.Claim, limits kernels.Limits) (_ *Model, err error) {
	b := &base{engine: e, source: source, limits: limits, hooks: seam.From(ctx), changing: semaphore.NewWeighted(1)}
	if b.events, err = e.openEvents(source.Config); err != nil {
		return nil, err
	}
	b.current, err = e.start(ctx, claim, source.Config, limits, b.hooks)
	if err != nil {
		if b.events != nil {
			b.events.Close()
		}
		return nil, err
	}
	if b.events != nil {
		b.current.loop.PublishEvents(b.events)
	}
	m := &Model{base: b}
	e.add(m)
	return m, nil
}

// fit shares the device's free memory among claims. The caller holds e.loading.
func (e *Engine) fit(claims []memory.Claim, logger *slog.Logger) ([]kernels.Limits, error) {
	closed, others := e.state()
	if closed {
		return nil, errEngineClosed
	}
	return memory.Budget{Device: e.device, Occupied: others > 0, Logger: logger}.Fit(claims)
}
