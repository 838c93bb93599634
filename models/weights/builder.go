package weights

import (
	"fmt"
	"math"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/arith"
	"github.com/stoic-llm/stoic/models/modelfile"
)

// Builder declares a source's tensors in a layout. It keeps its first error, and
// reads nothing after it.
type Builder struct {
	// Layout is where the weights are declared.
	Layout *kernels.Layout

	source     Source
	conversion Conversion
	*declared
}

// declared is shared by the builders of one model's networks.
type declared struct {
	tensors []*Tensor
	modules []Module
	notices []string
	err     error
}

// NewBuilder returns a builder that declares weights in layout.
func NewBuilder(layout *kernels.Layout, source Source, conversion Conversion) *Builder {
	layout.Float32 = conversion.float32
	return &Builder{layout, source, conversion, new(declared)}
}

// Unquantised returns a builder for the same model that leaves matrices in their
// floating-point types, and declares them in layout.
func (b *Builder) Unquantised(layout *kernels.Layout) *Builder {
	other := *b
	other.Layout, other.conversion.quantised = layout, kernels.F32
	layout.Float32 = b.conversion.float32
	return &other
}

// Err returns the first error.
func (b *Builder) Err() error { return b.err }

// Fail records err, unless there is an earlier error.
func (b *Builder) Fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// Notice records something about the weights that whoever loads them should know.
func (b *Builder) Notice(text string) { b.notices = append(b.notices, text) }

// Notices lists them.
func (b *Builder) Notices() []string { return b.notices }

// Tensors lists all that have been declared. Each expert's matrices are tensors of
// their own, however they are stored.
func (b *Builder) Tensors() []*Tensor { return b.tensors }

// Linear names a linear module, and gives its number of outputs.
type Linear struct {
	Module string
	Rows   int
}

// Stored returns the number of outputs of a module as the files have it, or 0 if
// they do not.
func (b *Builder) Stored(module string) (rows int) {
	if shape := b.source.shape(module + ".weight"); len(shape) > 0 {
		return int(shape[0])
	}
	return 0
}

// Matrix declares modules that share an input as one matrix. A gated activation
// takes two: a gate and an up.
func (b *Builder) Matrix(activation kernels.Activation, inputs int, bias bool, parts ...Linear) kernels.Matrix {
	var tensors []*Tensor
	var biases []float32
	var modules []Module
	for _, part := range parts {
		t := b.tensor(part.Module+".weight", part.Rows, inputs)
		if t != nil && (part.Module == embeddingModule || part.Module == headModule) {
			t.ofVocabulary = true
			if embeds := part.Module == embeddingModule || b.Stored(embeddingModule) == 0 && b.Stored(headModule) != 0; embeds && t.order != nil {
				b.Fail(fmt.Errorf("%s: tensor %s has reordered inputs, which an embedding must not", t.path, t.Name))
			}
		}
		tensors, modules = append(tensors, t), append(modules, Module{Name: part.Module, Rows: part.Rows, Inputs: inputs})
		if bias {
			biases = append(biases, b.Vector(part.Module+".bias", part.Rows)...)
		}
	}
	matrix := b.stack(kernels.Weights{Inputs: inputs, Bias: biases, Activation: activation}, tensors...)
	b.addModules(matrix, modules)
	return matrix
}

// stack settles the types of a matrix's parts, and declares it.
func (b *Builder) stack(w kernels.Weights, tensors ...*Tensor) kernels.Matrix {
	if b.err != nil {
		return 0
	}
	for _, t := range tensors {
		if dtype, ok := b.conversion.typeAtLoad(t); ok {
			t.Type = dtype
		}
	}
	for _, t := range tensors {
		otherFloat := func(other *Tensor) bool { return !other.Type.Quantised() && other.Type != t.Type }
		if !t.Type.Quantised() && slices.ContainsFunc(tensors, otherFloat) {
			t.Type = kernels.F32 // the one type that holds both exactly
		}
		w.Parts = append(w.Parts, kernels.Part{Type: t.Type, Rows: t.Shape[0], Read: t.Read, Order: t.order})
	}
	return b.Layout.Matrix(w)
}

// Convolution declares one whose stride is its kernel's size, which makes it a
// product with each flattened patch.
func (b *Builder) Convolution(module string, bias bool, shape ...int) kernels.Matrix {
	t := b.tensor(module+".weight", shape...)
	if t == nil {
		return 0
	}
	rows, inputs := t.Extent()
	w := kernels.Weights{Inputs: inputs, Parts: []kernels.Part{{Type: t.Type, Rows: rows, Read: t.Read}}}
	if bias {
		w.Bias = b.Vector(module+".bias", rows)
	}
	return b.Layout.Matrix(w)
}

