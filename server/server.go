// Package server serves the models of an engine through OpenAI's and Anthropic's APIs.
//
// It keeps these invariants:
//
//   - Whatever can be refused is refused before the status line, and every
//     error, however early, has the shape of the API that was asked.
//   - A streamed reply and an unstreamed one are written by the same code from
//     the same events, so they agree.
//   - A request's work ends when its client leaves.
//   - No prompt, picture, URL or reply reaches the log or a trace.
//   - No request waits for the log.
//   - Connections and waiting requests are bounded. All else that requests hold or
//     compute outside a model's steps draws on one budget.
package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/engine/logqueue"
	"github.com/stoic-llm/stoic/server/hosts"
	"github.com/stoic-llm/stoic/server/internal/admin"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/cors"
	"github.com/stoic-llm/stoic/server/internal/dialects"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/media"
	"github.com/stoic-llm/stoic/server/internal/metrics"
	"github.com/stoic-llm/stoic/server/internal/seam"
	"github.com/stoic-llm/stoic/server/internal/tracing"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

const (
	defaultConnections = 8192
	defaultKeepalive   = 45 * time.Second

	maxBodyBytes = 16 << 20
	// maxPictureBodyBytes replaces maxBodyBytes on a server that takes pictures.
	maxPictureBodyBytes = 64 << 20

	// These are the defaults of RequestMemory. A GPU runs many more requests at once than a
	// CPU, and with larger pictures.
	textMemory, pictureMemory, gpuMemory = 64 << 20, 256 << 20, 2 << 30
	// memoryPatience is how long a request may wait for memory. It leaves half of the time
	// that a client has to send its body.
	memoryPatience = time.Minute

	writeTimeout = time.Minute
	slowAfter    = 10 * time.Second
	// evictAfter is how long uvicorn keeps an idle connection, so clients cope with it.
	evictAfter = 5 * time.Second
)

// Server is an HTTP server. Make one with [New].
type Server struct {
	models    *catalog.Catalog
	metrics   *metrics.Registry
	transport *transport.Server
	log       *slog.Logger
}

func init() {
	seam.Parts = func(server any) (*catalog.Catalog, *transport.Server) {
		s := server.(*Server)
		return s.models, s.transport
	}
}

// New returns a server that is ready for [Server.Serve].
func New(cfg Config) (*Server, error) { return newServer(cfg, transport.New) }

// newServer lets tests change the limits that Config does not offer.
func newServer(cfg Config, newTransport func(transport.Config) *transport.Server) (*Server, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	origins, err := cors.New(cfg.AllowedOrigins)
	if err != nil {
		return nil, fmt.Errorf("allowed-origins: %w", err)
	}
	root, err := hosts.ParseRootPath(cfg.RootPath)
	if err != nil {
		return nil, fmt.Errorf("root-path: %w", err)
	}

	s := &Server{models: &catalog.Catalog{Created: time.Now()}, log: logqueue.Wrap(cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)))}
	s.metrics = metrics.New(func() int { return s.transport.Stats().Connections })
	bodyBytes, requestMemory := maxBodyBytes, int64(textMemory)
	for _, m := range cfg.Models {
		served := &catalog.Model{Model: m.Model, Names: slices.Clone(m.Names), Defaults: cfg.nameDefaults(), Metrics: s.metrics.AddModel(m.Names[0], m.Model)}
		s.models.Add(served)
		for _, adapter := range m.Adapters {
			s.models.AddAdapter(served, adapter.Model, adapter.Name)
		}
		if m.Model.Info().MaxPixels > 0 {
			bodyBytes, requestMemory = maxPictureBodyBytes, max(requestMemory, pictureMemory)
		}
		if !strings.HasPrefix(m.Model.Info().Device, "cpu") {
			requestMemory = gpuMemory
		}
	}
	requestMemory = cmp.Or(cfg.RequestMemory, requestMemory)
	service := &generation.Service{Fetcher: media.NewFetcher(cfg.AllowedMediaDomains), TemplateArgs: maps.Clone(cfg.TemplateArgs)}
	service.Tracer = tracing.New(cfg.TracerProvider)
	if cfg.Seed != nil {
		service.Seed = new(*cfg.Seed)
	}

	routes := slices.Concat(dialects.Routes(s.models, service, requestMemory), s.publicRoutes())
	if cfg.EnableAdminRoutes {
		routes = append(routes, admin.Routes(s.models)...)
		if len(cfg.APIKeys) == 0 {
			s.log.Warn("the admin routes need no key, so whoever reaches the server can change its models; give --api-key")
		}
	}

	s.transport = newTransport(transport.Config{
		Routes:         routes,
		RootPath:       root,
		ErrorBody:      dialects.ErrorBody,
		Keys:           transport.NewKeyring(cfg.APIKeys, cfg.RateLimit, cmp.Or(cfg.RatePeriod, time.Minute)),
		Origins:        origins,
		MaxConnections: cmp.Or(cfg.MaxConnections, defaultConnections),
		EvictAfter:     evictAfter,
		MaxBodyBytes:   bodyBytes,
		Budget:         budget.New(requestMemory, memoryPatience),
		SlowAfter:      slowAfter,
		WriteTimeout:   writeTimeout,
		Keepalive:      cmp.Or(cfg.SSEKeepalive, defaultKeepalive),
		Log:            s.log,
		Count:          s.metrics.CountRequest,
	})
	return s, nil
}

// Serve answers the connections of ln, and closes it when it returns. For HTTPS,
// give it a listener from [crypto/tls.NewListener]. It returns nil once
// [Server.Shutdown] has stopped accepting; wait for that to return too.
func (s *Server) Serve(ln net.Listener) error { return s.transport.Serve(ln) }

// Shutdown drains the server. From the call on, /health and new requests get 503,
// while those in flight go on. If ctx ends before they do, it ends each with an
// error, and returns ctx's error. Either way, every connection is closed when it
// returns, and the logger has had its lines unless that took over half a second.
func (s *Server) Shutdown(ctx context.Context) error {
	defer logqueue.Flush(s.log)
	return s.transport.Shutdown(ctx)
}
