package cpu

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu/host"
)

// runner implements [kernels.Runner], and [kernels.Ops] by computing each
// operation at once.
type runner struct {
	device *Device
	isa    *isa
	pool   *pool
	memory *host.Mapping

	eps         float32
	vocabulary  int
	matrices    [][]piece
	shares      []kernels.Shares // for each matrix
	vectors     [][]float32
	buffers     []grid
	ropes       []rope
	caches      []cache
	pages       []byte
	pageBytes   int
	mixtures    []mixture
	recurrences []recurrence
	states      []float32
	slotSize    int
	emptyState  []float32 // a head's, before its first token
	hidden      grid      // the rows whose logits are being computed
	logits      grid
	inputs      []byte    // a product's rows, in the form that it reads
	prepared    grid      // those, unless they are records
	scratch     []scratch // for each thread

	adapters    map[kernels.Adapter]*adapter
	lastAdapter kernels.Adapter
	adapterType kernels.DType
	adapting    adapting

	step      *kernels.Step
	slots     []slot // for each row
	firstRows []int  // for each sequence
	plan      attentionPlan
	routing   routing
	tiles     []rowBlock // of the product in hand
	blocks    []rowBlock // likewise
	results   []kernels.Result
}

// scratch is one thread's working memory.
type scratch struct {
	panels, next [groupPanels]*byte
	spare        [2][tileRows * groupColumns]float32
	sums         []float32 // a task's outputs, before bias and activation; or a row's routing
	wide         []byte    // unpacked panels
	ordered      []float32 // a row of inputs, in a piece's order
	fetched      grid      // rows that have been put together
	pageList     []*byte
	halves       []uint16 // a head on its way into the cache
	attention    attentionScratch
	delta        *deltaScratch
	sampler      sampler
}

func newRunner(d *Device, layout *kernels.Layout, limits kernels.Limits, a *arena) *runner {
	r := &runner{
		device: d, isa: d.isa, pool: d.pool,
		eps: layout.NormEps, vocabulary: layout.Vocabulary,
		adapters: map[kernels.Adapter]*adapter{}, adapterType: kernels.F16,
	}
	if layout.Float32 {
		r.adapterType = kernels.F32
	}
	r.caches, r.pageBytes = placeCaches(layout.Attentions)
	headSize := 0
	for _, c := range r.caches {
		headSize = max(headSize, c.HeadSize)
	}
	var expertRows, headState int
	r.recurrences, r.slotSize, headState = placeRecurrences(layout.Recurrences)
	r.emptyState = a.floats(headState)
	r.mixtures, expertRows = placeMixtures(layout, limits.Rows, a)
	ofExperts := make([]bool, len(layout.Matrices))
	for _, m := range r.mixtures {
		for _, matrix := range slices.Concat(m.Up, m.Down) {
			ofExperts[matrix-1] = true
		}
	}
	headInputs, inputBytes, wideBytes, ordered, widest := 0, 0, 0, 0, 0
	for i := range layout.Matrices {
		w := &layout.Matrices[i]
		r.matrices, r.shares = append(r.matrices, newMatrix(d.isa, w, !layout.Float32, a)), append(r.shares, w.Shares)
		for _, m := range r.matrices[i] {
			if ofExperts[i] {
				inputBytes = max(inputBytes, roundUp(expertRows, tileRows)*m.inputBytes(d.isa))
			} else if m.changesInputs() {
				inputBytes = max(inputBytes, roundUp(max(limits.Rows, logitRows), tileRows)*m.inputBytes(d.isa))
			}
			wideBytes, ordered = max(wideBytes, m.wideBytes(d.isa)), max(ordered, len(m.order))
		}
		widest = max(widest, w.Inputs)
		if cmp.Or(layout.Whole, layout).Matrices[i].Rows() == layout.Vocabulary {
			headInputs = max(headInputs, w.Inputs)
		}
	}
	for _, values := range layout.Vectors {
		vector := a.floats(roundUp(len(values), groupColumns))
		copy(vector, values)
		r.vectors = append(r.vectors, vector)
	}
	for _, buffer := range layout.Buffers {
		r.buffers = append(r.buffers, a.gatherable(layout, limits.Rows/buffer.Merge, buffer.Width))
		widest = max(widest, buffer.Width)
	}
	for _, rotation := range layout.Ropes {
		r.ropes = append(r.ropes, rope{rotation, a.grid(limits.Rows, 2*len(rotation.Frequencies))})
	}
	r.hidden = a.grid(min(limits.Rows, logitRows), headInputs)
	r.logits = a.gatherable(layout, min(limits.Rows, logitRows), layout.Vocabulary)
	if limits.AdapterBytes > 0 {
		r.adapting.shrunk = a.grid(limits.Rows, shrunkWidth+groupColumns) // a tile may overhang
	}
	r.inputs = a.bytes(inputBytes)
	r.plan.partials = newPartials(a, sharedPartials, headSize)
	for range d.pool.threads {
		r.scratch = append(r.scratch, scratch{
			sums:      a.floats(blockRows * groupColumns),
			wide:      a.bytes(wideBytes),
			ordered:   a.floats(ordered),
			fetched:   a.grid(tileRows, widest),
			halves:    view[uint16](a.bytes(2 * headSize)),
			attention: newAttentionScratch(a, headSize),
			delta:     (*deltaScratch)(unsafe.Pointer(unsafe.SliceData(a.bytes(int(unsafe.Sizeof(deltaScratch{})))))),
			sampler:   newSampler(d.isa, a, r.logits.padded),
		})
	}
	return r
}

func (r *runner) Submit(step *kernels.Step, forward func(kernels.Ops)) error {
	r.device.turn <- struct{}{}
	defer func() { <-r.device.turn }()
	r.step, r.results = step, r.results[:0]
	r.locateRows()
	r.findAdapted()
	forward(r)
	r.step = nil
	return nil
}

func (r *runner) Collect() ([]kernels.Result, error) { return r.results, nil }

func (r *runner) Close() error {
	if r.memory == nil {
		return nil
	}
	for handle := range r.adapters {
		_ = r.RemoveAdapter(handle)
	}
	memory := r.memory
	r.device.free.Add(int64(len(memory.Bytes)))
	*r = runner{}
	return memory.Unmap()
}
