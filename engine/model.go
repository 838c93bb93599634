package engine

import (
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/stoic-llm/stoic/engine/internal/kvevents"
	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/seam"
	"github.com/stoic-llm/stoic/kernels"
)

// Model is a loaded model, or one with an adapter. It is safe for concurrent use, and
// requests that overlap in time are batched.
type Model struct {
	base    *base
	adapter *adapter // nil for the base model itself
}

// base is what a model shares with its adapters, and keeps when its weights are replaced.
type base struct {
	engine *Engine
	source Source
	limits kernels.Limits // of the first instance
	hooks  seam.Hooks
	events *kvevents.Publisher // may be nil
	// changing is held while weights or an adapter are loaded. Unlike a mutex, it can be given up on.
	changing *semaphore.Weighted

	mu      sync.Mutex
	current *instance // takes new requests
	// retiring is nil, or the instance before current, until its last request has ended.
	retiring *instance
	retired  loop.Stats // the totals of those before it
	closed   bool
}

func (b *base) latest() *instance {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.current
}

func (b *base) beforeLatest() *instance {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.retiring
}

// lease is the weights and adapter that a request runs on. They stay on the device until it is released.
type lease struct {
	*instance
	adapter *attachment // nil for none
}

func (m *Model) lease() (lease, error) {
	m.base.mu.Lock()
	defer m.base.mu.Unlock()
	l := lease{m.base.current, m.base.current.attachments[m.adapter]}
	if l.adapter != nil {
		l.adapter.requests.Add(1)
	} else if m.adapter != nil {
		return lease{}, errAdapterClosed
	}
	l.requests.Add(1)
	return l, nil
}

func (l lease) release() {
	if l.adapter != nil {
		l.adapter.requests.Done()
	}
	l.requests.Done()
}

// Info describes the model as it is now.
func (m *Model) Info() Info {
	m.base.mu.Lock()
	defer m.base.mu.Unlock()
	info := m.base.current.info
	if m.adapter != nil {
		info.Fingerprint = m.adapter.fingerprint
	}
	return info
}

// Stats reports the load of the model together with its adapters. It never waits for a step.
func (m *Model) Stats() Stats {
	b := m.base
	b.mu.Lock()
	defer b.mu.Unlock()
	stats := b.current.loop.Stats()
	stats.Add(b.retired)
	if b.retiring != nil {
		stats.Add(b.retiring.loop.Stats())
	}
	return publicStats(stats)
}

// Health is nil while the model's loop advances. It is an error once the model
// is closed, while a step is stuck, from a failed step to the next good one, and
// while all that the model has computed is NaN, as with damaged weights.
func (m *Model) Health() error {
	l, err := m.lease()
	if err != nil {
		return err
	}
	defer l.release()
	return publicError(l.loop.Health())
}

// ResetPrefixCache drops the cached prefixes that no running request holds, those of the
// model's adapters too. No answer depends on that, and [Model.UpdateWeights] does not need it.
func (m *Model) ResetPrefixCache() error {
	l, err := m.lease()
	if err != nil {
		return err
	}
	defer l.release()
	return publicError(l.loop.ResetPrefixCache())
}

// Close ends the requests of the model and its adapters with [ErrClosed], and frees its memory.
// Closing an adapter only refuses its new requests, and frees it once the others have ended.
func (m *Model) Close() error {
	b := m.base
	if m.adapter != nil {
		b.detach(m.adapter)
		return nil
	}
	defer b.engine.remove(m)
	b.mu.Lock()
	current, retiring, wasClosed := b.current, b.retiring, b.closed
	b.closed = true
	b.mu.Unlock()

	err := current.loop.Close()
	if retiring != nil {
		err = errors.Join(err, retiring.loop.Close())
	}
	if b.events != nil && !wasClosed {
		b.events.Close()
	}
	return err
}
