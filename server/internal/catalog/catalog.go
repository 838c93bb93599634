// Package catalog is the table of served models, by the names that requests use. Only
// its adapters change once it is made.
package catalog

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/fields"
	"github.com/stoic-llm/stoic/server/internal/metrics"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// Model is a served model.
type Model struct {
	*engine.Model
	// Names has at least one name, and none that another model has.
	Names []string
	// Base is nil, or the model that this one is an adapter of. They share their metrics.
	Base    *Model
	Metrics *metrics.Model
	// Defaults ends each fingerprint. It names the server's own defaults, if it has any.
	Defaults string

	requests sync.WaitGroup // that have picked an adapter, and not ended
}

// Fingerprint returns what replies carry for a fingerprint of the engine's.
func (m *Model) Fingerprint(engines string) string { return engines + m.Defaults }

// Name returns the name that replies, metrics and the log use.
func (m *Model) Name() string { return m.Names[0] }

// Catalog holds at least one model.
type Catalog struct {
	Created time.Time
	bases   []*Model

	mu       sync.RWMutex
	adapters []*Model
}

// Add is for a model that is no adapter, before the catalog is in use.
func (c *Catalog) Add(m *Model) { c.bases = append(c.bases, m) }

// AddAdapter lists an adapter under a name that the caller has found free.
func (c *Catalog) AddAdapter(base *Model, adapter *engine.Model, name string) *Model {
	m := &Model{Model: adapter, Names: []string{name}, Base: base, Metrics: base.Metrics, Defaults: base.Defaults}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.adapters = append(c.adapters, m)
	return m
}

// Unload takes an adapter off the list, and has it closed once the requests that picked it have ended.
func (c *Catalog) Unload(adapter *Model) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.adapters = slices.DeleteFunc(c.adapters, func(m *Model) bool { return m == adapter })
	go func() {
		adapter.requests.Wait()
		_ = adapter.Close() // an adapter's cannot fail
	}()
}

// hold keeps an adapter loaded for as long as a request lasts. It fails if that is too late.
func (c *Catalog) hold(x *transport.Exchange, adapter *Model) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if !slices.Contains(c.adapters, adapter) {
		return false
	}
	adapter.requests.Add(1)
	x.Defer(adapter.requests.Done)
	return true
}

// Bases lists the models that are no adapters.
func (c *Catalog) Bases() []*Model { return c.bases }

// All lists those, and then the adapters.
func (c *Catalog) All() []*Model {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Concat(c.bases, c.adapters)
}

// Choose returns the model that a request asks for. The name may be empty if there is
// only one model, apart from adapters.
func (c *Catalog) Choose(name string) (*Model, error) {
	if name == "" {
		if len(c.bases) > 1 {
			return nil, transport.BadRequest("model", "model is required; this server has %s", c.names())
		}
		name = c.bases[0].Name()
	}
	return c.Find(name)
}

// Pick is Choose, and keeps the model loaded while the request lasts. It notes the model in the request's line in the log.
func (c *Catalog) Pick(x *transport.Exchange, name string) (*Model, error) {
	m, err := c.Choose(name)
	for err == nil && m.Base != nil && !c.hold(x, m) {
		m, err = c.Choose(name)
	}
	if err == nil {
		x.Note(slog.String("model", m.Name()))
	}
	return m, err
}

// ReadBody has read take the fields of a request's body, and picks the model that the body names.
func (c *Catalog) ReadBody(x *transport.Exchange, read func(fields.Object)) (*Model, error) {
	var name string
	if err := fields.Read(x, func(body fields.Object) {
		read(body)
		name = body.Text("model")
	}); err != nil {
		return nil, err
	}
	return c.Pick(x, name)
}

// Find returns the model of that name, or a 404 that lists the names.
func (c *Catalog) Find(name string) (*Model, error) {
	for _, m := range c.All() {
		if slices.Contains(m.Names, name) {
			return m, nil
		}
	}
	return nil, &transport.Error{Status: fasthttp.StatusNotFound, Param: "model", Code: "model_not_found",
		Message: fmt.Sprintf("the model %.200q does not exist; this server has %s", name, c.names())}
}

// Health returns a 503 that names the first model which cannot serve, if there is one.
func (c *Catalog) Health() error {
	for _, m := range c.bases {
		if err := m.Health(); err != nil {
			return &transport.Error{Status: fasthttp.StatusServiceUnavailable, Code: "unhealthy",
				Message: fmt.Sprintf("model %s: %v", m.Name(), err)}
		}
	}
	return nil
}

func (c *Catalog) names() string {
	var names []string
	for _, m := range c.All() {
		names = append(names, m.Names...)
	}
	return strings.Join(names, ", ")
}
