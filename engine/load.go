package engine

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/memory"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/engine/internal/retrieval"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/chat"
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
		m, err := e.start(ctx, claim, sources[i].Config, limits[i])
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

// fit shares the device's free memory among claims. The caller holds e.loading.
func (e *Engine) fit(claims []memory.Claim, logger *slog.Logger) ([]kernels.Limits, error) {
	closed, others := e.state()
	if closed {
		return nil, errEngineClosed
	}
	return memory.Budget{Device: e.device, Occupied: others > 0, Logger: logger}.Fit(claims)
}

// start loads a model's weights and, meanwhile, its tokenizer. Then it joins the parts
// that serve the model's requests.
func (e *Engine) start(ctx context.Context, claim memory.Claim, config ModelConfig, limits kernels.Limits) (_ *Model, err error) {
	events, err := e.openEvents(config)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil && events != nil {
			events.Close()
		}
	}()
	opened := claim.Model
	m := &Model{engine: e, defaults: opened.Generation, vocabulary: opened.Layout.Vocabulary}
	var template *chat.Template
	var network *loop.Network
	if config.Progress != nil {
		opened.Watch(config.Progress.Loaded)
	}
	group, loadCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		m.tokenizer, template, err = opened.Text()
		return err
	})
	group.Go(func() (err error) {
		network, err = loop.Load(loadCtx, e.device, opened, limits)
		return err
	})
	if err := group.Wait(); err != nil {
		if network != nil {
			_ = network.Close()
		}
		return nil, err
	}
	if m.tokenizer.Size() > m.vocabulary {
		e.logger.Warn("the tokenizer has more tokens than the model's vocab_size; prompts that hold them will be refused",
			"tokens", m.tokenizer.Size(), "vocab_size", m.vocabulary)
	}
	// Chat fine-tunes often name their end of turn only in the tokenizer.
	if id, ok := m.tokenizer.EOS(); ok {
		m.defaults.EOS = append(slices.Clip(m.defaults.EOS), id)
	}

	m.info, m.spelled = e.describe(opened, config, network.Limits()), min(m.vocabulary, m.tokenizer.Size())
	if opened.Pooler != nil {
		m.retrieval = &retrieval.Model{Pooler: opened.Pooler, Tokenizer: m.tokenizer, Template: template, Vocabulary: m.vocabulary, Context: m.info.MaxModelLen}
		template = nil // a reranker's is not for chats
	}
	m.prompts = m.newPromptBuilder(opened, template, config)
	drafter, err := m.loadDrafter(ctx, claim, limits)
	if err != nil {
		_ = network.Close()
		return nil, err
	}
	m.startLoop(ctx, opened, network, drafter, events)
	e.add(m)
	return m, nil
}

// describe returns the Info of a model whose weights have been loaded.
func (e *Engine) describe(opened *models.Model, config ModelConfig, limits kernels.Limits) Info {
	info := Info{
		Fingerprint: fingerprint(opened, config, e.device.Kind()), Device: e.device.Name(),
		MaxModelLen: limits.Context, KVCacheTokens: limits.Pages * kernels.PageSize, PageSize: kernels.PageSize,
		PrefixCaching: !config.DisablePrefixCaching && opened.Encoder == nil, MaxQueue: cmp.Or(config.MaxQueue, defaultMaxQueue),
		MambaCacheSize: limits.States, Task: taskOf(opened),
		Temperature: opened.Generation.Temperature, TopP: opened.Generation.TopP,
	}
	if info.Task == TaskGenerate {
		info.SpeculativeTokens = config.draftTokens()
	}
	if info.Task == TaskEmbed {
		info.Dimensions = opened.Pooler.Width
	}
	if opened.Vision != nil {
		_, info.MaxPixels = opened.Vision.Pixels()
		info.MaxImages = prompt.MaxPictures
	}
	return info
}
