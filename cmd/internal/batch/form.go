package batch

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
)

// checkForm refuses a file whose first line shows that it is not JSONL at all. Each of its
// lines would otherwise get an error that hides the cause.
func (s *source) checkForm(first line) error {
	refuse := func(cause string) error { return fmt.Errorf("%s is not JSONL: %s", s.name, cause) }
	for magic, kind := range map[string]string{"PK\x03\x04": "a zip archive", "\x28\xb5\x2f\xfd": "zstd", "\xfd7zXZ": "xz", "BZh": "bzip2", "PAR1": "Parquet"} {
		if bytes.HasPrefix(first.text, []byte(magic)) {
			return refuse("it is " + kind + "; unpack it, since only gzip is read as it is")
		}
	}
	switch {
	case bytes.IndexByte(first.text[:min(len(first.text), 8)], 0) >= 0:
		return refuse("it holds NUL bytes, as UTF-32 does, or UTF-16 without a byte order mark; save it as UTF-8")
	case bytes.HasPrefix(first.text, []byte("[")):
		return refuse("it is a JSON array; put each item on a line of its own, as jq -c '.[]' does")
	case json.Valid(first.text):
		return nil
	case bytes.Contains(first.text, []byte("}\r")):
		return refuse("its lines end with a carriage return alone; end them with a line feed")
	}
	var value json.RawMessage
	if json.NewDecoder(io.NewSectionReader(s, first.Offset, maxRequestBytes)).Decode(&value) == nil && int64(len(value)) > first.Length {
		return refuse("its first object takes several lines; put each on one, as jq -c . does")
	}
	return nil
}
