// Package admin has the routes that change a running server: its weights, its adapters and its
// prefix caches. They take the requests of SGLang and vLLM.
//
// A change that fails leaves the server as it was, and no change ends a request in flight.
package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/semaphore"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/fields"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

const updatePath = "/update_weights_from_disk"

// ErrorBody adds to an error of the route for new weights the fields that SGLang's clients read.
func ErrorBody(path string, e *transport.Error, body []byte) []byte {
	var whole map[string]any
	if !strings.HasSuffix(path, updatePath) || json.Unmarshal(body, &whole) != nil {
		return body
	}
	whole["success"], whole["message"] = false, e.Message
	return transport.Marshal(whole)
}

type api struct {
	models *catalog.Catalog
	// changing is held while adapters' names are checked and changed.
	changing *semaphore.Weighted
}

// Routes returns the routes, which all need the server's key.
func Routes(models *catalog.Catalog) (routes []transport.Route) {
	a := api{models, semaphore.NewWeighted(1)}
	add := func(path string, serve func(*transport.Exchange) error) {
		routes = append(routes, transport.Route{Method: fasthttp.MethodPost, Path: path, Serve: func(x *transport.Exchange) error {
			// Any web page can make its visitor's browser post to a server on loopback that has no key.
			if x.HTTP.Request.Header.Peek(fasthttp.HeaderOrigin) != nil {
				return &transport.Error{Status: fasthttp.StatusForbidden, Code: "origin_not_allowed", Message: "web pages may not change the server; send no Origin header"}
			}
			return serve(x)
		}})
	}
	add(updatePath, a.updateWeights)
	add("/v1/load_lora_adapter", a.loadAdapter)
	add("/v1/unload_lora_adapter", a.unloadAdapter)
	add("/reset_prefix_cache", a.resetPrefixCache)
	return routes
}

// wireResult is SGLang's, with the fingerprint that replies now carry.
type wireResult struct {
	Success     bool   `json:"success"`
	Message     string `json:"message"`
	Fingerprint string `json:"system_fingerprint,omitempty"`
	// Paused is always 0, since requests go on during a change.
	Paused int `json:"num_paused_requests"`
}

func succeed(x *transport.Exchange, m *catalog.Model, format string, args ...any) error {
	fingerprint := m.Fingerprint(m.Info().Fingerprint)
	x.Note(slog.String("fingerprint", fingerprint))
	return x.SendValue(wireResult{Success: true, Message: fmt.Sprintf(format, args...), Fingerprint: fingerprint})
}

// loadError blames the parameter that named the files, unless the server is stopping or the client has left.
func loadError(x *transport.Exchange, param string, err error) error {
	if cause := x.Watch().Err(); cause != nil || errors.Is(err, engine.ErrClosed) {
		return generation.ClientError(generation.CauseOr(x.Watch(), err))
	}
	refusal := transport.BadRequest(param, "nothing has changed: %v", err)
	refusal.Code = "load_failed"
	return refusal
}

func required(param, value string) error {
	if value == "" {
		return transport.BadRequest(param, "%s is required", param)
	}
	return nil
}

func (a api) updateWeights(x *transport.Exchange) error {
	var path string
	m, err := a.models.ReadBody(x, func(body fields.Object) {
		path = body.Text("model_path")
		body.OneOf("load_format", "auto", "safetensors", "gguf")
	})
	if err != nil {
		return err
	}
	if err := required("model_path", path); err != nil {
		return err
	}
	if err := m.UpdateWeights(x.Watch(), path); err != nil {
		return loadError(x, "model_path", err)
	}
	return succeed(x, m, "%s has the new weights", m.Name())
}

func (a api) resetPrefixCache(x *transport.Exchange) error {
	if _, err := x.ReadBody(); err != nil {
		return err
	}
	for _, m := range a.models.Bases() {
		if err := m.ResetPrefixCache(); err != nil {
			return generation.ClientError(err)
		}
	}
	return x.SendValue(wireResult{Success: true, Message: "the prefix cache holds only what running requests use"})
}
