package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/trace"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/hosts"
)

// Model is a loaded model and the names that requests may call it by.
type Model struct {
	// Names has at least one name. The first is the one in replies and metrics.
	Names []string
	Model *engine.Model
	// Adapters are served as models of their own, and count in this one's metrics.
	Adapters []Adapter
}

// Adapter is a result of [engine.Model.LoadAdapter], and the name that requests call it by.
type Adapter struct {
	Name  string
	Model *engine.Model
}

// Config configures a server.
type Config struct {
	// Models are the models to serve. They stay the caller's to close.
	Models []Model
	// APIKeys are the bearer tokens that the server accepts. With none, it asks
	// for none.
	APIKeys []string
	// RateLimit is how many POST requests each key may send in a RatePeriod, at
	// once or spread out. With no keys, all clients share it. Zero is no limit.
	RateLimit int
	// RatePeriod is a minute by default.
	RatePeriod time.Duration
	// MaxConnections is how many connections may use the API at once. The default
	// is 8,192. It is lowered to what the limit on open files leaves room for.
	MaxConnections int
	// RequestMemory is how many bytes all requests may hold outside the models' caches:
	// bodies, prompts, grammars, pictures and unsent replies. Past it large requests wait, and
	// then get 429. The default is 64 MiB, or 256 MiB if a model takes pictures, or 2 GiB if
	// one is on a GPU. Stored responses may take as much again.
	RequestMemory int64
	// Seed makes a run repeatable: each prompt without a seed gets one that follows from
	// this and from its place in the order of arrival. With nil, they get random ones.
	Seed *int64
	// AllowedOrigins are the origins, such as "https://app.example", whose web
	// pages may call the API, or "*" for all. With none, CORS is off.
	AllowedOrigins []string
	// SSEKeepalive is how long a stream may be silent before it gets an empty
	// chunk. Zero is the default of 45 s, and a negative value turns it off.
	SSEKeepalive time.Duration
	// AllowedMediaDomains are the only hosts that pictures are fetched from, at
	// whatever address. With none, any host that has a public address will do.
	AllowedMediaDomains []string
	// TemplateArgs are defaults for each request's chat_template_kwargs, such as
	// "enable_thinking". Values are as in [engine.Request].
	TemplateArgs map[string]any
	// Logger receives one line for each request. The default discards them. It is
	// called from a goroutine of its own, and lines that it cannot keep up with are
	// dropped, so it never holds up a request.
	Logger *slog.Logger
	// RootPath is a prefix, such as "/llm", under which a proxy offers the server.
	// Every route is answered both with it and without.
	RootPath string
	// TracerProvider receives an OpenTelemetry span for each request to a model. Give it
	// a batching processor, since spans end on the request's goroutine. Nil is no traces.
	TracerProvider trace.TracerProvider
	// EnableAdminRoutes lets whoever has a key replace the models' weights, load and close
	// adapters, and reset the prefix caches. The files may be any that the process can read.
	EnableAdminRoutes bool
}

func (cfg Config) check() error {
	if len(cfg.Models) == 0 {
		return errors.New("there is no model to serve")
	}
	taken := map[string]bool{}
	for i, m := range cfg.Models {
		if m.Model == nil || len(m.Names) == 0 {
			return fmt.Errorf("model %d needs a loaded model and at least one name", i)
		}
		if err := checkTemplateArgs(m.Model, cfg.TemplateArgs); err != nil {
			return fmt.Errorf("default-chat-template-kwargs: %s: %w", m.Names[0], err)
		}
		names := slices.Clone(m.Names)
		for _, adapter := range m.Adapters {
			if adapter.Model == nil {
				return fmt.Errorf("the adapter %q needs a loaded model", adapter.Name)
			}
			names = append(names, adapter.Name)
		}
		for _, name := range names {
			if name == "" || !utf8.ValidString(name) {
				return fmt.Errorf("%q cannot name a model; use text that is not empty", name)
			}
			if taken[name] {
				return fmt.Errorf("the model name %q is used twice; give each model its own", name)
			}
			taken[name] = true
		}
	}
	if slices.Contains(cfg.APIKeys, "") {
		return errors.New("an API key is empty; to ask for no key, give none")
	}
	if cfg.RateLimit < 0 || cfg.RatePeriod < 0 || cfg.MaxConnections < 0 || cfg.RequestMemory < 0 {
		return errors.New("RateLimit, RatePeriod, MaxConnections and RequestMemory cannot be negative; 0 is the default")
	}
	for _, host := range cfg.AllowedMediaDomains {
		if err := hosts.Check(host); err != nil {
			return fmt.Errorf("allowed-media-domains: %w", err)
		}
	}
	return nil
}

// nameDefaults returns an ending for fingerprints, since the template's defaults change answers.
func (cfg Config) nameDefaults() string {
	if len(cfg.TemplateArgs) == 0 {
		return ""
	}
	args, _ := json.Marshal(cfg.TemplateArgs) // no template can be given what this fails on
	return fmt.Sprintf("-%08x", crc32.ChecksumIEEE(args))
}

// checkTemplateArgs refuses variables with which the template fails on a conversation
// that it can render without them.
func checkTemplateArgs(model *engine.Model, args map[string]any) error {
	hello := []engine.Message{engine.TextMessage("user", "Hello")}
	render := func(args map[string]any) error {
		_, err := model.Tokenize(context.Background(), engine.Request{Messages: hello, TemplateArgs: args})
		return err
	}
	if len(args) > 0 && render(nil) == nil {
		return render(args)
	}
	return nil
}
