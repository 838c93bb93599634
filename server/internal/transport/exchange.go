package transport

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/stoic-llm/stoic/engine/budget"
)

const (
	headerRequestID = "X-Request-Id"
	contentTypeJSON = "application/json"
)

// usableID matches a client's request id that is safe in a header and a log.
var usableID = regexp.MustCompile(`^[\w.:-]{1,128}$`)

// Exchange is one HTTP request and its reply. It ends when its route returns or,
// if the reply is a stream, when the stream has been written.
type Exchange struct {
	HTTP *fasthttp.RequestCtx
	// ID is the reply's X-Request-Id, which is also in the log.
	ID      string
	Arrived time.Time
	// Account pays for all that the request holds, until the exchange ends.
	Account *budget.Account
	// Key is the number of the request's API key, or 0 on a server that has none.
	Key int

	server *Server
	conn   *conn  // nil if the request came from inside the process
	given  []byte // the body of such a request
	route  Route  // zero if none matched
	log    *slog.Logger
	// charged is the part of Account that is for the body.
	charged int
	behind  time.Duration   // how far the client has fallen behind leastRate
	watched context.Context // nil until Watch
	// fromAllowedOrigin says that CORS lets the request's sender read the reply.
	fromAllowedOrigin bool
	cleanups          []func()

	// What the request's line in the log will say.
	failure error
	notes   []slog.Attr
}

func (s *Server) newExchange(ctx *fasthttp.RequestCtx) *Exchange {
	x := &Exchange{HTTP: ctx, Arrived: time.Now(), Account: s.cfg.Budget.Open(), server: s, conn: ctx.Conn().(*conn)}
	x.fromAllowedOrigin = s.cfg.Origins.Mark(ctx)
	x.ID = string(ctx.Request.Header.Peek(headerRequestID))
	if !usableID.MatchString(x.ID) {
		x.ID = rand.Text()
	}
	x.log = s.cfg.Log.With("id", x.ID)
	ctx.Response.Header.Set(headerRequestID, x.ID)
	// Setting any deadline makes fasthttp send the reply at once. It would
	// otherwise keep it until a pipelined request behind it had finished too.
	_ = ctx.SetWriteDeadline(time.Time{})
	return x
}

// Watch returns a context that ends when the client leaves, when Shutdown gives up
// waiting, or when the exchange ends. In the first two cases its cause is an [*Error].
// It carries Account. Watch reads from the connection, so call it only after ReadBody.
func (x *Exchange) Watch() context.Context {
	if x.watched != nil {
		return x.watched
	}
	ctx, cancel := context.WithCancelCause(budget.With(x.server.base, x.Account))
	x.watched = ctx
	stop := x.conn.watch(func() { cancel(errClientLeft) })
	x.Defer(func() {
		cancel(nil)
		stop()
	})
	return ctx
}

// Defer has cleanup called when the exchange ends, before its line is logged.
// Cleanups run last first.
func (x *Exchange) Defer(cleanup func()) { x.cleanups = append(x.cleanups, cleanup) }

// Failure returns the error that the client was given, or nil. It is for cleanups.
func (x *Exchange) Failure() *Error {
	if x.failure == nil {
		return nil
	}
	return shownError(x.failure)
}

// Note adds to the request's line in the log. It must not quote the request.
func (x *Exchange) Note(attrs ...slog.Attr) { x.notes = append(x.notes, attrs...) }

// Recover runs f, and turns a panic into a line in the log and an error. Unlike the
// other methods, it may be called from any goroutine.
func (x *Exchange) Recover(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			logPanic(x.log, value)
			err = errInternal
		}
	}()
	return f()
}

// SendJSON makes body the reply. The caller must not change it afterwards.
func (x *Exchange) SendJSON(body []byte) {
	x.HTTP.SetContentType(contentTypeJSON)
	x.HTTP.Response.SetBodyRaw(body)
}

// SendValue makes a value's JSON the reply. It returns nil, for a route to return.
func (x *Exchange) SendValue(value any) error {
	x.SendJSON(Marshal(value))
	return nil
}

// Marshal returns the JSON of a wire type, every value of which has one.
func Marshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// refuse makes err the reply.
func (x *Exchange) refuse(err error) {
	x.failure = err
	e := shownError(err)
	if e.retryAfter > 0 || e.Status == fasthttp.StatusTooManyRequests {
		x.HTTP.Response.Header.Set(fasthttp.HeaderRetryAfter, strconv.Itoa(max(e.retryAfter, 1)))
	}
	x.HTTP.SetStatusCode(e.Status)
	x.SendJSON(x.errorBody(e))
}

func (x *Exchange) errorBody(e *Error) []byte {
	return x.server.cfg.ErrorBody(string(x.HTTP.Path()), e)
}

// end runs the cleanups, counts the request, and logs its one line.
func (x *Exchange) end() {
	for _, cleanup := range slices.Backward(x.cleanups) {
		cleanup()
	}
	x.Account.Close()
	level, status := slog.LevelInfo, x.HTTP.Response.StatusCode()
	if x.route.Public || x.direct() {
		level = slog.LevelDebug
	}
	if e := x.Failure(); e != nil {
		status = e.Status
		if e.Param != "" {
			x.Note(slog.String("param", e.Param))
		}
		if e.Code != "" {
			x.Note(slog.String("code", e.Code))
		}
		if status == fasthttp.StatusInternalServerError {
			level = slog.LevelError
			x.Note(slog.Any("error", x.failure))
		}
	}
	x.server.cfg.Count(x.route.Path, status)
	x.log.LogAttrs(context.Background(), level, "request", append([]slog.Attr{
		slog.String("route", x.route.Path),
		slog.Int("status", status),
		slog.Duration("duration", time.Since(x.Arrived).Round(time.Millisecond)),
	}, x.notes...)...)
}
