package models

import (
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

// source supplies tensors by the names that transformers gives them.
type source interface {
	has(name string) bool
	// tensor fails unless there is one of that name and shape.
	tensor(name string, shape []int) (*Tensor, error)
	// checkUnused fails if the model has left out a tensor with that prefix.
	checkUnused(prefix string) error
	io.Closer
}

// builder declares a source's tensors in a layout. It keeps its first error and
// does nothing after it.
type builder struct {
	layout   *kernels.Layout
	source   source
	rounding *kernels.DType // nil keeps the stored types
	quantise bool           // matrices become Q8_0 where they can
	tensors  []*Tensor
	err      error
}

// linear names a linear module, and gives its number of outputs.
type linear struct {
	module string
	rows   int
}

func (b *builder) has(l linear) bool { return b.source.has(l.module + ".weight") }

// matrix declares modules that share an input as one matrix.
func (b *builder) matrix(inputs int, bias bool, parts ...linear) kernels.Matrix {
	return b.layout.Matrix(b.stack(inputs, bias, parts...))
}

// activated is matrix with an activation, which if gated takes a gate and an up.
func (b *builder) activated(activation kernels.Activation, inputs int, bias bool, parts ...linear) kernels.Matrix {
	w := b.stack(inputs, bias, parts...)
	w.Activation = activation
	return b.layout.Matrix(w)
}

// convolution declares one whose stride is its kernel's size, which makes it a
// product with each flattened patch.
func (b *builder) convolution(module string, shape ...int) kernels.Matrix {
	t := b.tensor(module+".weight", shape...)
	if t == nil {
		return 0
	}
	rows, inputs := t.Extent()
	return b.layout.Matrix(kernels.Weights{Inputs: inputs, Parts: []kernels.Part{{Type: t.Type, Rows: rows, Read: t.Read}}})
}

// norm refuses one of zeros, which no training gives. Norms lie all through a file,
// so this finds a download that was given its full size and never filled.
func (b *builder) norm(module string, size int) kernels.Vector {
	values := b.vector(module+".weight", size)
	if b.err == nil && !slices.ContainsFunc(values, func(v float32) bool { return v != 0 }) {
		t := b.tensors[len(b.tensors)-1]
		b.err = fmt.Errorf("%s: tensor %s is all zeros, as in an unfinished download; download it again", t.path, t.Name)
	}
	return b.layout.Vector(values)
}

func (b *builder) stack(inputs int, bias bool, parts ...linear) kernels.Weights {
	w := kernels.Weights{Inputs: inputs}
	var tensors []*Tensor
	for _, part := range parts {
		t := b.tensor(part.module+".weight", part.rows, inputs)
		if t == nil {
			return w
		}
		if b.quantise && !t.Type.Quantised() && inputs%q8Block == 0 {
			t.Type = kernels.Q8_0
		}
		tensors = append(tensors, t)
		if bias {
			w.Bias = append(w.Bias, b.vector(part.module+".bias", part.rows)...)
		}
	}
	for _, t := range tensors {
		otherFloat := func(other *Tensor) bool { return !other.Type.Quantised() && other.Type != t.Type }
		if !t.Type.Quantised() && slices.ContainsFunc(tensors, otherFloat) {
			t.Type = kernels.F32 // the one type that holds both exactly
		}
		w.Parts = append(w.Parts, kernels.Part{Type: t.Type, Rows: t.Shape[0], Read: t.Read})
	}
	return w
}

func (b *builder) vector(name string, size int) []float32 {
	t := b.tensor(name, size)
	if t == nil {
		return nil
	}
	data := make([]byte, t.Type.Bytes(size))
	if b.err = t.Read(0, data); b.err != nil {
		return nil
	}
	values := make([]float32, size)
	t.Type.Decode(values, data)
	for _, value := range values {
		if v := float64(value); math.IsNaN(v) || math.IsInf(v, 0) {
			b.err = fmt.Errorf("%s: tensor %s holds %v; the checkpoint is damaged", t.path, t.Name, v)
			return nil
		}
	}
	return values
}

func (b *builder) checkUnused(prefix string) {
	if b.err == nil {
		b.err = b.source.checkUnused(prefix)
	}
}

// tensor returns nil once there is an error.
func (b *builder) tensor(name string, shape ...int) *Tensor {
	if b.err != nil {
		return nil
	}
	var t *Tensor
	if t, b.err = b.source.tensor(name, shape); b.err != nil {
		return nil
	}
	if b.rounding != nil && !t.Type.Quantised() {
		t.Type = *b.rounding
	}
	b.tensors = append(b.tensors, t)
	return t
}