// Norm reads a norm's weight. It refuses one of zeros, which no training gives. Norms
// lie all through a file, so this finds a download that was given its full size and
// never filled.
func (b *Builder) Norm(module string, size int) []float32 {
	values := b.Vector(module+".weight", size)
	if b.err == nil && !slices.ContainsFunc(values, func(v float32) bool { return v != 0 }) {
		t := b.tensors[len(b.tensors)-1]
		b.err = fmt.Errorf("%s: tensor %s is all zeros, as in an unfinished download; %s", t.path, t.Name, modelfile.DownloadAgain)
	}
	return values
}

// OffsetNorm reads the weight of a norm that multiplies by one more than transformers stores.
func (b *Builder) OffsetNorm(module string, size int) []float32 {
	if b.source.conventions().folded {
		return b.Norm(module, size)
	}
	values := b.Vector(module+".weight", size)
	for i := range values {
		values[i]++
	}
	return values
}

// DecayRates reads a delta net's negative rates, of whose sizes transformers stores the logarithms.
func (b *Builder) DecayRates(name string, size int) []float32 {
	values := b.Vector(name, size)
	for i, v := range values {
		if !b.source.conventions().folded {
			values[i] = -arith.Exp(min(v, arith.ExpHighest))
		} else if v > 0 && b.readsValues() {
			t := b.tensors[len(b.tensors)-1]
			b.Fail(fmt.Errorf("%s: tensor %s holds %v, but a rate of decay must be negative; the file is damaged", t.path, t.Name, v))
		}
	}
	return values
}

// TilesValueHeads says that the heads of a delta net take the key heads in turn, where
// transformers gives each key head to a run of neighbours.
func (b *Builder) TilesValueHeads() bool { return b.source.conventions().tiled }

// Vector is Values for a tensor of one dimension.
func (b *Builder) Vector(name string, size int) []float32 { return b.Values(name, size) }

// Values reads a small tensor, whose values must be finite.
func (b *Builder) Values(name string, shape ...int) []float32 {
	t := b.tensor(name, shape...)
	if t == nil {
		return nil
	}
	rows, _ := t.Extent()
	return b.readRows(t, 0, rows)
}

// Row is Values for one row of a module's matrix. It leaves the tensor out of [Builder.Tensors],
// since no device will read the rest.
func (b *Builder) Row(module string, rows, width, row int) []float32 {
	t := b.find(module+".weight", rows, width)
	if b.err != nil {
		return nil
	}
	return b.readRows(t, row, 1)
}

func (b *Builder) readRows(t *Tensor, first, count int) []float32 {
	_, width := t.Extent()
	size := count * width
	if !b.readsValues() {
		return slices.Repeat([]float32{1}, size)
	}
	data := make([]byte, t.Type.Bytes(size))
	if b.err = t.Read(first, data); b.err != nil {
		return nil
	}
	values := make([]float32, size)
	t.Type.Decode(values, data)
	if t.order != nil {
		for i, value := range slices.Clone(values) {
			values[i-i%width+int(t.order[i%width])] = value
		}
	}
	for _, value := range values {
		if v := float64(value); math.IsNaN(v) || math.IsInf(v, 0) {
			b.err = fmt.Errorf("%s: tensor %s holds %v; the checkpoint is damaged", t.path, t.Name, v)
			return nil
		}
	}
	return values
}

// CheckUnused fails if the files have a tensor with that prefix that the model has
// not declared.
func (b *Builder) CheckUnused(prefix string) {
	if b.err == nil {
		b.err = b.source.checkUnused(prefix)
	}
}

// tensor finds a tensor and lists it among the model's. It returns nil once there
// is an error.
func (b *Builder) tensor(name string, shape ...int) *Tensor {
	return b.adopt(b.find(name, shape...))
}

func (b *Builder) find(name string, shape ...int) (t *Tensor) {
	if b.err == nil {
		t, b.err = b.source.tensor(name, shape)
	}
	return t
}

func (b *Builder) adopt(t *Tensor) *Tensor {
	if b.err != nil {
		return nil
	}
	if b.conversion.rounding != nil && !t.quantised() {
		t.Type = *b.conversion.rounding
	}
	b.tensors = append(b.tensors, t)
	return t
}
