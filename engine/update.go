package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/memory"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/kernels"
)

// UpdateWeights replaces a model that generates text by another, which is named as for [Engine.Load]
// and loaded with the same config. On an adapter, it replaces the adapter instead.
//
// The model serves all the while. Requests that began before it returns may run wholly on the old
// weights, as [Stream.Fingerprint] tells, and later ones run on the new. The model's adapters carry over.
// After an error, the old weights go on serving.
//
// The new weights and their cache must fit beside the old: see [ModelConfig.ReserveForUpdates]. An
// update first waits for any requests that are left on the weights before last.
func (m *Model) UpdateWeights(ctx context.Context, path string) error {
	b := m.base
	if err := b.latest().require(TaskGenerate); err != nil {
		return fmt.Errorf("only a model that generates text takes new weights, and %w", err)
	}
	if m.adapter != nil {
		return b.loadAdapter(ctx, m.adapter, path, true)
	}
	for {
		// Waiting comes first, so that it holds up no change of an adapter.
		if err := b.awaitRetiring(ctx); err != nil {
			return err
		}
		if err := b.changing.Acquire(ctx, 1); err != nil {
			return err
		}
		if b.beforeLatest() == nil {
			break
		}
		b.changing.Release(1) // another update has come first, and left weights that are still in use
	}
	defer b.changing.Release(1)
	return b.replace(ctx, path)
}

// replace loads an instance with the context length of the current one, and moves to it.
func (b *base) replace(ctx context.Context, path string) error {
	e, source, old := b.engine, Source{path, b.source.Config}, b.latest().info
	config := &source.Config
	config.MaxModelLen, config.DummyWeights, config.Progress, config.ReserveForUpdates = old.MaxModelLen, false, nil, false
	if path != b.source.Model {
		config.Revision = ""
	}
	finder := &finder{engine: e, replaces: b.limits}
	defer finder.close()
	claims, err := finder.findAll(ctx, []Source{source})
	if err != nil {
		return err
	}
	if err := checkSuccessor(old, claims[0]); err != nil {
		return fmt.Errorf("%s %w; serve it as a model of its own", path, err)
	}

	e.loading.Lock()
	defer e.loading.Unlock()
	limits, err := e.fit(claims, slog.New(slog.DiscardHandler))
	if err != nil {
		return fmt.Errorf("beside the old weights, and with their context length: %w", err)
	}
	next, err := e.start(ctx, claims[0], *config, limits[0], b.hooks)
	if err != nil {
		return err
	}
	if err = b.moveTo(ctx, next); err != nil {
		_ = next.loop.Close()
	}
	return err
}

// checkSuccessor refuses a model that could not take the requests that the old one took.
func checkSuccessor(old Info, next memory.Claim) error {
	switch {
	case taskOf(next.Model) != old.Task:
		return errors.New("does not generate text")
	case next.Model.Vision == nil && old.MaxPixels > 0:
		return errors.New("takes no pictures, unlike the model that it would replace")
	case next.Model.Vision != nil && old.MaxPixels == 0:
		return errors.New("takes pictures, unlike the model that it would replace")
	}
	return nil
}

func (b *base) awaitRetiring(ctx context.Context) error {
	retiring := b.beforeLatest()
	if retiring == nil {
		return nil
	}
	b.engine.logger.Info("the update waits for the requests that still run on the weights before last")
	select {
	case <-retiring.freed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// moveTo gives an instance the adapters, and then the new requests.
func (b *base) moveTo(ctx context.Context, next *instance) error {
	if b.latest().tryChat(ctx) == nil {
		if err := next.tryChat(ctx); err != nil {
			return fmt.Errorf("unlike the old model, the new one cannot chat; save the tokenizer and its template with it: %w", err)
		}
	}
	if err := next.tryOneToken(ctx); err != nil {
		return err
	}
	b.mu.Lock()
	old := b.current
	adapters := slices.Collect(maps.Keys(old.attachments))
	b.mu.Unlock()
	attached := map[*adapter]*attachment{}
	for _, a := range adapters {
		var err error
		if attached[a], err = next.attach(a.name, a.files); err != nil {
			return fmt.Errorf("unload the adapter %q first: %w", a.name, err)
		}
	}

	if b.events != nil {
		old.loop.StopEvents()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return errModelClosed
	}
	for a, attachment := range attached {
		if old.attachments[a] == nil { // it has been closed meanwhile
			go next.drop(attachment)
		} else {
			next.attachments[a], a.fingerprint = attachment, attachment.fingerprint
		}
	}
	b.current, b.retiring = next, old
	if b.events != nil {
		next.loop.PublishEvents(b.events)
	}
	go b.retire(old)
	return nil
}

func (m *instance) tryChat(ctx context.Context) error {
	_, err := m.tokenize(ctx, Request{Messages: []Message{TextMessage("user", "Hello")}})
	return err
}

// tryOneToken fails on weights whose logits are not finite, as after a training run that has diverged.
func (m *instance) tryOneToken(ctx context.Context) error {
	account, done := m.engine.accountFor(context.Background())
	defer done()
	job := m.loop.NewJob(&prompt.Prompt{Tokens: []int32{0}, Release: func() {}},
		&loop.Options{Account: account, Choices: 1, Repetition: 1, Sampling: kernels.Sampling{TopP: 1}}, 0)
	if err := m.loop.Submit(job); err != nil {
		return publicError(err)
	}
	defer job.Discard()
	defer context.AfterFunc(ctx, func() { job.Abort(ctx.Err()) })()
	_, err := job.Take(nil)
	return publicError(err)
}

// retire frees an instance that takes no more requests, once those that it has have ended.
func (b *base) retire(old *instance) {
	defer close(old.freed)
	old.requests.Wait()
	if err := old.loop.Close(); err != nil {
		b.engine.logger.Warn("the old weights could not be freed", "error", err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retired.Add(old.loop.Stats())
	b.retiring = nil
}
