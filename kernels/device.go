// Package kernels defines what a device does for a model: a few coarse
// operations over a ragged batch, on opaque buffers. It is one of the engine's
// parts, not an API.
//
// Every device keeps one invariant: the bits of a row's results depend on the
// weights and on the tokens of the row's own sequence that it can see, and on
// nothing else. Not on the other rows, on where steps cut the sequence, on
// which pages or slots hold it, on what unwritten memory holds, or on thread count.
// Package conformance checks that.
package kernels

import (
	"context"
	"errors"
)

// ErrNoMemory is matched by the error of a Load for which the system refused memory.
var ErrNoMemory = errors.New("cannot reserve memory")

// PageSize is the number of tokens whose keys and values one page holds.
const PageSize = 16

// Device is a processor and its memory. It is safe for concurrent use; its
// runners take turns on it, step by step.
type Device interface {
	// Name tells people what the device is.
	Name() string
	// Kind names everything about the device that its bits depend on.
	Kind() string
	// Footprint tells what loading would take, without loading. It fails on a
	// layout that the device cannot run. limits.Pages and States are ignored.
	Footprint(layout *Layout, limits Limits) (Footprint, error)
	// Load packs the weights into the device's own layout and allocates all
	// the memory that steps will need.
	Load(ctx context.Context, layout *Layout, limits Limits) (Runner, error)
	// Close releases the device. Close its runners first.
	Close() error
}

// Limits bounds every step of a runner.
type Limits struct {
	Rows      int // tokens in a step
	Sequences int // sequences in a step
	Context   int // tokens in a sequence
	Pages     int // pages in the cache
	States    int // slots of recurrent state
	// AdapterBytes is the room to keep for adapters, at two bytes a weight. With 0, the runner
	// takes none. A device may let them have more, if it has memory free.
	AdapterBytes int64
}

// Footprint is a model's demand for device memory, in bytes, beside the supply.
type Footprint struct {
	Fixed int64 // weights and buffers
	Page  int64 // one page of the cache
	State int64 // one slot of recurrent state
	Free  int64 // what the device's budget has left
}

// Runner is one model, loaded on a device. One goroutine uses it at a time.
type Runner interface {
	// Submit starts a step. Unless attention is bidirectional, forward must
	// always issue the same operations, since a device may record them once and
	// replay them. The step must not change until Collect returns.
	Submit(step *Step, forward func(Ops)) error
	// Collect waits for the submitted step and returns one result for each of
	// its outputs, valid until the next Submit.
	Collect() ([]Result, error)
	// AddAdapter copies an adapter to the device, between steps. Without room for it, its
	// error matches [ErrNoMemory].
	AddAdapter(updates []Update) (Adapter, error)
	// RemoveAdapter frees one, between steps. No later step may name it.
	RemoveAdapter(a Adapter) error
	// Close frees the model's memory, and its adapters'.
	Close() error
}

// Ops are the operations of a forward pass. Each covers all rows of the step.
// Buffers keep their rows from one step to the next.
//
// A device may round what a product multiplies: to 16 bits, or for quantised
// weights to integers with a scale for each run of the row. So a buffer has one
// of two uses, and never both. An operand is what products read: the dst of
// Import, Norm, PostNorm, Attend, Recur, Concat, and a product with an activation. Every other
// buffer holds sums, in float32.
type Ops interface {
	// Embed sets each row of the residual stream to the start of its input, if the step
	// gives one, and otherwise to its token's row of table, times scale.
	Embed(residual Buffer, table Matrix, scale float32)
	// Import sets dst to the starts of the step's inputs.
	Import(dst Buffer)
	// AddInput adds to each row of sums that has an input the values of that from index first on.
	AddInput(sums Buffer, first int)
	// Norm adds delta times scale to residual, unless delta is the zero handle,
	// and then sets dst to the norm of residual.
	Norm(dst, residual, delta Buffer, scale float32, w NormWeights)
	// PostNorm is Norm, but then sets residual to the norm too, unrounded.
	PostNorm(dst, residual, delta Buffer, scale float32, w NormWeights)
	// MatMul sets dst to w's activation of src times the transpose of w, plus
	// w's bias.
	MatMul(dst, src Buffer, w Matrix)
	// Concat sets each row of dst, a merged buffer, to its run of rows of src,
	// an operand that an earlier step wrote.
	Concat(dst, src Buffer)
	// ConcatSums is Concat from sums to sums.
	ConcatSums(dst, src Buffer)
	// Attend takes rows of queries, keys and values, in that order, and may
	// overwrite them. It norms and rotates the queries and keys, writes keys and
	// values to a's cache, and sets dst to the queries' attention over that cache.
	Attend(dst, qkv Buffer, a Attention)
	// Recur passes the rows through a delta net, whose heads find their inputs in the sums
	// src and rates. It sets dst to the heads' outputs, and makes the sequences' saves.
	Recur(dst, src, rates Buffer, r Recurrence)
	// Mix sets dst to the output of m's experts for src, an operand. scores has a
	// column for each expert. Unless shared is the zero handle, scores has one column
	// more, and shared times the sigmoid of that column is added to dst last.
	Mix(dst, src, scores, shared Buffer, m Mixture)
	// Sample multiplies the rows of src that the step's outputs name by head,
	// and turns those logits into the step's results. It is the last operation.
	Sample(src Buffer, head Matrix)
	// Export copies src to the step's Exports. It is the last operation.
	Export(src Buffer)
}

// NormWeights are those of an RMS norm. With a Bias they are a LayerNorm's, which
// takes the row's mean out first.
type NormWeights struct{ Weight, Bias Vector }
