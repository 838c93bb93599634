package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These kernels write and read the 12-bit form of bf16 that package cpu's
// squeezed type describes. Reading a unit takes nine operations.
const (
	unitLines   = 4 // of pairs
	unitBytes   = 3 * lineBytes
	escapeBytes = 4 + lineBytes // a unit's number, and high bytes
)

func squeezing() {
	highest()
	squeeze()
	expand()
	for rows := 1; rows <= maxRows; rows++ {
		directPairs(rows)
	}
}

func bytes512(b uint8) reg.VecVirtual { return fresh(VPBROADCASTD, constant(uint32(b)*0x01010101)) }

// eachUnit emits body for a unit of each of a group's panels, until there have been
// so many as the argument units. Then comes endStep.
func eachUnit(body func(unit reg.GPVirtual, panel int), endStep func()) {
	unit, units := GP64(), argument("units")
	XORQ(unit, unit)
	Label("step")
	for panel := range panels512 {
		body(unit, panel)
		INCQ(unit)
	}
	endStep()
	CMPQ(unit, units)
	JL(LabelRef("step"))
}

// eachPlainUnit is eachUnit over the argument plain, whose panels lie end to end.
func eachPlainUnit(body func(unit reg.GPVirtual, panel int, lines Mem)) {
	plain, panelBytes := argument("plain"), argument("units")
	IMUL3Q(U8(unitLines*lineBytes/panels512), panelBytes, panelBytes)
	offset := GP64()
	XORQ(offset, offset)
	eachUnit(func(unit reg.GPVirtual, panel int) {
		body(unit, panel, Mem{Base: plain, Index: offset, Scale: 1})
		ADDQ(panelBytes, offset)
	}, func() {
		XORQ(offset, offset)
		ADDQ(U32(unitLines*lineBytes), plain)
	})
}

func highest() {
	function("highestAVX512", "func(plain *byte, units int) uint32")
	top, magnitude := zeroed512(), fresh(VPBROADCASTD, constant(0x7f007f00))
	eachPlainUnit(func(_ reg.GPVirtual, _ int, lines Mem) {
		for i := range unitLines {
			VPMAXUB(fresh(VPANDD, lines.Offset(i*lineBytes), magnitude), top, top)
		}
	})
	VPMAXUB(fresh(VPSRLD, U8(16), top), top, top)
	everywhere(VPMAXUB, top)
	finish(fresh(VPSRLD, U8(24), fresh(VPSLLD, U8(16), top)).AsX())
}

func squeeze() {
	const orMasked = 0xf8 // the truth table of a | b&c
	function("squeezeAVX512", "func(packed, plain *byte, units int, table *[16]byte, escapes *uint32) int")
	packed, escapes, count := Mem{Base: argument("packed")}, Mem{Base: argument("escapes")}, GP64()
	XORQ(count, count)
	least, lowBytes := fresh(VPBROADCASTB, Mem{Base: argument("table")}), fresh(VPBROADCASTD, constant(0x00ff00ff))
	magnitude, eight := bytes512(0x7f), bytes512(8)
	eachPlainUnit(func(unit reg.GPVirtual, panel int, lines Mem) {
		var high, codes [2]reg.VecVirtual
		for half := range 2 {
			a, b := fresh(VMOVDQU32, lines.Offset(2*half*lineBytes)), fresh(VMOVDQU32, lines.Offset((2*half+1)*lineBytes))
			VMOVDQU32(fresh(VPACKUSWB, fresh(VPANDD, lowBytes, b), fresh(VPANDD, lowBytes, a)), packed.Offset(half*lineBytes))
			high[half] = fresh(VPACKUSWB, fresh(VPSRLW, U8(8), b), fresh(VPSRLW, U8(8), a))
			codes[half] = fresh(VPSUBB, least, fresh(VPANDD, magnitude, high[half]))
		}
		outside, stored := K(), fmt.Sprint("stored", panel)
		VPCMPUB(U8(notLess), eight, fresh(VPORD, codes[0], codes[1]), outside)
		for half := range 2 {
			VPTERNLOGD(U8(orMasked), eight, fresh(VPSRLW, U8(4), high[half]), codes[half])
		}
		VMOVDQU32(fresh(VPORD, fresh(VPSLLW, U8(4), codes[1]), codes[0]), packed.Offset(2*lineBytes))
		KORTESTQ(outside, outside)
		JZ(LabelRef(stored))
		VMOVDQU32(high[0], packed.Offset(2*lineBytes))
		MOVL(unit.As32(), escapes)
		VMOVDQU32(high[1], escapes.Offset(4))
		ADDQ(U8(escapeBytes), escapes.Base)
		INCQ(count)
		Label(stored)
		ADDQ(U32(unitBytes), packed.Base)
	})
	Store(count, ReturnIndex(0))
	done()
}

