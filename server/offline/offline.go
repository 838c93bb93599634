// Package offline answers requests with a server's own routes, inside the process and with no
// port. It is a part of `stoic run-batch` and `stoic verify`, and not an API.
package offline

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/bulk"
	"github.com/stoic-llm/stoic/server"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/seam"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// route is how a batch uses a path. Its fields replace a body's own, and change no token.
type route struct {
	fields string
	// listsTokens says that a reply has its token ids, given return_token_ids.
	listsTokens bool
}

// routes are those that generate or embed. A reply is never streamed. Nor is it stored, since
// no line may depend on another.
var routes = map[string]route{
	"/v1/chat/completions": {`"stream":false`, true},
	"/v1/completions":      {`"stream":false`, true},
	"/v1/responses":        {fields: `"stream":false,"store":false`},
	"/v1/messages":         {fields: `"stream":false`},
	"/v1/embeddings":       {},
	"/v1/rerank":           {},
	"/v2/rerank":           {},
	"/rerank":              {},
}

// CheckPath refuses a path that a batch cannot use.
func CheckPath(path string) error {
	if _, ok := routes[path]; !ok {
		return fmt.Errorf("url is %.80q; it must be one of %s", path, strings.Join(slices.Sorted(maps.Keys(routes)), ", "))
	}
	return nil
}

// Server is safe for concurrent use.
type Server struct {
	models    *catalog.Catalog
	transport *transport.Server
}

// New returns a server that answers as server.New's would.
func New(cfg server.Config) (*Server, error) {
	cfg.MaxConnections = 1 // it has none, so the limit on open files need not be reported
	public, err := server.New(cfg)
	if err != nil {
		return nil, err
	}
	s := &Server{}
	s.models, s.transport = seam.Parts(public)
	return s, nil
}

// Fingerprint returns the one in the replies of a model, which a request may leave unnamed if there is only one.
func (s *Server) Fingerprint(name string) (string, error) {
	model, err := s.models.Choose(name)
	if err != nil {
		return "", err
	}
	info := model.Info()
	if info.Task != engine.TaskGenerate { // the defaults for chats change nothing
		return info.Fingerprint, nil
	}
	return model.Fingerprint(info.Fingerprint), nil
}

// Request is a POST to a path that [CheckPath] accepts.
type Request struct {
	ID, Path string
	// Body is a JSON object, with no space around it.
	Body []byte
	// Seeds are for prompts that have none: one for each, or the last for all the rest.
	Seeds []int64
	// Now, unless it is empty, is the time for a template that is told no other.
	Now string
	// Saved is as in [bulk.Terms].
	Saved [][]int
}

// Reply is what a client would get, and more.
type Reply struct {
	Status int
	Body   []byte
	// Code and Message are those of the error, unless Status is 200. Code may be empty.
	Code, Message string

	// Seeded says that the request had no seed of its own.
	Seeded bool
	// Tokens has what each choice generated, and Shown the text of each of those.
	Tokens [][]int
	Shown  [][]Shown
	// ListsTokens says that Body has the tokens too.
	ListsTokens bool
}

// Shown is a token's text.
type Shown = generation.Shown

// Answer waits for the whole reply. If ctx ends first, that is an error's.
func (s *Server) Answer(ctx context.Context, request Request) Reply {
	use := routes[request.Path]
	served, _ := s.transport.Route(request.Path)
	if use.listsTokens {
		use.fields += `,"return_token_ids":true`
	}
	terms := &generation.Offline{Seeds: request.Seeds, Now: request.Now}
	ctx = generation.WithOffline(bulk.With(ctx, &bulk.Terms{Saved: request.Saved}), terms)
	body, failure := s.transport.Answer(ctx, served, request.ID, withFields(request.Body, use.fields))
	if failure != nil {
		return Reply{Status: failure.Status, Body: body, Code: failure.Code, Message: failure.Message}
	}
	return Reply{Status: http.StatusOK, Body: body, Seeded: terms.Seeded, Tokens: terms.Tokens, Shown: terms.Shown, ListsTokens: use.listsTokens}
}

// withFields adds fields at the end of an object, where they win over others of their names.
func withFields(object []byte, fields string) []byte {
	if fields == "" {
		return object
	}
	own := object[:len(object)-1]
	if slices.Contains(own, ':') {
		fields = "," + fields
	}
	return slices.Concat(own, []byte(fields+"}"))
}
