// Package dialects lists the APIs that the server speaks, and knows which of them a path belongs to.
package dialects

import (
	"slices"
	"strings"

	"github.com/stoic-llm/stoic/server/internal/admin"
	"github.com/stoic-llm/stoic/server/internal/anthropic"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/openai"
	"github.com/stoic-llm/stoic/server/internal/responses"
	"github.com/stoic-llm/stoic/server/internal/retrieval"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// Routes returns those of every dialect. storeBytes limits the responses that are kept.
func Routes(models *catalog.Catalog, service *generation.Service, storeBytes int64) []transport.Route {
	return slices.Concat(openai.Routes(models, service), responses.Routes(models, service, storeBytes), anthropic.Routes(models, service),
		retrieval.Routes(models, service))
}

// ErrorBody returns an error in the shape that a client of this path expects, even if the path
// has a proxy's prefix or matches no route.
func ErrorBody(path string, e *transport.Error) []byte {
	if strings.Contains(path, anthropic.Path) {
		return anthropic.ErrorBody(e)
	}
	return admin.ErrorBody(path, e, openai.ErrorBody(e))
}
