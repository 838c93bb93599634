package engine

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/stoic-llm/stoic/engine/internal/memory"
	"github.com/stoic-llm/stoic/engine/internal/toolcall"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/chat"
	"github.com/stoic-llm/stoic/models/hub"
)

// finder finds and opens the models of one call of LoadAll, and their draft models.
type finder struct {
	engine *Engine
	all    []*finding
	// replaces is zero, or the limits of the model that the one to find will replace.
	replaces kernels.Limits
}

// finding is a source whose small files are on disk.
type finding struct {
	Source
	*models.Found
	draft *finding // may be nil
}

// findAll returns a claim for each source, with its weights on disk. It reads all their
// headers before it downloads any weights.
func (f *finder) findAll(ctx context.Context, sources []Source) ([]memory.Claim, error) {
	var mains []*finding
	for _, source := range sources {
		main, err := f.findWithDraft(ctx, source)
		if err != nil {
			return nil, err
		}
		mains = append(mains, main)
	}
	if slices.ContainsFunc(f.all, (*finding).Pending) {
		if err := f.fetchIfTheyFit(mains); err != nil {
			return nil, err
		}
	}
	claims, err := f.claimsOf(mains)
	if err == nil {
		f.logNotices()
	}
	return claims, err
}

func (f *finder) findWithDraft(ctx context.Context, source Source) (*finding, error) {
	config := source.Config
	main, target, err := f.find(ctx, source, false)
	if err != nil || config.SpeculativeModel == "" || taskOf(target) != TaskGenerate {
		return main, err
	}
	draft, opened, err := f.find(ctx, Source{Model: config.SpeculativeModel, Config: ModelConfig{
		DownloadDir: config.DownloadDir, DummyWeights: config.DummyWeights, Quantization: f.engine.device.DraftQuantization, Progress: config.Progress,
		ChatTemplate: chat.DummyTemplate, // its own is never used, and so must not get it refused
	}}, true)
	if err == nil {
		err = checkDraft(target, opened)
	}
	if err != nil {
		return nil, fmt.Errorf("the draft model %s: %w", config.SpeculativeModel, err)
	}
	main.draft = draft
	return main, nil
}

// find downloads a model's small files if need be, and opens it.
func (f *finder) find(ctx context.Context, source Source, textOnly bool) (*finding, *models.Model, error) {
	config := source.Config
	if err := config.check(); err != nil {
		return nil, nil, err
	}
	from := hub.Options{Revision: config.Revision, CacheDir: config.DownloadDir, Logger: f.engine.logger}
	from.Confirm = f.replaces.Pages > 0 // a stale copy would pass for the new weights
	if progress, ok := config.Progress.(DownloadProgress); ok {
		from.Progress = func(p hub.Progress) { progress.Downloaded(p.File, p.Done, p.Total) }
	}
	found, err := models.Locate(ctx, source.Model, from, models.Options{
		DType: config.DType, Quantization: config.Quantization, Dummy: config.DummyWeights,
		Tokenizer: config.Tokenizer, ChatTemplate: config.ChatTemplate, TextOnly: textOnly,
		GenerationConfig: config.GenerationConfig, Overrides: config.OverrideGenerationConfig,
	})
	if err != nil {
		return nil, nil, err
	}
	result := &finding{Source: source, Found: found}
	f.all = append(f.all, result)
	opened, err := found.Open()
	return result, opened, err
}

// fetchIfTheyFit downloads the weights, unless their headers show that the device could not hold them.
func (f *finder) fetchIfTheyFit(mains []*finding) error {
	claims, err := f.claimsOf(mains)
	if err != nil {
		return err
	}
	f.engine.loading.Lock()
	_, err = f.engine.fit(claims, slog.New(slog.DiscardHandler)) // the models are fitted again once they are here
	f.engine.loading.Unlock()
	for i := 0; i < len(f.all) && err == nil; i++ {
		err = f.all[i].Fetch()
	}
	return err
}

func (f *finder) claimsOf(mains []*finding) (claims []memory.Claim, err error) {
	for _, main := range mains {
		c := main.Config
		claim := memory.Claim{
			Name: main.Model, Found: main.Found, MaxModelLen: c.MaxModelLen, MaxNumSeqs: c.MaxNumSeqs,
			MaxNumBatchedTokens: c.MaxNumBatchedTokens, KVCacheTokens: c.KVCacheTokens, MaxMambaCacheSize: c.MaxMambaCacheSize, MaxPixels: c.MaxPixels,
			MaxLoRAs: c.MaxLoRAs, MaxLoRARank: c.MaxLoRARank, Twice: c.ReserveForUpdates, Replaces: f.replaces,
		}
		if claim.Model, err = main.Open(); err != nil {
			return nil, err
		}
		if main.draft != nil {
			if claim.Draft, err = main.draft.Open(); err != nil {
				return nil, fmt.Errorf("the draft model %s: %w", main.draft.Model, err)
			}
			claim.Draft.Vision = nil // it guesses from the text alone
		}
		claims = append(claims, claim)
	}
	return claims, nil
}

func (f *finder) logNotices() {
	logger := f.engine.logger
	for _, found := range f.all {
		if name := found.Config.ReasoningParser; name != "" && toolcall.ThoughtNamed(name).Opener == "" {
			logger.Warn("this reasoning parser is unknown, so the chat template decides what is thinking", "reasoning_parser", name)
		}
		opened, _ := found.Open() // it is open already
		for _, notice := range opened.Notices {
			logger.Warn(notice, "model", found.Model)
		}
	}
}

func (f *finder) close() {
	for _, found := range f.all {
		found.Close()
	}
}
