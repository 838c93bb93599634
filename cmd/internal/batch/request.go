package batch

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/stoic-llm/stoic/server/offline"
)

// maxRequestBytes has room for the largest body that a server takes.
const maxRequestBytes = 65 << 20

// request is a line of the input.
type request struct {
	line     int64
	customID string // empty if it has none
	url      string
	body     json.RawMessage
	model    string // empty if the body names none
	choices  int    // for each prompt
	// problem says why it cannot be run, if it cannot.
	problem error
}

func parseRequest(l line) request {
	o, err := parseLine(l, maxRequestBytes)
	r := request{line: l.number, customID: field[string](o, "custom_id"), url: field[string](o, "url"), body: o["body"]}
	body := field[object](o, "body")
	r.model, r.choices = field[string](body, "model"), max(int(field[float64](body, "n")), 1)
	switch {
	case err != nil:
		r.problem = err
	case r.customID == "":
		r.problem = errors.New("custom_id must be a string that is not empty")
	case o.has("method") && !strings.EqualFold(field[string](o, "method"), http.MethodPost):
		r.problem = errors.New("method must be POST")
	case r.url == "":
		r.problem = errors.New(`url must be a string such as "/v1/chat/completions"`)
	case body == nil:
		r.problem = errors.New("body must be a JSON object")
	case r.url == "/v1/responses" && body.has("previous_response_id"):
		r.problem = errors.New("previous_response_id cannot be used, since a batch stores no responses; send the whole conversation as input")
	default:
		r.problem = offline.CheckPath(r.url)
	}
	return r
}

// digest identifies what a request asks for. Spaces and the escaping of characters do not count,
// since tools that save a file again change those. The order of keys does, as it does in a schema.
func (r request) digest() string {
	var compact bytes.Buffer
	_ = json.Compact(&compact, r.body) // it has been parsed
	sum := sha256.New()
	fmt.Fprint(sum, r.url, " ")
	for rest := compact.Bytes(); len(rest) > 0; {
		var between []byte
		var found bool
		between, rest, found = bytes.Cut(rest, []byte(`"`))
		sum.Write(between)
		if found {
			var text []byte
			text, rest = cutText(rest)
			fmt.Fprintf(sum, `"%d:`, len(text))
			sum.Write(text)
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// cutText takes valid JSON from just after a string's opening quote. It returns the string's value, and what follows it.
func cutText(data []byte) (text, rest []byte) {
	end, escaped := 0, false
	for ; data[end] != '"'; end++ {
		if data[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	if !escaped {
		return data[:end], data[end+1:]
	}
	var value string
	_ = json.Unmarshal(append([]byte(`"`), data[:end+1]...), &value)
	return []byte(value), data[end+1:]
}

// id is a function of the custom_id, so that runs differ in as little as they can.
func (r request) id() string {
	name := r.customID
	if r.problem != nil { // its custom_id may be missing, or another line's
		name = fmt.Sprintf("\x00%d", r.line)
	}
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:12])
}

// seed is for a request without one. It is below 2^53, so that JavaScript keeps it.
func (r request) seed(batchSeed int64) int64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s", batchSeed, r.customID))
	return int64(binary.BigEndian.Uint64(sum[:]) % (1 << 53))
}
