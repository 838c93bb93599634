package cpu

import (
	"math"
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/arith"
)

// A task of a delta net is one head of one sequence. The head's matrix lies as float32 panels
// whose columns are a value's elements, and after it come its last inputs, oldest first.
//
// A row passes over the matrix twice. A product of two rows reads it with the query and with the
// key, and then [isa.update] rewrites it. The output follows from those reads, as
//
//	decay * query·S + (query·key) * change
//
// Columns do not affect each other, so a group of panels takes a chunk of rows while it is in the
// nearest cache. Decoding is bound by reading and writing the state, and prefill by arithmetic.
const deltaChunk = 16

// leastLogDecay is where a decay becomes 0. Smaller ones would make denormals, which are slow.
const leastLogDecay = -30

// recurrence is a delta net, and where its part of a slot starts.
type recurrence struct {
	*kernels.RecurrenceShape
	offset int
}

// placeRecurrences counts in float32s.
func placeRecurrences(shapes []kernels.RecurrenceShape) (all []recurrence, slotSize, largestHead int) {
	for i := range shapes {
		shape := &shapes[i]
		all = append(all, recurrence{shape, slotSize})
		slotSize, largestHead = slotSize+len(shape.Heads)*shape.HeadState(), max(largestHead, shape.HeadState())
	}
	return all, slotSize, largestHead
}

type deltaScratch struct {
	inputs, outputs [deltaChunk][3 * kernels.MaxDeltaSize]float32
	rates           [deltaChunk]deltaRates
	term            [3 * kernels.MaxDeltaSize]float32
	history         [kernels.MaxTaps * 3 * kernels.MaxDeltaSize]float32 // the inputs before the sequence's rows
	reads           [2][groupColumns]float32                            // query·S and key·S
}

type deltaRates struct {
	decay, write float32
	overlap      float32 // query·key
}

type deltaTask struct {
	*runner
	*recurrence
	*scratch
	dst, src, rateSums *grid
	seq                *kernels.Sequence
	row, head          int
}

func (r *runner) Recur(dst, src, rates kernels.Buffer, layer kernels.Recurrence) {
	c, from, rateSums := &r.recurrences[layer-1], r.buffer(src), r.buffer(rates)
	r.gathered(&r.buffers[dst-1], len(r.step.Tokens), c.Shares, func(own *grid) {
		r.pool.run(len(r.step.Sequences)*len(c.Heads), func(thread, task int) {
			seq := task / len(c.Heads)
			t := deltaTask{
				runner: r, recurrence: c, scratch: &r.scratch[thread], dst: own, src: from, rateSums: rateSums,
				seq: &r.step.Sequences[seq], row: r.firstRows[seq], head: task % len(c.Heads),
			}
			t.run()
		})
	})
}

func (t *deltaTask) state(slot int32) []float32 {
	return t.states[int(slot)*t.slotSize+t.offset+t.head*t.HeadState():][:t.HeadState()]
}

// run moves the state from slot to slot as it rewrites it, so a save costs no copy.
func (t *deltaTask) run() {
	from, matrixSize := t.emptyState, t.KeySize*t.ValueSize
	if t.seq.Offset > 0 {
		from = t.state(t.seq.State)
	}
	copy(t.delta.history[:], from[matrixSize:t.HeadState()])
	done := 0
	for _, save := range t.seq.Saves {
		to, end := t.state(save.Slot), save.End-t.seq.Offset
		for rows := range (rowRange{done, end - done}).cut(deltaChunk) {
			for i := range rows.count {
				t.prepare(i, rows.first+i)
			}
			for column := 0; column < t.ValueSize; column += groupColumns {
				t.advance(to, from, column, rows.count)
			}
			for i := range rows.count {
				t.finish(i, rows.first+i)
			}
			from = to
		}
		for tap := range t.Taps - 1 {
			t.gather(to[matrixSize+tap*t.Filtered():], end-(t.Taps-1)+tap)
		}
		done = end
	}
}

