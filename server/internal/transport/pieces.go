package transport

import (
	"errors"
	"io"
	"iter"
)

// bufferBytes is how much of a reply that comes in pieces is gathered for one write.
const bufferBytes = 64 << 10

// SendJSONPieces is SendJSON for a body that may be too large to hold. Unless it is short,
// each piece is asked for only once the client has read those before it. The route must then
// return nil.
func (x *Exchange) SendJSONPieces(pieces iter.Seq[[]byte]) {
	next, stop := iter.Pull(pieces)
	x.Defer(stop)
	var buffer []byte
	more := true
	fill := func() error {
		for buffer = buffer[:0]; more && (len(buffer) < bufferBytes || x.direct()); {
			var piece []byte
			piece, more = next()
			buffer = append(buffer, piece...)
		}
		return nil
	}
	_ = fill()
	if !more {
		x.SendJSON(buffer)
		return
	}

	x.HTTP.SetContentType(contentTypeJSON)
	x.sendLater(func(out io.Writer) error {
		// The status has gone, so a failure can only break the body off.
		x.failure = x.Recover(func() error {
			for len(buffer) > 0 {
				if _, err := out.Write(buffer); err != nil {
					return whyLost(err)
				}
				if err := x.Work(2*bufferBytes, fill); err != nil {
					return err
				}
			}
			return nil
		})
		return x.failure
	})
}

// sendLater has write make a body of unknown length. It may run after the route has
// returned, or never if the client has gone. Each of its writes is one HTTP chunk.
func (x *Exchange) sendLater(write func(io.Writer) error) {
	response := &x.HTTP.Response
	if x.HTTP.Request.Header.IsHTTP11() {
		response.ImmediateHeaderFlush = true
		response.SetBodyStream(&laterBody{x, write}, -1)
		return
	}

	// fasthttp would send chunks, which HTTP/1.0 lacks: there, a body of unknown length
	// ends when the connection does. So the whole reply is written here, and the
	// connection is dropped before fasthttp can write another.
	defer x.conn.drop()
	response.SetConnectionClose()
	if _, err := x.conn.Write(response.Header.Header()); err != nil {
		x.failure = whyLost(err)
		return
	}
	_ = write(pacedWriter{x, x.conn}) // it records its own failure
}

// laterBody is such a body as fasthttp wants it.
type laterBody struct {
	exchange *Exchange
	write    func(io.Writer) error
}

// SupportsBodyWriteTo makes fasthttp call WriteTo, since Read would split events.
func (b *laterBody) SupportsBodyWriteTo() bool { return true }

func (b *laterBody) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

// WriteTo counts no bytes, since fasthttp reads the count only for a body of known length.
func (b *laterBody) WriteTo(out io.Writer) (int64, error) {
	return 0, b.write(pacedWriter{b.exchange, out})
}

// Close is called by fasthttp, even if it never called WriteTo.
func (b *laterBody) Close() error {
	b.exchange.end()
	return nil
}
