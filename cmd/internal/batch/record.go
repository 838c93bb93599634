package batch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

const (
	// version is that of the field "stoic".
	version = 1
	// maxRecordBytes is more than a server lets an unstreamed reply take by default.
	maxRecordBytes = 1 << 30

	idPrefix = "batch_req_"
	// recordStart is how every line that we write begins.
	recordStart = `{"id":"` + idPrefix
)

// wireRecord is a line of the output: OpenAI's, and one more field.
type wireRecord struct {
	ID       string        `json:"id"`
	CustomID string        `json:"custom_id"`
	Response *wireResponse `json:"response"`
	Error    *wireError    `json:"error"`
	Stoic    wireOrigin    `json:"stoic"`
}

type wireResponse struct {
	Status    int             `json:"status_code"`
	RequestID string          `json:"request_id"`
	Body      json.RawMessage `json:"body"`
}

type wireError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// wireOrigin says how a record came about.
type wireOrigin struct {
	Version int `json:"version"`
	// Seed and Now are the batch's. A request may have had its own.
	Seed int64  `json:"seed"`
	Now  string `json:"now"`
	// A result has the digest of its request, and an error the number of its line.
	Request string `json:"request,omitzero"`
	Line    int64  `json:"line,omitzero"`
	// Tokens has those of each choice, if the body has no place for them.
	Tokens [][]int `json:"token_ids,omitzero"`
}

// marshal returns the record's line, with its line feed.
func (w *wireRecord) marshal() ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(w)
	return text.Bytes(), err
}

// record is a line of an output, which another program may have written.
type record struct {
	customID string
	// failure is empty for a result, which has a body.
	failure string
	body    object
	origin  *wireOrigin // nil unless run-batch wrote it
}

// errNewer is for a file that a later Stoic wrote.
var errNewer = errors.New("a newer Stoic wrote it; use that one")

func parseRecord(l line) (r record, err error) {
	o, err := parseLine(l, maxRecordBytes)
	if err != nil {
		return r, err
	}
	if o["custom_id"] == nil || !o.has("response") && !o.has("error") {
		return r, errors.New("it needs a custom_id, and a response or an error")
	}
	if o.has("stoic") {
		if r.origin, err = parseOrigin(field[object](o, "stoic")); err != nil {
			return r, err
		}
	}
	response := field[object](o, "response")
	r.customID, r.body = field[string](o, "custom_id"), field[object](response, "body")
	if status := field[*int](response, "status_code"); o.has("error") || status != nil && *status != http.StatusOK {
		r.failure = cmp.Or(field[wireError](o, "error").Message, field[string](o, "error"), field[wireError](r.body, "error").Message, "it gives no cause")
	} else if r.body == nil {
		return r, errors.New("its response has no body")
	}
	return r, nil
}

func parseOrigin(o object) (*wireOrigin, error) {
	w := &wireOrigin{
		Version: field[int](o, "version"), Seed: field[int64](o, "seed"), Now: field[string](o, "now"),
		Request: field[string](o, "request"), Line: field[int64](o, "line"), Tokens: field[[][]int](o, "token_ids"),
	}
	switch {
	case w.Version > version:
		return nil, fmt.Errorf("its format has version %d, so %w", w.Version, errNewer)
	case w.Version < 1 || w.Tokens == nil && o.has("token_ids"):
		return nil, errors.New(`its field "stoic" is damaged`)
	}
	return w, nil
}

func (r record) fingerprint() string { return field[string](r.body, "system_fingerprint") }
