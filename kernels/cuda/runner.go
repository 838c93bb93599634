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
	graphs map[graphKey]driver.Graph

	adapters    map[kernels.Adapter]*adapter
	lastAdapter kernels.Adapter
	shrinkJobs  []int // for each stack, the most that any adapter has
	jobsChanged bool  // since the last step

	fetched  []byte // pinned: results, or exported rows
	exports  [][]float32
	exported C.Plain // where the exported rows are on the device
	answers  []kernels.Result
}

// graphKey tells graphs apart. Steps with no adapter have their own, which launch nothing for adapters.
type graphKey struct {
	rows    int
	adapted bool
}

func newRunner(d *Device, limits kernels.Limits) *runner {
	return &runner{
		device: d, limits: limits, batch: batch{maskStarts: map[maskKey]int{}},
		graphs: map[graphKey]driver.Graph{}, adapters: map[kernels.Adapter]*adapter{},
	}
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
	r.batch.groupRows(step, r.adapters)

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
	changed, err := r.sendBatch()
	if err != nil {
		return err
	}
	key := graphKey{len(r.batch.rows), len(r.batch.groups) > 0}
	_, captured := r.graphs[key]
	if replaying && !captured {
		if err := r.capture(key, forward); err != nil {
			return err
		}
	}
	if changed || replaying && !captured {
		if _, err := r.device.meet(0); err != nil {
			return err
		}
	}
	if replaying {
		return r.device.gpu.Replay(r.graphs[key])
	}
	e := extents{rows: key.rows, sequences: len(r.batch.sequences), outputs: len(r.batch.outputs), groups: len(r.batch.groups)}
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
// Likewise, all drop their graphs for adapters if any member's are out of date.
// It tells whether it allocated or freed anything.
func (r *runner) sendBatch() (changed bool, err error) {
	gpu := r.device.gpu
	encoded := r.batch.encode(r.staged[:0:len(r.staged)], r.step)
	told, err := r.device.meet(uint64(len(encoded))<<1 | uint64(flag(r.jobsChanged)))
	if err != nil {
		return false, err
	}
	r.jobsChanged = false
	changed = slices.ContainsFunc(told, func(word uint64) bool { return word&1 != 0 })
	if changed {
		if err := r.dropGraphs(func(key graphKey) bool { return key.adapted }); err != nil {
			return false, err
		}
	}
	if largest := int(slices.Max(told) >> 1); largest > len(r.staged) {
		changed = true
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
	return changed, gpu.Upload(r.step, encoded)
}

func withSpare(bytes int) int { return bytes + min(max(bytes, 256<<10), 16<<20) }

func (r *runner) dropGraphs(unwanted func(graphKey) bool) (err error) {
	for key, graph := range r.graphs {
		if unwanted(key) {
			err = cmp.Or(err, r.device.gpu.DestroyGraph(graph))
			delete(r.graphs, key)
		}
	}
	return err
}

// freeBatch frees the batch's buffers, and the graphs that know their address.
func (r *runner) freeBatch() error {
	gpu := r.device.gpu
	errs := []error{r.dropGraphs(func(graphKey) bool { return true })}
	if r.staged != nil {
		errs = append(errs, gpu.FreePinned(r.staged))
	}
	if r.step != 0 {
		errs = append(errs, gpu.Free(r.step))
	}
	r.staged, r.step = nil, 0
	return cmp.Or(errs...)
}

// capture records the graph for steps of one kind.
func (r *runner) capture(key graphKey, forward func(kernels.Ops)) error {
	gpu, rows := r.device.gpu, key.rows
	// Blocks loop over the narrow bands, of which a long context has many. This
	// many fill the card.
	const residentBlocks = 4
	bands := bandCounts{narrow: max(rows, residentBlocks*gpu.Multiprocessors/int(r.heads.kv_heads)), folds: rows}
	e := extents{rows: rows, sequences: rows, outputs: rows, bands: slices.Repeat([]bandCounts{bands}, len(r.windows))}
	if key.adapted {
		e.groups = graphGroups(rows)
	}
	graph, err := gpu.Capture(func() error { return r.launch(e, forward) })
	if err == nil {
		r.graphs[key] = graph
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
		answer.Candidate, answer.Rank, answer.Top = candidate(fetched[i].chosen), int32(fetched[i].rank), answer.Top[:0]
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
	for _, a := range r.adapters {
		if a.overflow.bytes > 0 {
			r.allocations, r.charged = append(r.allocations, a.overflow.start), r.charged+charge(a.overflow.bytes)
		}
	}
	clear(r.adapters)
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
