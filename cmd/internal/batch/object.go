package batch

import (
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// object is a JSON object. A struct would match names whatever their case, so that verify could
// check a "Body" while every other reader of the file takes the "body" beside it.
type object map[string]json.RawMessage

// parseLine returns the object on a line that may have limit bytes.
func parseLine(l line, limit int) (o object, err error) {
	if l.tooLong {
		return nil, fmt.Errorf("it is over the limit of %d MiB", limit>>20)
	}
	err = json.Unmarshal(l.text, &o)
	switch syntax, invalid := errors.AsType[*json.SyntaxError](err); {
	case invalid:
		return nil, fmt.Errorf("it is not valid JSON: %w, at byte %d", syntax, syntax.Offset)
	case o == nil:
		return nil, errors.New("it is not a JSON object")
	case !utf8.Valid(l.text):
		return o, errors.New("it is not UTF-8; save the file as UTF-8")
	}
	return o, nil
}

// has says whether a field is there, and not null.
func (o object) has(name string) bool { return o[name] != nil && string(o[name]) != "null" }

// field returns the zero value if the field is absent or has another type.
func field[T any](o object, name string) (value T) {
	if json.Unmarshal(o[name], &value) != nil {
		return *new(T)
	}
	return value
}
