package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// transpose emits the packer of 16-bit panels. It takes eight values from each
// of 16 rows at a time: rows i and i+8 share a vector, whose halves are then
// two 8 by 8 transposes done at once. Writing to memory bounds it.
func transpose() {
	function("transposeAVX2", "func(dst, src *byte, rows *[16]int, depth int)")
	dst, src, rows, depth := argument("dst"), argument("src"), argument("rows"), argument("depth")
	countDown("block", depth, 8, func(n int) {
		// Left to itself, avo would reach for registers that need AVX-512.
		v := [8]reg.VecPhysical{reg.Y0, reg.Y1, reg.Y2, reg.Y3, reg.Y4, reg.Y5, reg.Y6, reg.Y7}
		shuffled := [8]reg.VecPhysical{reg.Y8, reg.Y9, reg.Y10, reg.Y11, reg.Y12, reg.Y13, reg.Y14, reg.Y15}
		for i := range v {
			VMOVDQU(sourceRow(src, rows, i), v[i].AsX())
			VINSERTI128(U8(1), sourceRow(src, rows, i+8), v[i], v[i])
		}
		// Three perfect shuffles of 64 values swap the two halves of an index.
		for range 3 {
			for i := range 4 {
				VPUNPCKLWD(v[i+4], v[i], shuffled[2*i])
				VPUNPCKHWD(v[i+4], v[i], shuffled[2*i+1])
			}
			v, shuffled = shuffled, v
		}
		for k := range v {
			VMOVDQU(v[k], Mem{Base: dst, Disp: k * vectorBytes})
		}
		ADDQ(U8(2*n), src)
		ADDQ(U32(n*vectorBytes), dst)
	})
	done()
}

// sourceRow is the place of a row, whose offset from src is in the table rows.
func sourceRow(src, rows reg.Register, i int) Mem {
	offset := GP64()
	MOVQ(Mem{Base: rows, Disp: 8 * i}, offset)
	return Mem{Base: src, Index: offset, Scale: 1}
}
