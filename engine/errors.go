package engine

import (
	"errors"
	"fmt"
)

var (
	// ErrInvalidRequest matches every [RequestError].
	ErrInvalidRequest = errors.New("invalid request")
	// ErrContextLength matches the [RequestError] of a prompt that does not fit.
	ErrContextLength = errors.New("context length exceeded")
	// ErrQueueFull refuses a request while MaxQueue others wait, or while others hold
	// the memory that it needs. It also ends a stream whose unread tokens find no room in that
	// memory. Try the request later.
	ErrQueueFull = errors.New("too many requests are waiting; try again later")
	// ErrDevice ends the requests of a step that the device could not compute.
	ErrDevice = errors.New("the device failed")
	// ErrClosed comes from an engine, model or stream that has been closed.
	ErrClosed = errors.New("closed")
)

var (
	errEngineClosed  = fmt.Errorf("the engine is %w", ErrClosed)
	errModelClosed   = fmt.Errorf("the model is %w", ErrClosed)
	errAdapterClosed = fmt.Errorf("the adapter is %w", ErrClosed)
	errStreamClosed  = fmt.Errorf("the stream is %w", ErrClosed)
)

// RequestError refuses a request that can never succeed as it stands.
type RequestError struct {
	// Param names the option at fault as the OpenAI API spells it: "top_p".
	Param string
	// Message says what was wrong.
	Message string

	tooLong bool
}

func (e *RequestError) Error() string { return e.Message }

// Is matches [ErrInvalidRequest], and [ErrContextLength] where that is the cause.
func (e *RequestError) Is(target error) bool {
	return target == ErrInvalidRequest || e.tooLong && target == ErrContextLength
}
