package transport

import (
	"context"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/stoic-llm/stoic/engine/budget"
)

// Answer has a route answer a request from inside the process, which needs no connection, key or
// slot. The request must not ask for a stream. Its work ends with ctx, whose values the route sees.
// If it fails, the reply is the error's body.
func (s *Server) Answer(ctx context.Context, route Route, id string, body []byte) (reply []byte, failure *Error) {
	x := &Exchange{
		HTTP: new(fasthttp.RequestCtx), ID: id, Arrived: time.Now(), Account: s.cfg.Budget.Open(),
		server: s, route: route, log: s.cfg.Log.With("id", id), given: body,
	}
	x.HTTP.Request.SetRequestURI(route.Path)
	ctx, cancel := context.WithCancel(budget.With(ctx, x.Account))
	x.watched = ctx
	x.Defer(cancel)
	defer x.end()
	if err := x.Recover(func() error { return route.Serve(x) }); err != nil {
		x.refuse(err)
	}
	return x.HTTP.Response.Body(), x.Failure()
}

// Route returns the route for POST at a path.
func (s *Server) Route(path string) (_ Route, found bool) {
	for _, route := range s.cfg.Routes {
		if route.Method == fasthttp.MethodPost && route.Path == path {
			return route, true
		}
	}
	return Route{}, false
}

// direct says that the exchange came through Answer.
func (x *Exchange) direct() bool { return x.conn == nil }

// takeGiven is ReadBody for such an exchange.
func (x *Exchange) takeGiven() ([]byte, error) {
	if len(x.given) > x.server.cfg.MaxBodyBytes {
		return nil, x.server.bodyTooLarge()
	}
	return x.given, x.chargeBody(bodyCopies * len(x.given))
}