// input returns the query, key and value of one of the sequence's rows, or if that is
// negative, of a token before them.
func (t *deltaTask) input(row int) (query, key, value []float32) {
	k := t.KeySize
	if row < 0 {
		x := t.delta.history[(t.Taps-1+row)*t.Filtered():]
		return x[:k], x[k : 2*k], x[2*k : t.Filtered()]
	}
	x, h := t.src.row(t.row+row), &t.Heads[t.head]
	return x[h.Query:][:k], x[h.Key:][:k], x[h.Value:][:t.ValueSize]
}

func (t *deltaTask) gather(dst []float32, row int) {
	query, key, value := t.input(row)
	copy(dst, query)
	copy(dst[t.KeySize:], key)
	copy(dst[2*t.KeySize:], value)
}

// prepare works out, in place i of the chunk, all that does not depend on the matrix.
func (t *deltaTask) prepare(i, row int) {
	isa, s, k, width := t.isa, t.delta, t.KeySize, t.Filtered()
	x, filter := s.inputs[i][:width], t.vectors[t.Filter-1][t.head*t.Taps*width:]
	clear(x)
	for tap := range t.Taps {
		query, key, value := t.input(row - (t.Taps - 1) + tap)
		weights := filter[tap*width:]
		isa.multiplyAdd(x[:k], query, weights)
		isa.multiplyAdd(x[k:2*k], key, weights[k:])
		isa.multiplyAdd(x[2*k:], value, weights[2*k:])
	}
	isa.sigmoid(x, x, x)

	query, key := x[:k], x[k:2*k]
	inverseLength := func(x []float32) float64 { return 1 / math.Sqrt(float64(isa.sumSquares(x)+1e-6)) }
	isa.blend(query, query, float32(inverseLength(query)/math.Sqrt(float64(k))), 0)
	isa.blend(key, key, float32(inverseLength(key)), 0)
	isa.scale(s.term[:k], query, key, 1)

	h, sums := &t.Heads[t.head], t.rateSums.row(t.row+row)
	s.rates[i] = deltaRates{write: 1 / (1 + arith.Exp(min(-sums[h.Write], arith.ExpHighest))), overlap: isa.sum(s.term[:k])}
	if logDecay := h.Rate * softplus(sums[h.Forget]+h.Bias); !(logDecay < leastLogDecay) {
		s.rates[i].decay = arith.Exp(logDecay)
	}
}

// softplus is ln(1 + e^x).
func softplus(x float32) float32 {
	if !(x < 20) { // there it rounds to x
		return x
	}
	return float32(arith.Log(1 + float64(arith.Exp(x))))
}

// advance passes so many prepared rows through a group of panels, from a column on.
func (t *deltaTask) advance(to, from []float32, column, rows int) {
	isa, s, k := t.isa, t.delta, t.KeySize
	columns, width := min(groupColumns, t.ValueSize-column), isa.tilePanels[2]
	to, from = to[column*k:], from[column*k:]
	step := lineBytes // later rows find the matrix in the processor's caches
	for i := range rows {
		x, rates := &s.inputs[i], s.rates[i]
		for first := 0; first < columns; first += width * panelColumns {
			for p := range width { // a tile that overhangs reads the last panel again
				t.panels[p] = (*byte)(unsafe.Pointer(&from[min(first+p*panelColumns, columns-panelColumns)*k]))
				t.next[p] = past(t.panels[p], isa.streamAhead)
			}
			isa.product[kernels.F32][2](&s.reads[0][first], groupColumns, &x[0], k, &t.panels, k, &t.next, step)
		}
		change, out := x[2*k+column:][:columns], s.outputs[i][column:][:columns]
		isa.blend(change, s.reads[1][:], rates.write, -rates.write*rates.decay)
		copy(out, s.reads[0][:])
		isa.blend(out, change, rates.decay, rates.overlap)
		isa.update(to, from, x[k:2*k], change, rates.decay)
		from, step = to, 0
	}
}

func (t *deltaTask) finish(i, row int) {
	size := t.ValueSize
	out := t.delta.outputs[i][:size]
	t.norm(t.isa, out, out, t.RecurrenceShape.Norm, size)
	t.isa.gate(t.dst.row(t.row + row)[t.head*size:][:size], t.src.row(t.row + row)[t.Heads[t.head].Gate:], out)
}
