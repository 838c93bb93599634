package config

import (
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/stoic-llm/stoic/models/modelfile"
)

// The values of quant_method that are supported.
const (
	AWQ        = "awq"
	GPTQ       = "gptq"
	FP8        = "fp8"
	FBGEMM     = "fbgemm_fp8"
	Compressed = "compressed-tensors"
	ModelOpt   = "modelopt"
)

const (
	// groupUnit divides every size of group, since a device's blocks have at least so many weights.
	groupUnit   = 32
	nvfp4Group  = 16
	otherModels = "or use the model's GGUF, bfloat16 or float16 release"
)

// Scheme is a way to quantise a matrix: as levels of a few bits, and a scale for each block of them.
type Scheme struct {
	// Bits is 4 or 8.
	Bits int
	// Float says that a level is an E4M3 number, or with 4 bits that the scheme is NVFP4.
	Float bool
	// Height and Width are a block's outputs and inputs. Zero stands for all of them.
	Height, Width int
	// Symmetric says that the zero of every block is the middle level.
	Symmetric bool
	// Ordered says that a block's inputs need not be neighbours.
	Ordered bool
}

// Quantization is what a folder's config says of its quantised matrices. The zero
// value is that of a model without any.
type Quantization struct {
	Method string
	// ZerosLessOne says that zeros are stored less one, as in GPTQ's first format.
	ZerosLessOne bool
	// Unread is why a file beside config.json could not be used. It matters only if the weights
	// are quantised, since such a file is often left behind when they are turned back into floats.
	Unread error

	rules   []rule // of which the first that matches a module counts
	skipped modules
}

type rule struct {
	modules
	scheme Scheme
}

// modules is a set of modules' names.
type modules struct {
	names    map[string]bool
	patterns []*regexp.Regexp
}

func (m *modules) add(name string) {
	if m.names == nil {
		m.names = map[string]bool{}
	}
	m.names[name] = true
}

// match adds the names that start with a match of pattern. It leaves out a pattern that
// only Python understands, which is harmless: see [Quantization.Expected].
func (m *modules) match(pattern string) {
	if compiled, err := regexp.Compile("^(?:" + pattern + ")"); err == nil {
		m.patterns = append(m.patterns, compiled)
	}
}

func (m *modules) has(name string) bool {
	return m.names[name] || slices.ContainsFunc(m.patterns, func(p *regexp.Regexp) bool { return p.MatchString(name) })
}

// everyModule matches any name.
var everyModule = modules{patterns: []*regexp.Regexp{regexp.MustCompile("")}}

// Expected returns the scheme that the config gives a module, if it gives any. That is
// only a guide, since libraries differ in how they spell and match names. A checkpoint's
// tensors have the last word.
func (q *Quantization) Expected(module string) (scheme Scheme, ok bool) {
	i := slices.IndexFunc(q.rules, func(r rule) bool { return r.has(module) })
	if i < 0 {
		return scheme, false
	}
	return q.rules[i].scheme, !q.Skips(module)
}

// Skips says whether the config lists a module among those left unquantised.
func (q *Quantization) Skips(module string) bool { return q.skipped.has(module) }

// Schemes lists all that the config names, each once.
func (q *Quantization) Schemes() (schemes []Scheme) {
	for _, r := range q.rules {
		if !slices.Contains(schemes, r.scheme) {
			schemes = append(schemes, r.scheme)
		}
	}
	return schemes
}

// Quantization reads how a folder's weights are quantised. Call it once an architecture has read the model.
func (m *Model) Quantization() (Quantization, error) {
	f, isFolder := m.format.(folder)
	if !isFolder {
		return Quantization{}, nil
	}
	// Only compressed-tensors wrote the second field, and for a model that is merely sparse it names no method.
	for _, field := range []struct{ name, method string }{{"quantization_config", ""}, {"compression_config", Compressed}} {
		for _, object := range []Fields{m.Root, m.Fields} {
			if object.Has(field.name) {
				return readQuantization(object.Object(field.name), field.method)
			}
		}
	}
	// Older tools left config.json as it was, and each wrote a file of its own.
	for i, method := range []string{GPTQ, AWQ, ModelOpt} {
		file, err := f.read(modelfile.QuantizationFiles[i])
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			return Quantization{Unread: err}, nil
		case file.Has("quantization"):
			file = file.Object("quantization")
		}
		q, err := readQuantization(file, method)
		if err != nil {
			q = Quantization{Unread: err}
		}
		return q, nil
	}
	return Quantization{}, nil
}

// readQuantization takes the method to assume if f names none.
func readQuantization(f Fields, method string) (Quantization, error) {
	if f.Has("quant_algo") {
		method = ModelOpt
	}
	q := Quantization{Method: strings.ToLower(f.Text("quant_method", method))}
	switch q.Method {
	case AWQ:
		q.readAWQ(f)
	case GPTQ:
		q.readGPTQ(f)
	case FP8, FBGEMM:
		q.readFP8(f)
	case Compressed:
		q.readCompressed(f)
	case ModelOpt, "modelopt_fp4", "modelopt_mixed":
		q.Method = ModelOpt
		q.readModelOpt(f)
	default:
		f.Refuse("quant_method", "use a checkpoint with awq, gptq, fp8, fbgemm_fp8, compressed-tensors or modelopt, "+otherModels)
	}
	return q, f.Err()
}

// firstOf returns the first of a field's spellings that is there, or else the first.
func (f Fields) firstOf(names ...string) string {
	return names[max(0, slices.IndexFunc(names, f.Has))]
}

// oneOf reads a string, in either case, that must be among those supported. The first is the default.
func (f Fields) oneOf(name string, supported ...string) string {
	value := strings.ToLower(f.Text(name, supported[0]))
	if !slices.Contains(supported, value) {
		f.Refuse(name, "use a checkpoint with %s, "+otherModels, strings.Join(supported, " or "))
		return supported[0]
	}
	return value
}

// bits reads the size of a level.
func (f Fields) bits(name string, fallback int) int {
	bits := f.Integer(name, fallback, 1, 32)
	if bits != 4 && bits != 8 {
		f.Refuse(name, "use a checkpoint with 4 or 8 bits, "+otherModels)
		return 8
	}
	return bits
}

// group reads the width of a block, which is -1 for a whole row.
func (f Fields) group(name string, fallback int) int {
	size := f.Integer(name, fallback, -1, MaxWidth)
	if size != -1 && size%groupUnit != 0 {
		f.Refuse(name, "it must be -1 or a multiple of %d", groupUnit)
		return 0
	}
	return max(size, 0)
}

// block reads a block's height and width.
func (f Fields) block(name string) (height, width int) {
	sizes := f.Integers(name, nil, 1, MaxWidth)
	if len(sizes) != 2 || sizes[1]%groupUnit != 0 {
		f.Refuse(name, "it must be a height, and a width that is a multiple of %d", groupUnit)
		return 0, 0
	}
	return sizes[0], sizes[1]
}

// checkZeros refuses a scheme whose zeros no device can hold, and blames the field that says that it has them.
func (f Fields) checkZeros(name string, s Scheme) {
	if !s.Symmetric && (s.Bits != 4 || s.Float) {
		f.Refuse(name, "only 4-bit integers may be asymmetric; use a symmetric checkpoint, "+otherModels)
	}
}
