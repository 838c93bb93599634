// Package seam lets package offline reach a server's parts, which the public API does not name.
package seam

import (
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// Parts takes a *server.Server. Package server sets it.
var Parts func(server any) (*catalog.Catalog, *transport.Server)
