// Package models opens a model folder or a GGUF file, as a layout of weights and a
// forward pass over any device's operations. It is one of the engine's parts, not
// an API.
//
// Opening takes four steps. Package config reads the model's fields. The registry
// picks a function of package arch, which plans the model from them. Package weights
// opens the tensors. The plan's blocks, from package nn, then declare theirs.
//
// A model that would be computed wrongly is refused, in one line that names the
// file and the field or tensor.
package models

import (
	"errors"
	"fmt"
	"strings"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/config"
	"github.com/stoic-llm/stoic/models/nn"
	"github.com/stoic-llm/stoic/models/pooling"
	"github.com/stoic-llm/stoic/models/tokenizer"
	"github.com/stoic-llm/stoic/models/vision"
	"github.com/stoic-llm/stoic/models/weights"
)

// Options says how to load a model's weights.
type Options struct {
	// DType is "auto" (or empty), "bfloat16", "float16" (or "half") or
	// "float32" (or "float"). Weights are rounded to a 16-bit type that it
	// names. Float32 holds any weight already, and sets [kernels.Layout.Float32].
	DType string
	// Quantization is empty, or "q8_0" or "q4_0" to quantise the decoder's matrices, but
	// for routers, and those that are quantised already or whose rows are not whole
	// blocks. The other [QuantizationNames] must name the checkpoint's own method.
	Quantization string
	// Dummy makes seeded random weights from config.json alone.
	Dummy bool
	// Tokenizer is empty, or a folder whose tokenizer replaces the model's. So does its
	// chat template, if it has one.
	Tokenizer string
	// ChatTemplate is empty, or Jinja source that replaces any other template.
	ChatTemplate string
	// GenerationConfig and Overrides replace the model's defaults for a request. See
	// [config.Generation.Replace].
	GenerationConfig, Overrides string
	// TextOnly says that the model will be given no pictures, so a GGUF file's projector is left alone.
	TextOnly bool

	headersOnly bool
}

// QuantizationNames lists the values of [Options.Quantization].
func QuantizationNames() []string { return weights.QuantizationNames() }

// Generation is a model's defaults for a request.
type Generation = config.Generation

// Model is an open model, ready for a device to load its Layout.
type Model struct {
	Layout kernels.Layout
	// ContextLength is the model's own limit, after RoPE scaling.
	ContextLength int
	Generation    Generation
	// Vision is nil for a text model.
	Vision vision.Tower
	// Pooler is nil for a model that generates text. Any other exports its rows for this to pool.
	Pooler *pooling.Pooler
	// Encoder is nil for a decoder.
	Encoder *nn.Encoder
	// Notices are the ways in which the model may not be what its user expects.
	Notices []string

	files       files
	options     Options
	tokenizer   *tokenizer.Tokenizer // once it is loaded
	textSum     []byte               // the digests of the tokenizer and the template
	forward     func(kernels.Ops)
	tower       vision.Built // the same as Vision
	tensors     []*weights.Tensor
	modules     []weights.Module
	projector   string // as in contents
	convertible bool
}

// Open reads all of a model but its matrices and its tokenizer. path is a
// folder as transformers saves it, or a GGUF file.
func Open(path string, opts Options) (*Model, error) {
	stored, dir := filesAt(disk{}, path)
	m, err := open(stored, opts)
	if err != nil {
		return nil, err
	}
	if adapter, advice := findAdapter(dir); adapter != "" {
		m.Notices = append(m.Notices, fmt.Sprintf("the adapter in %s is not applied; to apply it, %s", adapter, advice))
	}
	return m, nil
}

func open(stored files, opts Options) (*Model, error) {
	m := &Model{files: stored, options: opts}
	if err := m.build(opts); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Model) build(opts Options) error {
	conversion, err := weights.ParseConversion(opts.DType, opts.Quantization)
	if err != nil {
		return err
	}
	found, err := m.files.open(opts)
	if err != nil {
		return err
	}
	m.projector, m.convertible = found.projector, found.convertible
	if err := conversion.CheckMethod(found.quantization); err != nil {
		return err
	}
	b := weights.NewBuilder(&m.Layout, found.source, conversion)
	if found.retrieval != nil {
		m.buildRetrieval(b, found.plan, found.retrieval)
	} else if err := m.buildGenerator(b, found, opts); err != nil {
		return err
	}
	m.tensors, m.modules, m.Notices = b.Tensors(), b.Modules(), append(b.Notices(), m.Notices...)
	if notice := weights.WideningNotice(m.tensors); notice != "" {
		m.Notices = append(m.Notices, notice)
	}
	return b.Err()
}

// buildGenerator builds a model that generates text.
func (m *Model) buildGenerator(b *weights.Builder, found contents, opts Options) error {
	spec := &found.plan.Decoder
	generation, ignored, err := found.generation.Replace(opts.GenerationConfig, opts.Overrides, spec.Config.Vocabulary)
	if err != nil {
		return err
	}
	m.Generation, m.ContextLength = generation, spec.Config.Rope.ContextLength
	m.forward = spec.Build(b).Forward
	if found.plan.Tower != nil {
		m.Layout.InputWidth = (1 + spec.AddedInputs) * spec.Config.Hidden
		m.tower = found.plan.Tower.Build(b)
		m.Vision = m.tower
	}
	if found.whyNoTower != "" {
		m.Notices = append(m.Notices, found.whyNoTower)
	}
	if len(ignored) > 0 {
		m.Notices = append(m.Notices, "these fields of override-generation-config have no effect: "+strings.Join(ignored, ", "))
	}
	return nil
}

// Forward issues the operations of one step.
func (m *Model) Forward(ops kernels.Ops) { m.forward(ops) }

// Tensors lists the tensors that the model is made of.
func (m *Model) Tensors() []*weights.Tensor { return m.tensors }

// Watch reports the bytes of weights that devices have read. See [weights.Watch].
func (m *Model) Watch(report func(done, total int64)) { weights.Watch(m.tensors, report) }

// Close closes the model's files. Forward, Vision, Digest and Updates still work.
func (m *Model) Close() error { return m.files.Close() }
