package cpu

import (
	"slices"
	"unsafe"
)

const lineBytes = 64

// arena hands out consecutive pieces of one mapping. Without a mapping it only
// counts, so the code that places a model also measures it.
type arena struct {
	memory []byte
	used   int
}

func (a *arena) bytes(n int) []byte {
	start := a.used
	a.used += roundUp(n, lineBytes)
	if a.memory == nil {
		return nil
	}
	return a.memory[start : start+n : start+n]
}

func (a *arena) floats(n int) []float32 { return view[float32](a.bytes(4 * n)) }

// view reads bytes as numbers in the host's byte order.
func view[T float32 | uint32 | uint16](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(T(0))))
}

// grid is rows of float32s. A row is padded to whole groups of columns, and the
// padding of a live row is zero, so that vector loops need no tails.
type grid struct {
	data   []float32
	width  int // without padding
	padded int
	stride int
	// This is nil, unless a team may gather the rows.
	*scattering
}

// gridShape returns a grid that lacks its data.
func gridShape(width int) grid {
	padded := roundUp(width, groupColumns)
	// The odd line keeps a tile's rows out of each other's cache sets.
	return grid{width: width, padded: padded, stride: padded + lineBytes/4}
}

func (a *arena) grid(rows, width int) grid {
	g := gridShape(width)
	g.data = a.floats(rows * g.stride)
	return g
}

// row returns a row with its padding.
func (g *grid) row(i int) []float32 { return g.data[i*g.stride:][:g.padded] }

// resized returns a list of n elements, of any value, in list's memory if that is enough.
func resized[T any](list []T, n int) []T { return slices.Grow(list[:0], n)[:n] }

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }
func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }
