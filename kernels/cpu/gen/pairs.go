package main

import (
	"encoding/binary"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// VDPBF16PS adds two products of bf16 numbers to each float32 sum, which on Zen 4
// is twice the rate of the FMAs. So a panel has each column's weights for two k
// in one word, and a row's activations are rounded to such words too. A chain
// takes one pair after another, whatever the tile.
var pairs = format512{"Pairs", 64, loadedBy(VMOVUPS), func(weights, activation, sum reg.VecPhysical) {
	encode(opVDPBF16PS, sum, activation, weights)
}}

// Opcodes that Go's assembler lacks. Both are EVEX.512.F3.0F38.W0.
const (
	opVDPBF16PS     = 0x52
	opVCVTNEPS2BF16 = 0x72
)

// encode emits one of those. Where there is only one source, first must be Z0.
func encode(opcode byte, dst, first, second reg.VecPhysical) {
	d, v, m := byte(dst.PhysicalIndex()), byte(first.PhysicalIndex()), byte(second.PhysicalIndex())
	inverted := func(number, bit, to byte) byte { return ^number >> bit & 1 << to }
	prefix := []byte{
		0x62,
		inverted(d, 3, 7) | inverted(m, 4, 6) | inverted(m, 3, 5) | inverted(d, 4, 4) | 0b010,
		^v&15<<3 | 0b110,
		0x40 | inverted(v, 4, 3),
	}
	Instruction(&ir.Instruction{Opcode: "LONG", Operands: []Op{U32(binary.LittleEndian.Uint32(prefix))}})
	Instruction(&ir.Instruction{Opcode: "WORD", Operands: []Op{U16(0xc0|d&7<<3|m&7)<<8 | U16(opcode)}})
}

// roundPairs rounds to nearest, ties to even.
func roundPairs() {
	function("roundPairsAVX512", "func(dst []uint16, x []float32)")
	dst, x := base("dst"), base("x")
	each512("x", func(at cursor) {
		VMOVUPS(at.in(x), reg.Z1)
		encode(opVCVTNEPS2BF16, reg.Z1, reg.Z0, reg.Z1)
		VMOVDQU(reg.Y1, Mem{Base: dst, Index: at.index, Scale: 2})
	})
	done()
}

// transposePairs is [transpose] for a panel of pairs. Four rows share a vector,
// whose quarters are then four 4 by 4 transposes done at once.
func transposePairs() {
	function("transposePairsAVX512", "func(dst, src *byte, rows *[16]int, depth int)")
	dst, src, rows, depth := argument("dst"), argument("src"), argument("rows"), argument("depth")
	countDown("block", depth, 8, func(n int) {
		var v, shuffled [4]reg.VecVirtual
		for i := range v {
			v[i] = fresh(VBROADCASTI32X4, sourceRow(src, rows, i))
			for quarter := 1; quarter < 4; quarter++ {
				VINSERTI32X4(U8(quarter), sourceRow(src, rows, 4*quarter+i), v[i], v[i])
			}
		}
		for range 2 {
			for i := range 2 {
				shuffled[2*i], shuffled[2*i+1] = fresh(VPUNPCKLDQ, v[i+2], v[i]), fresh(VPUNPCKHDQ, v[i+2], v[i])
			}
			v = shuffled
		}
		for k := range v {
			VMOVDQU32(v[k], Mem{Base: dst, Disp: k * lineBytes})
		}
		ADDQ(U8(2*n), src)
		ADDQ(U32(n*vectorBytes), dst)
	})
	done()
}
