//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"fmt"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

const (
	// logitRows is how many rows' logits exist at once.
	logitRows = 256
	maxRows   = 1 << 20

	driverPageBytes = 2 << 20
)

// charge is what the driver takes for an allocation: small ones share pages, and
// large ones get whole pages.
func charge(bytes int64) int64 {
	if bytes < 1<<20 {
		return roundUp(bytes, 512)
	}
	return roundUp(bytes, driverPageBytes)
}

func checkSupport(layout *kernels.Layout, limits kernels.Limits) error {
	switch {
	case layout.Vocabulary > 1<<20:
		return fmt.Errorf("vocab_size is %d, but the CUDA device takes at most %d; use the device \"cpu\"", layout.Vocabulary, 1<<20)
	case limits.Rows > maxRows:
		return fmt.Errorf("max-num-batched-tokens is %d, but the CUDA device takes at most %d", limits.Rows, maxRows)
	}
	for _, s := range stacksOf(layout) {
		if s.quantised {
			if err := checkPieces(s); err != nil {
				return err
			}
		}
	}
	return checkAttentions(layout.Attentions)
}

// inputBytes is the most that a step's inputs add to its batch on the device.
func inputBytes(layout *kernels.Layout, limits kernels.Limits) int64 {
	return int64(withSpare(4 * limits.Rows * layout.InputWidth))
}

// matrix is a stack of weights on the device. The rows of a gated matrix alternate
// between the gate and the up projection.
type matrix struct {
	stack      int // its place among the stacks
	width      int // its inputs, padded
	outputs    int // the rows of its parts
	columns    int // the outputs to compute: all that a reader of them will load, or the most of any one product
	activation kernels.Activation
	shares     kernels.Shares
	// A quantised matrix has products, in place of the fields below.
	products []product

	weights C.Tiled
	rows    int            // of each matrix in the stack, padded
	bias    driver.Pointer // or zero
}

// buffer is activations. Those that feed a product are 16-bit and tiled, and the
// others plain floats; a buffer is only ever used as one of the two.
type buffer struct {
	tiled C.Tiled
	plain C.Plain
	width int // unpadded
}

// memory is where a model is on the device.
type memory struct {
	attentionMemory
	stateMemory
	adapterMemory
	dtype      kernels.DType
	eps        float32
	vocabulary int

	matrices []matrix // by handle; a stack is under its first matrix's
	stacks   int
	vectors  []driver.Pointer
	buffers  []buffer
	mixtures []kernels.MixtureShape
	mixing   mixing
	// reordered holds the inputs of a product that has an order.
	reordered driver.Pointer
	exchange  exchange

	hidden  driver.Pointer // the rows whose logits are being computed
	logits  C.Plain
	results driver.Pointer
	// padded is the memory whose padding must be zero from the start.
	padded []extent
}

type extent struct {
	start driver.Pointer
	bytes int64
}

// placer gives a model its memory.
type placer struct {
	*memory
	alloc func(bytes int64) driver.Pointer
}

func (p *placer) array(elementBytes, rows, width int) driver.Pointer {
	return p.alloc(max(1, int64(elementBytes)*int64(rows)*int64(width)))
}

func (p *placer) zeroed(elementBytes, rows, width int) driver.Pointer {
	start := p.array(elementBytes, rows, width)
	p.padded = append(p.padded, extent{start, int64(elementBytes) * int64(rows) * int64(width)})
	return start
}

// matrix lays out a stack.
func (p *placer) matrix(s stack) matrix {
	w, count := s.matrices[0], len(s.matrices)
	m := matrix{width: roundUp(w.Inputs, C.INPUT_UNIT), outputs: w.Rows(), activation: w.Activation, shares: w.Shares}
	if s.quantised {
		m.products = p.products(s)
		for _, product := range m.products {
			m.columns = max(m.columns, product.columns)
		}
		return m
	}
	m.rows, m.columns = roundUp(w.Rows(), C.OUTPUT_UNIT), roundUp(w.Rows(), C.INPUT_UNIT)
	if w.Activation == kernels.Gated {
		m.columns = m.rows
	}
	m.weights = p.tiled(p.zeroed(2, count*m.rows, m.width), m.width)
	if w.Bias != nil {
		m.bias = p.zeroed(4, 1, m.rows)
	}
	return m
}

