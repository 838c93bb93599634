//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// batch is a step in the form that the kernels read. Its slices are reused.
type batch struct {
	rows      []C.Row
	pages     []int32
	plans     []plan       // one for each window
	sequences []C.Sequence // if the model has recurrences
	saves     []C.Save
	groups    []C.RowGroup // if a row has an adapter
	outputs   []C.Output
	edits     []kernels.Edit
	inputs    [][]float32
	padding   int

	// Outputs that share a mask's memory share one copy of it.
	masks      [][]uint32
	maskStarts map[maskKey]int
	maskWords  int
}

type maskKey struct {
	first *uint32
	words int
}

// Edits go to the device as they are.
var _ [C.sizeof_Edit]struct{} = [unsafe.Sizeof(kernels.Edit{})]struct{}{}

func (b *batch) describe(step *kernels.Step, m *attentionMemory, multiprocessors, partialRoom int) {
	b.rows, b.pages, b.outputs, b.edits, b.padding = b.rows[:0], b.pages[:0], b.outputs[:0], b.edits[:0], step.Padding
	b.sequences, b.saves = b.sequences[:0], b.saves[:0]

	clear(b.inputs)
	clear(b.masks)
	clear(b.maskStarts)
	b.inputs, b.masks, b.maskWords = b.inputs[:0], b.masks[:0], 0

	for _, seq := range step.Sequences {
		if len(seq.Saves) > 0 {
			b.addState(&seq, len(b.rows))
		}
		if len(m.attentions) > 0 {
			b.pages = append(b.pages, seq.Pages[:pagesOf(&seq)]...)
		}
		for i := seq.Offset; i < seq.Offset+seq.Count; i++ {
			row := len(b.rows)
			token, position, page := step.Tokens[row], step.Positions[row], int32(0)
			if len(step.Inputs) > 0 && step.Inputs[row] != nil {
				token, b.inputs = ^int32(len(b.inputs)), append(b.inputs, step.Inputs[row])
			}
			if len(m.attentions) > 0 {
				page = seq.Pages[i/kernels.PageSize]
			}
			b.rows = append(b.rows, C.Row{
				token: C.int32_t(token), position: [3]C.int32_t{C.int32_t(position[0]), C.int32_t(position[1]), C.int32_t(position[2])},
				page: C.int32_t(page), slot: C.int32_t(i % kernels.PageSize),
			})
		}
	}
	if b.plans == nil {
		b.plans = make([]plan, len(m.windows))
	}
	for i, window := range m.windows {
		b.plans[i].cut(step, &m.attentions[0], window, multiprocessors, partialRoom)
	}
	for i := range step.Outputs {
		b.addOutput(&step.Outputs[i])
	}
}

func (b *batch) addOutput(out *kernels.Output) {
	p, firstEdit := &out.Sampling, len(b.edits)
	b.edits = append(b.edits, p.SharedEdits...)
	for _, edit := range p.Edits {
		if i, shared := kernels.FindEdit(p.SharedEdits, edit.Token); shared {
			b.edits[firstEdit+i] = edit
		} else {
			b.edits = append(b.edits, edit)
		}
	}
	output := C.Output{
		row: C.int32_t(out.Row), token: C.int32_t(out.Token), logprobs: flag(out.Logprobs), top: C.int32_t(out.Top), random: C.uint64_t(p.Random),
		ranked: flag(out.Ranked), processed: flag(out.Logprobs && out.Scores.Processed), as_logits: flag(out.Scores.Logits),
		temperature: C.float(p.Temperature), top_k: C.int32_t(p.TopK), top_p: C.float(p.TopP), min_p: C.float(p.MinP),
		first_edit: C.int32_t(firstEdit), edits: C.int32_t(len(b.edits) - firstEdit), first_mask_word: C.NO_MASK,
	}
	if p.Mask != nil {
		output.first_mask_word, output.mask_words = C.int32_t(b.addMask(p.Mask)), C.int32_t(len(p.Mask))
	}
	b.outputs = append(b.outputs, output)
}

// addMask returns where a mask starts among the step's.
func (b *batch) addMask(mask []uint32) int {
	key := maskKey{unsafe.SliceData(mask), len(mask)}
	start, ok := b.maskStarts[key]
	if !ok {
		start = b.maskWords
		b.masks, b.maskStarts[key], b.maskWords = append(b.masks, mask), start, start+len(mask)
	}
	return start
}

// pad adds rows that belong to no sequence, up to the size of a graph.
func (b *batch) pad(rows int) {
	for len(b.rows) < rows {
		b.rows = append(b.rows, C.Row{page: -1})
	}
}

// encode appends the batch to dst[:0], as it will lie at base on the device.
func (b *batch) encode(dst []byte, base driver.Pointer) []byte {
	dst = append(dst[:0], make([]byte, planOffset(len(b.plans)))...)
	dst = append(dst, bytesOf(b.groups)...)
	put := func(section []byte) C.uint64_t {
		start := roundUp(len(dst), 16)
		dst = append(append(dst, make([]byte, start-len(dst))...), section...)
		return C.uint64_t(base) + C.uint64_t(start)
	}
	bands := func(list []C.Band) C.Bands { return C.Bands{bands: put(bytesOf(list)), count: C.int64_t(len(list))} }
	for i, p := range b.plans {
		placed := C.Plan{narrow: bands(p.narrow), wide: bands(p.wide), folds: bands(p.folds)}
		*(*C.Plan)(unsafe.Pointer(&dst[planOffset(i)])) = placed
	}
	header := C.Step{
		rows: put(bytesOf(b.rows)), pages: put(bytesOf(b.pages)), outputs: put(bytesOf(b.outputs)), edits: put(bytesOf(b.edits)),
		sequences: put(bytesOf(b.sequences)), saves: put(bytesOf(b.saves)), sequence_count: C.int32_t(len(b.sequences)),
		output_count: C.int32_t(len(b.outputs)), padding: C.int32_t(b.padding), group_count: C.int32_t(len(b.groups)),
	}
	header.masks = put(nil)
	for _, mask := range b.masks {
		dst = append(dst, bytesOf(mask)...)
	}
	header.inputs = put(nil)
	for _, values := range b.inputs {
		dst, header.input_width = append(dst, bytesOf(values)...), C.int32_t(len(values))
	}
	*(*C.Step)(unsafe.Pointer(&dst[0])) = header
	return dst
}
