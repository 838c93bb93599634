//go:build cuda

package cuda

import (
	"cmp"

	"github.com/stoic-llm/stoic/kernels"
)

// stack is matrices of one shape that lie end to end on the device, so that they
// share an allocation and are uploaded as one: a mixture's ups, its downs, or any
// other matrix by itself.
type stack struct {
	first    kernels.Matrix // the handle under which memory keeps the stack
	matrices []*kernels.Weights
	// quantised is set if the whole matrix has a quantised part, though a shard of it may have none:
	// the two kinds of product add in different orders.
	quantised bool
}

// wholeOf returns the layout that decides a shard's bits.
func wholeOf(layout *kernels.Layout) *kernels.Layout { return cmp.Or(layout.Whole, layout) }

func stacksOf(layout *kernels.Layout) (stacks []stack) {
	stacked := make([]bool, len(layout.Matrices))
	add := func(handles ...kernels.Matrix) {
		s := stack{first: handles[0], quantised: isQuantised(&wholeOf(layout).Matrices[handles[0]-1])}
		for _, handle := range handles {
			s.matrices, stacked[handle-1] = append(s.matrices, &layout.Matrices[handle-1]), true
		}
		stacks = append(stacks, s)
	}
	for _, shape := range layout.Mixtures {
		add(shape.Up...)
		add(shape.Down...)
	}
	for i := range layout.Matrices {
		if !stacked[i] {
			add(kernels.Matrix(i + 1))
		}
	}
	return stacks
}

// endToEnd turns a reader of each matrix's units, rows or panels, into a reader of
// the whole stack's. Every matrix has `each` of them.
func endToEnd(each, unitBytes int, read func(matrix, first int, dst []byte) error) func(first int, dst []byte) error {
	return func(first int, dst []byte) error {
		for len(dst) > 0 {
			units := min(len(dst)/unitBytes, each-first%each)
			if err := read(first/each, first%each, dst[:units*unitBytes]); err != nil {
				return err
			}
			first, dst = first+units, dst[units*unitBytes:]
		}
		return nil
	}
}