// operandType picks the 16-bit type in which tensor cores multiply: f16 if the weights
// are all f16, and otherwise bf16, which has float32's range. Routers in f32 have no say,
// since GGUF widens them to that whatever type the model has.
func operandType(layout *kernels.Layout) kernels.DType {
	// A router is known by its shape: an output for each expert, and perhaps the shared one's gate.
	routers := map[[2]int]bool{}
	for _, shape := range layout.Mixtures {
		inputs, experts := layout.Matrices[shape.Up[0]-1].Inputs, len(shape.Up)
		routers[[2]int{experts, inputs}], routers[[2]int{experts + 1, inputs}] = true, true
	}
	for i := range layout.Matrices {
		w := &layout.Matrices[i]
		for _, part := range w.Parts {
			if widenedRouter := part.Type == kernels.F32 && routers[[2]int{w.Rows(), w.Inputs}]; part.Type != kernels.F16 && !widenedRouter {
				return kernels.BF16
			}
		}
	}
	return kernels.F16
}

// place lays a model out. With an alloc that only counts, it measures it.
func place(layout *kernels.Layout, limits kernels.Limits, alloc func(bytes int64) driver.Pointer) *memory {
	m := &memory{dtype: operandType(wholeOf(layout)), eps: layout.NormEps, vocabulary: layout.Vocabulary, mixtures: layout.Mixtures}
	p := &placer{m, alloc}

	m.matrices = make([]matrix, len(layout.Matrices))
	widest := 0
	for _, s := range stacksOf(layout) {
		m.matrices[s.first-1] = p.matrix(s)
		m.matrices[s.first-1].stack = m.stacks
		m.stacks++
		widest = max(widest, m.matrices[s.first-1].width)
	}
	for _, values := range layout.Vectors {
		m.vectors = append(m.vectors, p.zeroed(4, 1, roundUp(len(values), C.INPUT_UNIT)))
	}

	rows := roundUp(limits.Rows, C.STRIP_ROWS)
	for _, b := range layout.Buffers {
		stride := roundUp(b.Width, C.OUTPUT_UNIT)
		data := p.zeroed(4, roundUp(limits.Rows/b.Merge, C.STRIP_ROWS), stride)
		m.buffers = append(m.buffers, buffer{m.tiled(data, roundUp(b.Width, C.INPUT_UNIT)), plain(data, stride), b.Width})
	}
	m.results = p.zeroed(C.sizeof_Result, rows, 1)
	m.hidden = p.zeroed(2, min(rows, logitRows), widest)
	stride := roundUp(layout.Vocabulary, C.OUTPUT_UNIT)
	m.logits = plain(p.array(4, min(rows, logitRows), stride), stride)

	m.mixing, m.reordered = p.mixing(layout, limits), p.reordering(layout, limits)
	m.attentionMemory = p.attentions(layout, limits)
	m.stateMemory = p.recurrences(layout, limits)
	m.adapterMemory = p.adapting(layout, limits)
	m.exchange = p.placeExchange(layout, limits)
	return m
}

func (m *memory) tiled(data driver.Pointer, width int) C.Tiled {
	return C.Tiled{data: C.uint64_t(data), width: C.int32_t(width), _type: C.int32_t(m.dtype)}
}

func plain(data driver.Pointer, stride int) C.Plain {
	return C.Plain{data: C.uint64_t(data), stride: C.int64_t(stride)}
}

// vector returns a null pointer for the zero handle.
func (m *memory) vector(v kernels.Vector) C.uint64_t {
	if v == 0 {
		return 0
	}
	return C.uint64_t(m.vectors[v-1])
}
