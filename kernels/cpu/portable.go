package cpu

import (
	"math"
	"runtime"
	"sync"
	"unsafe"

	"github.com/x448/float16"

	"github.com/stoic-llm/stoic/kernels"
)

// portable is the fallback in plain Go. Products are converted to float32
// before they are added, or the compiler would be free to fuse some of them.
var portable = newPortable()

func newPortable() isa {
	p := isa{
		name:      "portable-" + runtime.GOARCH,
		transpose: transposeGo,
		add:       addGo, blend: blendGo, scale: scaleGo, rotate: rotateGo, narrow: narrowGo,
		gate: gateGo, sum: sumGo, sumSquares: sumSquaresGo, maximum: maximumGo, expSum: expSumGo,
	}
	for rows := 1; rows <= tileRows; rows++ {
		for dtype := range p.product {
			p.product[dtype][rows] = productGo(kernels.DType(dtype), rows)
		}
		p.tilePanels[rows], p.weigh[rows], p.weighNarrow[rows] = 1, weighGo(rows), weighGo(rows)
	}
	for dtype := kernels.Q8_0; dtype < kernels.DTypes; dtype++ {
		p.integer[dtype] = integerGo(dtype)
	}
	return p
}

// block is a stretch of a panel, widened once for all the rows of a tile.
type block [kernels.PageSize][panelColumns]float32

var halves = sync.OnceValue(func() *[1 << 16]float32 {
	table := new([1 << 16]float32)
	for bits := range table {
		table[bits] = float16.Frombits(uint16(bits)).Float32()
	}
	return table
})

func (b *block) widen(dtype kernels.DType, panel []byte) {
	switch dtype {
	case kernels.BF16:
		words := view[uint32](panel)
		for k := range len(words) / 8 {
			for j, word := range (*[8]uint32)(words[8*k:]) {
				b[k][j], b[k][j+8] = math.Float32frombits(word<<16), math.Float32frombits(word&^0xffff)
			}
		}
	case kernels.F16:
		table := halves()
		for i, bits := range view[uint16](panel) {
			b[i/panelColumns][i%panelColumns] = table[bits]
		}
	default:
		copy(unsafe.Slice(&b[0][0], len(b)*panelColumns), view[float32](panel))
	}
}