// unitReader reads the arguments packed, table and escapes. It leaves a tile's sums
// their registers, and one more for an activation.
type unitReader struct {
	packed, escapes Mem
	rare            []func() // what is to be emitted after the function's end
}

var (
	tableRegister, nibbleRegister, lineRegister, lowRegister = reg.Z25, reg.Z26, reg.Z27, reg.Z28
	highRegisters                                            = [2]reg.VecPhysical{reg.Z29, reg.Z30}
)

func newUnitReader() *unitReader {
	VBROADCASTI32X4(Mem{Base: argument("table")}, tableRegister)
	VPBROADCASTD(constant(0x0f0f0f0f), nibbleRegister)
	return &unitReader{packed: Mem{Base: argument("packed")}, escapes: Mem{Base: argument("escapes")}}
}

// read has use emit what is done with each of the next unit's lines, in lineRegister.
func (u *unitReader) read(unit reg.GPVirtual, panel int, use func(line int)) {
	escaped, resume := fmt.Sprint("escaped", panel), fmt.Sprint("resume", panel)
	if panel == 0 {
		askAhead(u.packed, panels512*unitBytes, nil)
	}
	VMOVDQU32(u.packed.Offset(2*lineBytes), highRegisters[0])
	CMPL(unit.As32(), u.escapes)
	JEQ(LabelRef(escaped))
	VPSRLW(U8(4), highRegisters[0], highRegisters[1])
	for _, high := range highRegisters {
		VPANDD(nibbleRegister, high, high)
		VPSHUFB(high, tableRegister, high)
	}
	Label(resume)
	u.rare = append(u.rare, func() {
		Label(escaped)
		VMOVDQU32(u.escapes.Offset(4), highRegisters[1])
		ADDQ(U8(escapeBytes), u.escapes.Base)
		JMP(LabelRef(resume))
	})
	for half, high := range highRegisters {
		VMOVDQU32(u.packed.Offset(half*lineBytes), lowRegister)
		VPUNPCKLBW(high, lowRegister, lineRegister)
		use(2 * half)
		VPUNPCKHBW(high, lowRegister, lineRegister)
		use(2*half + 1)
	}
	ADDQ(U32(unitBytes), u.packed.Base)
}

func (u *unitReader) done() {
	done()
	for _, emit := range u.rare {
		emit()
	}
}

func expand() {
	function("expandAVX512", "func(plain, packed *byte, units int, table *[16]byte, escapes *uint32)")
	u := newUnitReader()
	eachPlainUnit(func(unit reg.GPVirtual, panel int, lines Mem) {
		u.read(unit, panel, func(line int) { VMOVDQU32(lineRegister, lines.Offset(line*lineBytes)) })
	})
	u.done()
}

// directPairs emits a tile that expands a group as it streams through it.
func directPairs(rows int) {
	function(fmt.Sprintf("directPairsx%d", rows),
		"func(c *float32, cStride int, a *float32, aStride int, packed *byte, units int, table *[16]byte, escapes *uint32)")
	t, u, activation := newTile512(pairs, rows, panels512), newUnitReader(), reg.Z24
	eachUnit(func(unit reg.GPVirtual, panel int) {
		u.read(unit, panel, func(line int) {
			for r, row := range t.rows {
				VBROADCASTSS(row.Offset(4*line), activation)
				t.multiplyAdd(lineRegister, activation, t.sums[r][panel])
			}
		})
	}, func() { t.advance(unitLines) })
	eachSum(t.sums, storeSum)
	u.done()
}
