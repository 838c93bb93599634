package transport

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/valyala/fasthttp"
)

// ReadBody returns the request's body, inflated. The body is charged to
// the request's account until ReleaseBody is called or the exchange ends.
func (x *Exchange) ReadBody() ([]byte, error) {
	if x.direct() {
		return x.takeGiven()
	}
	data, err := x.receive()
	if err != nil {
		return nil, err
	}
	x.Watch() // from here on, a wait for memory ends when the client leaves
	return x.inflate(data)
}

// chargeBody sets how much memory the request's body takes, with whatever has been
// made from it. To raise that, it may wait as Take does.
func (x *Exchange) chargeBody(bytes int) error {
	if bytes <= x.charged {
		x.Account.Give(int64(x.charged - bytes))
	} else if err := x.Take(bytes - x.charged); err != nil {
		return err
	}
	x.charged = bytes
	return nil
}

// ChargeValues adds to the body's charge for what is made of it besides strings.
func (x *Exchange) ChargeValues(bytes int) error { return x.chargeBody(x.charged + bytes) }

// ReleaseBody returns the body's memory to the budget.
func (x *Exchange) ReleaseBody() {
	_ = x.chargeBody(0) // lowering a charge cannot fail
}

// bodyCopies is how many times its size a body takes: as it came, as UTF-8, and as the
// strings that are made of it.
const bodyCopies = 3

// receive grows its buffer as the body comes, so that a Content-Length which a client
// claims and does not send takes little from the budget. It does so in few steps, so
// that a request which waits for memory holds little.
func (x *Exchange) receive() ([]byte, error) {
	s := x.server
	stream, length := x.HTTP.RequestBodyStream(), x.HTTP.Request.Header.ContentLength()
	if stream == nil {
		return nil, nil
	}
	// The extra byte leaves room to see the body's end, or that it is too large.
	const first, growth = 4 << 10, 4
	largest, second := s.cfg.MaxBodyBytes+1, growth*first
	if length >= 0 {
		largest, second = min(largest, length+1), 1<<20
	}
	var data []byte
	for {
		if len(data) == cap(data) {
			size := min(first, largest)
			if len(data) > 0 {
				size = min(max(growth*len(data), second), largest)
			}
			if err := x.chargeBody(bodyCopies * size); err != nil {
				return nil, err
			}
			data = append(make([]byte, 0, size), data...)
		}
		n, err := x.pace(func() (int, error) { return stream.Read(data[len(data):cap(data)]) }, x.conn.SetReadDeadline)
		data = data[:len(data)+n]
		switch ended := errors.Is(err, io.EOF); {
		case len(data) > s.cfg.MaxBodyBytes:
			return nil, s.bodyTooLarge()
		case ended && len(data) < length:
			return nil, s.unreadable(io.ErrUnexpectedEOF)
		case ended:
			x.conn.unread = false
			return data, nil
		case errors.Is(err, errTooSlow):
			return nil, err
		case err != nil:
			return nil, s.unreadable(err)
		}
	}
}

func (x *Exchange) inflate(data []byte) ([]byte, error) {
	s := x.server
	encoding := strings.ToLower(string(x.HTTP.Request.Header.ContentEncoding()))
	switch encoding {
	case "", "identity":
		return data, nil
	case "x-gzip":
		encoding = "gzip"
	}
	var packed fasthttp.Request
	packed.Header.SetContentEncoding(encoding)
	packed.SetBodyRaw(data)
	// The inflated size is unknown, so room is paid for in steps, and each step starts afresh.
	const growth, decoderBytes = 8, 256 << 10
	var inflated []byte
	var err error
	for limit := max(growth*len(data), 8<<10); ; limit *= growth {
		limit = min(limit, s.cfg.MaxBodyBytes)
		if err := x.chargeBody(cap(data) + bodyCopies*limit); err != nil {
			return nil, err
		}
		if err := x.Work(decoderBytes+2*limit, func() error {
			inflated, err = packed.BodyUncompressedWithLimit(limit)
			return nil
		}); err != nil {
			return nil, err
		}
		if !errors.Is(err, fasthttp.ErrBodyTooLarge) || limit == s.cfg.MaxBodyBytes {
			break
		}
	}
	switch {
	case errors.Is(err, fasthttp.ErrBodyTooLarge):
		return nil, s.bodyTooLarge()
	case errors.Is(err, fasthttp.ErrContentEncodingUnsupported):
		return nil, &Error{Status: fasthttp.StatusUnsupportedMediaType, Code: "unsupported_encoding",
			Message: fmt.Sprintf("Content-Encoding %.40q is not supported; use gzip, deflate, br, zstd or none", encoding)}
	case err != nil:
		return nil, BadRequest("", "the body is not what its Content-Encoding says: %v", err)
	}
	return inflated, x.chargeBody(bodyCopies * len(inflated))
}
