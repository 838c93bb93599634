package lora

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/stoic-llm/stoic/models/config"
)

// pattern is one of Python's regular expressions, for the names of modules.
type pattern struct {
	regexp *regexp2.Regexp // nil if it was refused
	field  config.Field
}

// matchLimit stops an expression that backtracks without end.
const matchLimit = 2 * time.Second

// newPattern compiles an expression that must match the whole of a name.
func newPattern(field config.Field, expression string) pattern {
	// regexp2 gives "[:" and "-[" a meaning within a class, and none to "{,n}". Python does the opposite.
	regexp, err := regexp2.Compile(`\A(?:`+strings.ReplaceAll(expression, "{,", "{0,")+`)\z`, regexp2.RE2)
	if err != nil || strings.Contains(expression, "[:") || strings.Contains(expression, "-[") {
		_ = field.Refuse("its regular expression is not valid, or not supported; name the modules plainly")
		return pattern{}
	}
	regexp.MatchTimeout = matchLimit
	return pattern{regexp, field}
}

func (p *pattern) matches(module string) bool {
	if p.regexp == nil {
		return false
	}
	found, err := p.regexp.MatchString(module)
	if err != nil {
		_ = p.field.Refuse("its regular expression takes too long; name the modules plainly")
		p.regexp = nil
	}
	return found
}

// perModule is a number that patterns may change for some modules. The first that matches counts.
type perModule struct {
	exceptions []number
	usual      number
}

type number struct {
	pattern
	value float64
}

// readPerModule reads a field, and the object of its exceptions. data is the whole config.
func readPerModule(f config.Fields, data []byte, usual, exceptions string, read func(config.Fields, string) float64) perModule {
	p, object := perModule{usual: number{pattern{field: f.Field(usual)}, read(f, usual)}}, f.Object(exceptions)
	for _, key := range keysInOrder(data, exceptions) {
		if !object.Has(key) {
			object.Refuse(key, "it must be a number")
		}
		p.exceptions = append(p.exceptions, number{newPattern(object.Field(key), `(.*\.)?(`+key+`)`), read(object, key)})
	}
	return p
}

// keysInOrder lists the keys of an object within valid JSON, as they were written.
func keysInOrder(data []byte, object string) (keys []string) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(data, &fields) // it has been parsed before
	decoder := json.NewDecoder(bytes.NewReader(fields[object]))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil
	}
	for {
		token, _ := decoder.Token()
		key, isKey := token.(string)
		if !isKey || decoder.Decode(new(json.RawMessage)) != nil {
			return keys
		}
		keys = append(keys, key)
	}
}

func (p perModule) of(module string) number {
	for i := range p.exceptions {
		if p.exceptions[i].matches(module) {
			return p.exceptions[i]
		}
	}
	return p.usual
}

// targets are the modules that a config gives an adapter. PEFT skips the tensors of any other.
type targets struct {
	included, excluded selection
	all                bool
	layers             []int // empty for all
}

// selection is an expression for whole names, or a list of names and their ends.
type selection struct {
	pattern
	names []string
}

func readTargets(f config.Fields) targets {
	t := targets{included: readSelection(f, "target_modules"), excluded: readSelection(f, "exclude_modules")}
	text, _ := f.Value("target_modules").(string)
	t.all = !f.Has("target_modules") || strings.EqualFold(text, "all-linear")
	if _, isList := f.Numbers("layers_to_transform"); isList {
		t.layers = f.Integers("layers_to_transform", nil, 0, math.MaxInt32)
	} else if f.Has("layers_to_transform") {
		t.layers = []int{f.Integer("layers_to_transform", 0, 0, math.MaxInt32)}
	}
	return t
}

func readSelection(f config.Fields, name string) selection {
	if expression, ok := f.Value(name).(string); ok {
		return selection{pattern: newPattern(f.Field(name), expression)}
	}
	return selection{names: f.Texts(name)}
}

func (s *selection) has(module string) bool {
	return s.matches(module) || slices.ContainsFunc(s.names, func(name string) bool { return strings.HasSuffix("."+module, "."+name) })
}

// omits names the field that leaves out a module of a layer, or returns "".
func (t *targets) omits(module string, layer int) string {
	switch {
	case t.excluded.has(module):
		return "exclude_modules"
	case !t.all && !t.included.has(module):
		return "target_modules"
	case len(t.layers) > 0 && !slices.Contains(t.layers, layer) && !slices.Contains(t.included.names, module):
		return "layers_to_transform"
	}
	return ""
}
