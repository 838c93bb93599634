//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// Heads go to the device as they are.
var _ [C.sizeof_DeltaHead]struct{} = [unsafe.Sizeof(kernels.DeltaHead{})]struct{}{}

// stateMemory is where a model's delta nets are on the device. A slot of state has a part for each, in order.
type stateMemory struct {
	recurrences []recurrence
	states      driver.Pointer
	slotBytes   int64
}

type recurrence struct {
	*kernels.RecurrenceShape
	headTable driver.Pointer
	offset    int64 // of its part, in bytes
}

func (p *placer) recurrences(layout *kernels.Layout, limits kernels.Limits) (m stateMemory) {
	for i := range layout.Recurrences {
		shape := &layout.Recurrences[i]
		m.recurrences = append(m.recurrences, recurrence{shape, p.array(C.sizeof_DeltaHead, len(shape.Heads), 1), m.slotBytes})
		m.slotBytes += int64(4 * len(shape.Heads) * shape.HeadState())
	}
	if m.slotBytes > 0 {
		m.states = p.array(1, limits.States, int(m.slotBytes))
	}
	return m
}

// addState lists where a sequence, whose rows start at row, finds its state and leaves it.
func (b *batch) addState(seq *kernels.Sequence, row int) {
	entry := C.Sequence{row: C.int32_t(row), state: C.int32_t(seq.State), first_save: C.int32_t(len(b.saves)), saves: C.int32_t(len(seq.Saves))}
	if seq.Offset == 0 {
		entry.state = -1
	}
	b.sequences = append(b.sequences, entry)
	for _, save := range seq.Saves {
		b.saves = append(b.saves, C.Save{rows: C.int32_t(save.End - seq.Offset), slot: C.int32_t(save.Slot)})
	}
}

func (l *launcher) Recur(dst, src, rates kernels.Buffer, layer kernels.Recurrence) {
	r := &l.recurrences[layer-1]
	l.whole(l.buffers[dst-1], operand, l.rows, r.Shares, func(own buffer) {
		run(l, l.kernels.recur, grid{l.sequences, len(r.Heads), 1}, 2*r.ValueSize, &C.RecurParams{
			step: l.step, dst: own.tiled, src: l.buffers[src-1].plain, rates: l.buffers[rates-1].plain,
			heads: C.uint64_t(r.headTable), filter: l.vector(r.Filter), norm: l.vector(r.Norm),
			states: C.uint64_t(l.states) + C.uint64_t(r.offset), slot_stride: C.int64_t(l.slotBytes / 4),
			key_size: C.int32_t(r.KeySize), value_size: C.int32_t(r.ValueSize), taps: C.int32_t(r.Taps), eps: C.float(l.eps),
		})
	})
}
