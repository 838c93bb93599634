//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"context"
	"encoding/binary"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// reordering places the one buffer from which products that have an order read their inputs.
func (p *placer) reordering(layout *kernels.Layout, limits kernels.Limits) driver.Pointer {
	rows, values := map[kernels.Matrix]int{}, 0
	for _, shape := range layout.Mixtures {
		slots := mostSlots(limits.Rows, &shape)
		rows[shape.Up[0]], rows[shape.Down[0]] = slots, slots
	}
	for i, m := range p.matrices {
		for _, product := range m.products {
			if product.orders != 0 {
				values = max(values, m.width*max(rows[kernels.Matrix(i+1)], roundUp(limits.Rows, C.STRIP_ROWS)))
			}
		}
	}
	if values == 0 {
		return 0
	}
	return p.array(2, values, 1)
}

// orderBytes is the size of an order of so many inputs on the device.
func orderBytes(inputs int) int { return 4 * roundUp(inputs, C.INPUT_UNIT) }

// orders sends a product's order for each matrix of its stack.
func (u *uploader) orders(ctx context.Context, dst driver.Pointer, c cut) error {
	inputs := c[0][0].Inputs
	size := orderBytes(inputs)
	fill := endToEnd(1, size, func(matrix, _ int, dst []byte) error {
		order := c[matrix][0].Order
		for k := range size / 4 {
			input := int32(k) // another expert may have an order where this one has none
			if k >= inputs {
				input = -1
			} else if order != nil {
				input = order[k]
			}
			binary.LittleEndian.PutUint32(dst[4*k:], uint32(input))
		}
		return nil
	})
	return u.streamTo(ctx, dst, len(c), size, fill)
}

// reorder returns a copy of src in p's order. It takes the product's own row tiles.
func (l *launcher) reorder(src C.Tiled, p *product, width, height, rows int, table driver.Pointer) C.Tiled {
	dst := l.tiled(l.reordered, width)
	run(l, l.kernels.reorder, grid{ceilDiv(rows, height), width / C.INPUT_UNIT, 1}, C.REORDER_THREADS, &C.ReorderParams{
		dst: dst, src: src, orders: C.uint64_t(p.orders), tiles: C.uint64_t(table), rows: C.int32_t(rows), height: C.int32_t(height),
	})
	return dst
}
