//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"cmp"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// maxGraphRows is the largest step that is captured. Larger ones take so long
// that launching their kernels one by one costs nothing.
const maxGraphRows = 512

// runner implements [kernels.Runner].
type runner struct {
	*memory
	device      *Device
	limits      kernels.Limits
	allocations []driver.Pointer
	charged     int64 // against the device's budget

	batch batch
	// The encoded batch, in pinned memory and on the device.
	staged []byte
	step   driver.Pointer
	graphs map[int]driver.Graph // by rows

	fetched  []byte // pinned: results, or exported rows
	exports  [][]float32
	exported C.Plain // where the exported rows are on the device
	answers  []kernels.Result
}

func newRunner(d *Device, limits kernels.Limits) *runner {
	return &runner{device: d, limits: limits, batch: batch{maskStarts: map[maskKey]int{}}, graphs: map[int]driver.Graph{}}
}

// allocate gives each array an allocation of its own, so that a sanitizer can
// tell when a kernel leaves one.
func (r *runner) allocate(layout *kernels.Layout) (err error) {
	gpu := r.device.gpu
	r.memory = place(layout, r.limits, func(bytes int64) (start driver.Pointer) {
		if err != nil {
			return 0
		}
		if start, err = gpu.Alloc(bytes); err == nil {
			r.allocations = append(r.allocations, start)
			r.charged += charge(bytes)
		}
		return start
	})
	r.charged += inputBytes(layout, r.limits)
	r.device.free.Add(-r.charged)
	for _, padded := range r.padded {
		if err == nil {
			err = gpu.Zero(padded.start, padded.bytes)
		}
	}
	return err
}

// fetch starts the copy of what Collect returns. The stream holds no other copy
// into the buffer, so a small one can be replaced.
func (r *runner) fetch(src driver.Pointer, bytes int) (err error) {
	gpu := r.device.gpu
	if small := r.fetched; len(small) < bytes {
		if err := gpu.Synchronize(); err != nil { // so that no gather waits: see stepping
			return err
		}
		if r.fetched, err = gpu.AllocPinned(withSpare(bytes)); small != nil {
			err = cmp.Or(err, gpu.FreePinned(small))
		}
	}
	if err != nil {
		return err
	}
	return gpu.Download(r.fetched[:bytes], src)
}

// answering is false for the members of a team whose results nobody takes.
func (r *runner) answering() bool { return r.device.rank == 0 }

// replayable tells whether a step has only narrow bands, and few rows. All members of a team decide alike.
func (r *runner) replayable(step *kernels.Step) bool {
	return r.causal && r.device.canCapture() && len(step.Tokens) <= maxGraphRows &&
		!slices.ContainsFunc(step.Sequences, func(seq kernels.Sequence) bool { return seq.Count*r.wholeGroup > C.WARP_QUERIES })
}

func (r *runner) Submit(step *kernels.Step, forward func(kernels.Ops)) error {
	d := r.device
	r.batch.describe(step, &r.attentionMemory, d.gpu.Multiprocessors, min(r.partialRoom, d.partialLimit))
	r.exports = step.Exports
	replaying := r.replayable(step)
	if replaying {
		r.batch.pad(min(graphRows(len(step.Tokens)), r.limits.Rows))
	}

	if d.team == nil { // a member is inside its team's lock
		stepping.RLock()
		defer stepping.RUnlock()
	}
	d.turn <- struct{}{}
	err := d.gpu.Do(func() error {
		switch err := r.start(replaying, forward); {
		case err != nil || !r.answering():
			return err
		case len(step.Exports) > 0:
			return r.fetch(driver.Pointer(r.exported.data), 4*len(step.Exports)*int(r.exported.stride))
		}
		return r.fetch(r.results, len(step.Outputs)*C.sizeof_Result)
	})
	if err != nil {
		if d.team != nil {
			d.team.fail(d.rank, err) // or the stream might wait for a gather for ever
		}
		// What was queued must not still be reading the staged batch at the next step.
		_ = d.gpu.Do(d.gpu.Synchronize)
		<-d.turn
	}
	return err
}

// start queues the batch's copy and the forward pass. In a team, no member starts the pass
// until all have allocated and captured what they need: see stepping.
func (r *runner) start(replaying bool, forward func(kernels.Ops)) error {
	grew, err := r.sendBatch()
	if err != nil {
		return err
	}
	rows := len(r.batch.rows)
	_, captured := r.graphs[rows]
	if replaying && !captured {
		if err := r.capture(rows, forward); err != nil {
			return err
		}
	}
	if grew || replaying && !captured {
		if _, err := r.device.meet(0); err != nil {
			return err
		}
	}
	if replaying {
		return r.device.gpu.Replay(r.graphs[rows])
	}
	e := extents{rows: rows, sequences: len(r.batch.sequences), outputs: len(r.batch.outputs)}
	for _, p := range r.batch.plans {
		e.bands = append(e.bands, bandCounts{len(p.narrow), len(p.wide), len(p.folds)})
	}
	return r.launch(e, forward)
}

