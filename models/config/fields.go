package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/stoic-llm/stoic/models/modelfile"
)

// Fields is a JSON object in a config file, or a GGUF file's metadata. Its getters
// return their fallback for a field that is absent or null. They return it for a
// bad value too, and keep the first such error, so a reader checks Err once, at
// its end.
type Fields struct {
	path   string
	prefix string // of a nested object's field names
	values map[string]any
	// keys has the file's own name for each field that was translated, and original
	// the object that holds those.
	keys     map[string]string
	original *Fields
	err      *error // shared with nested objects
}

// Read reads a file that holds a JSON object. The error matches fs.ErrNotExist if
// there is no such file.
func Read(path string) (Fields, error) {
	data, err := modelfile.ReadText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Fields{}, fmt.Errorf("%w; give a model's folder, as transformers saves it", err)
	} else if err != nil {
		return Fields{}, err
	}
	fields, err := Parse(path, data)
	return fields, modelfile.ExplainJSON(err, data)
}

// Parse is Read for a file's content.
func Parse(path string, data []byte) (Fields, error) {
	var value any
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		line := 1 + bytes.Count(data[:syntax.Offset], []byte("\n"))
		return Fields{}, fmt.Errorf("%s: is not valid JSON near line %d: %w", path, line, syntax)
	}
	// Numbers stay as written, so that one beyond float64 is blamed on its field.
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	values, ok := value.(map[string]any)
	if err != nil || !ok {
		return Fields{}, fmt.Errorf("%s: must hold a JSON object", path)
	}
	return Fields{path: path, values: values, err: new(error)}, nil
}

// Err returns the first refusal of any field of the file.
func (f Fields) Err() error { return *f.err }

// Refuse records that a field's value is bad, and why.
func (f Fields) Refuse(name, format string, args ...any) {
	if *f.err != nil {
		return
	}
	if key, ok := f.keys[name]; ok {
		f.original.Refuse(key, format, args...)
		return
	}
	shown := "missing"
	if value, ok := f.values[name]; ok {
		shown = show(value)
	}
	*f.err = fmt.Errorf("%s: %s%s is %s; %s", f.path, f.prefix, printable(name), shown, fmt.Sprintf(format, args...))
}

// printable quotes a field's name if it needs that, as one that the file chose may.
func printable(name string) string {
	if len(name) > 100 || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Sprintf("%.100q", name)
	}
	return name
}

// show spells a value briefly, with nothing that a terminal would act on.
func show(value any) string {
	switch value := value.(type) {
	case nil:
		return "null"
	case string:
		return fmt.Sprintf("%.60q", value)
	case map[string]any:
		return "an object"
	case []any:
		if len(value) > 4 {
			return fmt.Sprintf("a list of %d", len(value))
		}
		shown := make([]string, len(value))
		for i, item := range value {
			shown[i] = show(item)
		}
		return fmt.Sprintf("%.100s", fmt.Sprint(shown))
	default:
		return fmt.Sprintf("%.60s", fmt.Sprint(value))
	}
}

// Has says whether a field is there, and not null.
func (f Fields) Has(name string) bool { return f.values[name] != nil }

// Names lists the fields, sorted.
func (f Fields) Names() []string { return slices.Sorted(maps.Keys(f.values)) }

// Value returns a field that may have several types, as encoding/json decodes it with UseNumber.
func (f Fields) Value(name string) any { return f.values[name] }

// Null tells an explicit null from an absent field.
func (f Fields) Null(name string) bool {
	value, ok := f.values[name]
	return ok && value == nil
}

func get[T any](f Fields, name string, fallback T, kind string) T {
	if value, ok := f.values[name].(T); ok {
		return value
	}
	if f.Has(name) {
		f.Refuse(name, "it must be %s", kind)
	}
	return fallback
}

// Flag reads a boolean.
func (f Fields) Flag(name string, fallback bool) bool {
	return get(f, name, fallback, "true or false")
}

// Text reads a string.
func (f Fields) Text(name, fallback string) string {
	return get(f, name, fallback, "a string")
}

// Texts reads a list of strings.
func (f Fields) Texts(name string) []string {
	list := get[[]any](f, name, nil, "a list of strings")
	if list == nil {
		return nil
	}
	texts := make([]string, len(list))
	for i, item := range list {
		var ok bool
		if texts[i], ok = item.(string); !ok {
			f.Refuse(name, "it must be a list of strings")
		}
	}
	return texts
}

// Object returns a nested object, which is empty if there is none.
func (f Fields) Object(name string) Fields {
	if ofAnotherFile, ok := f.values[name].(Fields); ok {
		return ofAnotherFile
	}
	return Fields{path: f.path, prefix: f.prefix + printable(name) + ".", values: get[map[string]any](f, name, nil, "an object"), err: f.err}
}

// Number reads a number from low to high.
func (f Fields) Number(name string, fallback, low, high float64) float64 {
	if x, ok := numberIn(f.values[name], low, high); ok {
		return x
	}
	if f.Has(name) {
		f.Refuse(name, "it must be a number from %g to %g", low, high)
	}
	return fallback
}

// Integer reads a whole number from low to high.
func (f Fields) Integer(name string, fallback, low, high int) int {
	if n, ok := integerIn(f.values[name], low, high); ok {
		return n
	}
	if f.Has(name) {
		f.Refuse(name, "it must be a whole number from %d to %d", low, high)
	}
	return fallback
}

// Integers reads a list of whole numbers from low to high.
func (f Fields) Integers(name string, fallback []int, low, high int) []int {
	list := get[[]any](f, name, nil, "a list of whole numbers")
	if list == nil {
		return fallback
	}
	numbers := make([]int, len(list))
	for i, item := range list {
		var ok bool
		if numbers[i], ok = integerIn(item, low, high); !ok {
			f.Refuse(name, "it must be a list of whole numbers from %d to %d", low, high)
			return fallback
		}
	}
	return numbers
}

// Numbers reads one number, or a list of them, and says which it was. It refuses
// nothing: the result is nil for any other value.
func (f Fields) Numbers(name string) (numbers []float64, isList bool) {
	list, isList := f.values[name].([]any)
	if !isList {
		list = []any{f.values[name]}
	}
	for _, item := range list {
		x, ok := numberIn(item, -math.MaxFloat32, math.MaxFloat32)
		if !ok {
			return nil, isList
		}
		numbers = append(numbers, x)
	}
	return numbers, isList
}

// tokens reads one token id, or a list of them.
func (f Fields) tokens(name string, vocabulary int) []int32 {
	list, ok := f.values[name].([]any)
	if !ok && f.Has(name) {
		list = []any{f.values[name]}
	}
	var ids []int32
	for _, item := range list {
		id, ok := integerIn(item, 0, vocabulary-1)
		if !ok {
			f.Refuse(name, "it must be a token id from 0 to %d, or a list of them", vocabulary-1)
		}
		ids = append(ids, int32(id))
	}
	return ids
}

func numberIn(value any, low, high float64) (float64, bool) {
	text, _ := value.(json.Number)
	x, err := strconv.ParseFloat(string(text), 64)
	return x, err == nil && low <= x && x <= high
}

func integerIn(value any, low, high int) (int, bool) {
	x, ok := numberIn(value, float64(low), float64(high))
	if !ok || x != math.Trunc(x) {
		return 0, false
	}
	return int(x), true
}
