package loop

import (
	"errors"
	"fmt"

	"github.com/stoic-llm/stoic/engine/internal/kvevents"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/scheduler"
)

// Adapter is a LoRA adapter that a loop's network holds.
type Adapter struct {
	cached scheduler.Adapter
	handle kernels.Adapter
}

// later has the loop's goroutine make a change between steps, before it takes any job that is
// submitted later. It returns false if the loop is closed.
func (l *Loop) later(change func()) (posted bool) {
	m := &l.mailbox
	m.update(func() {
		if posted = !m.closing; posted {
			m.mail.changes = append(m.mail.changes, change)
		}
	})
	return posted
}

// between is later, but waits for the change.
func (l *Loop) between(change func() error) error {
	result := make(chan error, 1)
	if !l.later(func() { result <- change() }) {
		return ErrClosed
	}
	return <-result
}

// AddAdapter copies an adapter to the device. Its pages in the prefix cache go by its name and digest.
func (l *Loop) AddAdapter(name string, digest [32]byte, updates []kernels.Update) (*Adapter, error) {
	a := &Adapter{cached: scheduler.Adapter{Name: name, Digest: digest}}
	err := l.between(func() (err error) {
		a.handle, err = l.network.decoder.AddAdapter(updates)
		return err
	})
	if errors.Is(err, kernels.ErrNoMemory) {
		err = fmt.Errorf("%w; unload another, or keep more room with max-loras and max-lora-rank", err)
	}
	return a, err
}

// RemoveAdapter frees an adapter whose jobs have all ended.
func (l *Loop) RemoveAdapter(a *Adapter) error {
	return l.between(func() error { return l.network.decoder.RemoveAdapter(a.handle) })
}

// ResetPrefixCache drops the pages and snapshots that no sequence holds.
func (l *Loop) ResetPrefixCache() error {
	return l.between(func() error {
		l.scheduler.EvictAll()
		l.publish()
		return nil
	})
}

// PublishEvents has a loop whose prefix cache is still empty tell a publisher of each change to it.
// It does not wait. The publisher stays the caller's to close, after the loop.
func (l *Loop) PublishEvents(events *kvevents.Publisher) {
	l.later(func() {
		l.events = events
		l.scheduler.Watch(events)
	})
}

// StopEvents has the loop publish that its cache is gone, and let go of the publisher, unless it is closing.
func (l *Loop) StopEvents() {
	_ = l.between(func() error {
		l.events.Clear()
		l.events = nil
		l.scheduler.Watch(nil)
		return nil
	})
}

func (l *Loop) flushEvents() {
	if l.events != nil {
		l.events.Flush()
	}
}