// graphRows rounds a step's rows up to one of a few sizes, wasting under a fifth.
func graphRows(rows int) int { return roundUp(rows, 1<<max(bits.Len(uint(rows))-3, 0)) }

// sendBatch encodes the batch and starts its copy. The buffers grow when a
// batch outgrows them, which soon stops happening: page tables, edits and masks
// have no useful bound to allocate by. A team's batches differ in size, but its
// buffers grow together, since all members must capture their graphs in the same steps.
func (r *runner) sendBatch() (grew bool, err error) {
	gpu := r.device.gpu
	encoded := r.batch.encode(r.staged[:0:len(r.staged)], r.step)
	sizes, err := r.device.meet(uint64(len(encoded)))
	if err != nil {
		return false, err
	}
	largest := int(slices.Max(sizes))
	if grew = largest > len(r.staged); grew {
		size, err := withSpare(largest), r.freeBatch()
		if err == nil {
			r.step, err = gpu.Alloc(int64(size))
		}
		if err == nil {
			r.staged, err = gpu.AllocPinned(size)
		}
		if err != nil {
			return false, err
		}
		encoded = r.batch.encode(r.staged, r.step)
	}
	return grew, gpu.Upload(r.step, encoded)
}

func withSpare(bytes int) int { return bytes + min(max(bytes, 256<<10), 16<<20) }

// freeBatch frees the batch's buffers, and the graphs that know their address.
func (r *runner) freeBatch() error {
	gpu := r.device.gpu
	var errs []error
	for _, graph := range r.graphs {
		errs = append(errs, gpu.DestroyGraph(graph))
	}
	if r.staged != nil {
		errs = append(errs, gpu.FreePinned(r.staged))
	}
	if r.step != 0 {
		errs = append(errs, gpu.Free(r.step))
	}
	clear(r.graphs)
	r.staged, r.step = nil, 0
	return cmp.Or(errs...)
}

// capture records the graph for steps of so many rows.
func (r *runner) capture(rows int, forward func(kernels.Ops)) error {
	gpu := r.device.gpu
	// Blocks loop over the narrow bands, of which a long context has many. This
	// many fill the card.
	const residentBlocks = 4
	bands := bandCounts{narrow: max(rows, residentBlocks*gpu.Multiprocessors/int(r.heads.kv_heads)), folds: rows}
	graph, err := gpu.Capture(func() error {
		return r.launch(extents{rows, rows, rows, slices.Repeat([]bandCounts{bands}, len(r.windows))}, forward)
	})
	if err == nil {
		r.graphs[rows] = graph
	}
	return err
}

func (r *runner) Collect() ([]kernels.Result, error) {
	gpu := r.device.gpu
	err := gpu.Do(gpu.Synchronize)
	<-r.device.turn
	if err != nil || !r.answering() {
		return nil, err
	}

	for i, row := range r.exports {
		copy(bytesOf(row), r.fetched[4*i*int(r.exported.stride):])
	}
	r.exports = nil

	outputs := r.batch.outputs
	fetched := unsafe.Slice((*C.Result)(unsafe.Pointer(unsafe.SliceData(r.fetched))), len(outputs))
	r.answers = slices.Grow(r.answers[:0], len(outputs))[:len(outputs)]
	for i := range outputs {
		answer := &r.answers[i]
		answer.Candidate, answer.Top = candidate(fetched[i].chosen), answer.Top[:0]
		if outputs[i].logprobs != 0 && answer.Token != kernels.Invalid {
			for _, c := range fetched[i].top[:min(int(outputs[i].top), r.vocabulary-r.batch.padding)] {
				answer.Top = append(answer.Top, candidate(c))
			}
		}
	}
	return r.answers, nil
}

func candidate(c C.Candidate) kernels.Candidate {
	return kernels.Candidate{Token: int32(c.token), Logprob: float32(c.logprob)}
}

// Close gives the first error only: after a fault, every call repeats it.
func (r *runner) Close() error {
	gpu := r.device.gpu
	r.device.free.Add(r.charged)
	defer func() { r.charged, r.allocations, r.fetched = 0, nil, nil }()
	return r.device.do(func() error {
		errs := []error{gpu.Synchronize(), r.freeBatch()}
		if r.fetched != nil {
			errs = append(errs, gpu.FreePinned(r.fetched))
		}
		for _, start := range r.allocations {
			errs = append(errs, gpu.Free(start))
		}
		return cmp.Or(errs...)
	})
}
