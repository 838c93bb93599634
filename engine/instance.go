package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/memory"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/engine/internal/retrieval"
	"github.com/stoic-llm/stoic/engine/internal/seam"
	"github.com/stoic-llm/stoic/engine/internal/toolcall"
	"github.com/stoic-llm/stoic/engine/logqueue"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/chat"
	"github.com/stoic-llm/stoic/models/tokenizer"
)

// instance is one loading of a model's files, with a cache and a loop of its own. New weights
// are a new instance, so no request or page can meet both the old and the new.
type instance struct {
	engine    *Engine
	opened    *models.Model
	info      Info
	digest    [32]byte // behind the fingerprint
	defaults  models.Generation
	scores    kernels.Scores // the default for requests
	tokenizer *tokenizer.Tokenizer
	// vocabulary is the number of the model's ids, and spelled the number of those
	// that the tokenizer has too. No other is ever generated.
	vocabulary, spelled int

	prompts   *prompt.Builder
	retrieval *retrieval.Model // nil for a model that generates text
	loop      *loop.Loop

	attachments map[*adapter]*attachment // guarded by the base's lock
	requests    sync.WaitGroup           // its leases
	freed       chan struct{}            // closed once it has been replaced, and has left the device
}

// start loads a model's weights and, meanwhile, its tokenizer. Then it joins the parts
// that serve the model's requests.
func (e *Engine) start(ctx context.Context, claim memory.Claim, config ModelConfig, limits kernels.Limits, hooks seam.Hooks) (*instance, error) {
	opened := claim.Model
	m := &instance{
		engine: e, opened: opened, defaults: opened.Generation, vocabulary: opened.Layout.Vocabulary,
		attachments: map[*adapter]*attachment{}, freed: make(chan struct{}), scores: logprobsModes[config.LogprobsMode],
	}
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
	m.digest = digestOf(opened, config)
	m.info.Fingerprint = e.fingerprint(m.digest)
	if opened.Pooler != nil {
		m.retrieval = &retrieval.Model{Pooler: opened.Pooler, Tokenizer: m.tokenizer, Template: template, Vocabulary: m.vocabulary, Context: m.info.MaxModelLen}
		template = nil // a reranker's is not for chats
	}
	m.prompts = m.newPromptBuilder(template, config)
	drafter, err := m.loadDrafter(ctx, claim, limits)
	if err != nil {
		_ = network.Close()
		return nil, err
	}
	m.startLoop(network, drafter, hooks)
	return m, nil
}

// describe returns the Info of a model whose weights have been loaded, but for its fingerprint.
func (e *Engine) describe(opened *models.Model, config ModelConfig, limits kernels.Limits) Info {
	info := Info{
		Device:      e.device.Name(),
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

func (m *instance) newPromptBuilder(template *chat.Template, config ModelConfig) *prompt.Builder {
	return prompt.NewBuilder(prompt.Config{
		Tokenizer: m.tokenizer, Template: template, Tower: m.opened.Vision, Thought: toolcall.ThoughtNamed(config.ReasoningParser),
		Vocabulary: m.vocabulary, Spelled: m.spelled, Context: m.info.MaxModelLen,
	})
}

// startLoop starts the goroutine that runs m's steps on a network that has been loaded.
func (m *instance) startLoop(network *loop.Network, drafter loop.Drafter, hooks seam.Hooks) {
	e, speculation := m.engine, loop.Speculation{Drafter: drafter, MaxTokens: m.info.SpeculativeTokens}
	m.loop = loop.Start(network, loop.Config{
		Padding: m.vocabulary - m.spelled, PrefixCaching: m.info.PrefixCaching, MaxQueue: m.info.MaxQueue, Speculation: speculation,
		Costs: e.device.Costs(&m.opened.Layout), Share: e.deviceTime.Join(), StuckAfter: e.device.StuckAfter, Hooks: hooks, Logger: logqueue.Wrap(e.logger),
	})
}