// accumulate continues the chains of one row, eight at a time in registers.
func (b *block) accumulate(sums *[panelColumns]float32, a []float32) {
	for half := 0; half < panelColumns; half += 8 {
		s := (*[8]float32)(sums[half:])
		s0, s1, s2, s3, s4, s5, s6, s7 := s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
		for k, x := range a {
			w := (*[8]float32)(b[k][half:])
			s0, s1, s2, s3 = s0+float32(x*w[0]), s1+float32(x*w[1]), s2+float32(x*w[2]), s3+float32(x*w[3])
			s4, s5, s6, s7 = s4+float32(x*w[4]), s5+float32(x*w[5]), s6+float32(x*w[6]), s7+float32(x*w[7])
		}
		*s = [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
	}
}

// tileGo continues the chains of a tile of one panel, with the blocks that locate finds.
func tileGo(dtype kernels.DType, rows int, c *float32, cStride int, a *float32, aStride, depth int, locate func(k int) unsafe.Pointer) {
	out, in := unsafe.Slice(c, (rows-1)*cStride+panelColumns), unsafe.Slice(a, (rows-1)*aStride+depth)
	var b block
	for k := 0; k < depth; k += len(b) {
		n := min(len(b), depth-k)
		b.widen(dtype, unsafe.Slice((*byte)(locate(k)), n*panelColumns*dtype.Size()))
		for r := range rows {
			b.accumulate((*[panelColumns]float32)(out[r*cStride:]), in[r*aStride+k:][:n])
		}
	}
}

func productGo(dtype kernels.DType, rows int) productFunc {
	return func(c *float32, cStride int, a *float32, aStride int, panels *[groupPanels]*byte, depth int, _ *[groupPanels]*byte, _ int) {
		for r := range rows {
			clear(unsafe.Slice(c, r*cStride+panelColumns)[r*cStride:])
		}
		tileGo(dtype, rows, c, cStride, a, aStride, depth, func(k int) unsafe.Pointer {
			return unsafe.Add(unsafe.Pointer(panels[0]), k*panelColumns*dtype.Size())
		})
	}
}

func weighGo(rows int) weighFunc {
	return func(c *float32, cStride int, a *float32, aStride int, pages **byte, _, offset, keys int) {
		table := unsafe.Slice(pages, ceilDiv(keys, kernels.PageSize))
		tileGo(kernels.F16, rows, c, cStride, a, aStride, keys, func(k int) unsafe.Pointer {
			return unsafe.Add(unsafe.Pointer(table[k/kernels.PageSize]), offset)
		})
	}
}

func transposeGo(dst, src *byte, rows *[panelColumns]int, depth int) {
	out := view[uint16](unsafe.Slice(dst, 2*panelColumns*depth))
	for slot, offset := range rows {
		for k, value := range view[uint16](unsafe.Slice(src, offset+2*depth)[offset:]) {
			out[k*panelColumns+slot] = value
		}
	}
}

func addGo(dst, x []float32) {
	for i := range dst {
		dst[i] += x[i]
	}
}

func blendGo(dst, x []float32, keep, take float32) {
	for i := range dst {
		dst[i] = float32(dst[i]*keep) + float32(x[i]*take)
	}
}

func scaleGo(dst, x, weight []float32, factor float32) {
	for i := range dst {
		dst[i] = x[i] * factor * weight[i]
	}
}

func rotateGo(x, y, cos, sin []float32) {
	for i := range x {
		x[i], y[i] = float32(x[i]*cos[i])-float32(y[i]*sin[i]), float32(y[i]*cos[i])+float32(x[i]*sin[i])
	}
}

func narrowGo(dst []uint16, x []float32) {
	const largest = 65504
	for i, v := range x {
		dst[i] = float16.Fromfloat32(max(min(v, largest), -largest)).Bits()
	}
}

func gateGo(dst, gate, up []float32) {
	for i := range dst {
		dst[i] = gate[i] / (1 + exp(min(-gate[i], 88))) * up[i]
	}
}

// geluGo takes erf from formula 7.1.26 of Abramowitz and Stegun, which is good
// to 1.5e-7. Only a picture's last product needs it, so it has no assembly.
func geluGo(x []float32) {
	for i, v := range x {
		z := math.Abs(float64(v)) / math.Sqrt2
		t, series := 1/(1+float64(0.3275911*z)), 0.0
		for _, c := range [...]float64{1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592} {
			series = float64((series + c) * t)
		}
		x[i] = max(v, 0) - float32(math.Abs(float64(v))*series*float64(exp(float32(-z*z)))/2)
	}
}

func sumGo(x []float32) float32 {
	var sum float32
	for _, v := range x {
		sum += v
	}
	return sum
}

func sumSquaresGo(x []float32) float32 {
	var sum float32
	for _, v := range x {
		sum += float32(v * v)
	}
	return sum
}

func maximumGo(x []float32) float32 {
	top := minusInfinity
	for _, v := range x {
		top = max(top, v)
	}
	return top
}

func expSumGo(dst, x []float32, top, factor float32) float32 {
	var sum float64 // one float32 chain over a vocabulary would lose its tail
	for i, v := range x {
		dst[i] = exp((v - top) * factor)
		sum += float64(dst[i])
	}
	return float32(sum)
}

var minusInfinity = float32(math.Inf(-1))

// exp is e^x for x up to 88, and 0 below -87. math.Exp would do, but that its
// bits depend on the processor's features.
func exp(x float32) float32 {
	if x < -87 {
		return 0
	}
	n := math.Floor(float64(float64(x)*math.Log2E) + 0.5)
	r := float64(x) - float64(n*math.Ln2)
	series := 1.0 / 5040
	for _, c := range [...]float64{1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1} {
		series = float64(series*r) + c
	}
	return float32(series * math.Float64frombits(uint64(int64(n)+1023)<<52))
}
