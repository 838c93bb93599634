package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/gotypes"
)

var assembly, declarations strings.Builder

// current is the function being written.
var current struct {
	signature *gotypes.Signature
	scalars   []scalar // that are free
	vectors   []vector // that are free
	labels    int
}

type (
	scalar int // a general register
	vector int // a vector register
)

func (r scalar) String() string { return fmt.Sprintf("R%d", int(r)) }

type memory struct {
	base   scalar
	offset int
}

func (r scalar) at(offset int) memory   { return memory{r, offset} }
func (m memory) plus(offset int) memory { return memory{m.base, m.offset + offset} }
func (m memory) String() string         { return fmt.Sprintf("%d(%v)", m.offset, m.base) }

func emit(format string, operands ...any) { fmt.Fprintf(&assembly, "\t"+format+"\n", operands...) }

// function writes a leaf function that keeps none of its arguments, and returns its name.
func function(name, signature string, body func()) string {
	parsed, err := gotypes.ParseSignature(signature) // arm64's frames are as amd64's
	if err != nil {
		panic(err)
	}
	current.signature, current.scalars, current.vectors, current.labels = parsed, nil, nil, 0
	// R18 is the platform's, and those from R26 up are Go's. Go saves no vector.
	for r := range scalar(26) {
		if r != 18 {
			current.scalars = append(current.scalars, r)
		}
	}
	for v := range vector(32) {
		current.vectors = append(current.vectors, v)
	}
	fmt.Fprintf(&declarations, "\n//go:noescape\nfunc %s%s\n", name, strings.TrimPrefix(signature, "func"))
	fmt.Fprintf(&assembly, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, parsed.Bytes())
	body()
	emit("RET")
	return name
}

func take[R any](free *[]R) (r R) {
	if len(*free) == 0 {
		panic(fmt.Sprintf("no %T is left for func%v", r, current.signature))
	}
	r, *free = (*free)[0], (*free)[1:]
	return r
}

func newScalar() scalar { return take(&current.scalars) }

// newVector takes a register until it is released. Nothing is ever spilled.
func newVector() vector { return take(&current.vectors) }

func release(vectors ...vector) {
	for _, v := range vectors {
		if slices.Contains(current.vectors, v) {
			panic("a vector was released twice")
		}
		current.vectors = append(current.vectors, v)
	}
}

// several returns n results of next.
func several[T any](n int, next func() T) (all []T) {
	for range n {
		all = append(all, next())
	}
	return all
}

// inFrame is the operand for an argument or a result.
func inFrame(c gotypes.Component) string {
	basic, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr.Asm()
}

func parameter(name string) gotypes.Component { return current.signature.Params().Lookup(name) }

// move returns a new register that holds an operand.
func move(from any) scalar {
	r := newScalar()
	emit("MOVD %v, %v", from, r)
	return r
}

func argument(name string) scalar { return move(inFrame(parameter(name))) }
func base(name string) scalar     { return move(inFrame(parameter(name).Base())) }
func length(name string) scalar   { return move(inFrame(parameter(name).Len())) }

// broadcast returns a float32 argument in every lane.
func broadcast(name string) vector {
	v := newVector()
	emit("FMOVS %s, F%d", inFrame(parameter(name)), v)
	dup(v, v, 0)
	return v
}

// result returns a vector's first lane from the function.
func result(v vector) { emit("FMOVS F%d, %s", v, inFrame(current.signature.Results().At(0))) }

// constant returns these bits in every lane.
func constant(bits uint32) vector {
	v, via := newVector(), current.scalars[0]
	emit("MOVD $%#x, %v", bits, via)
	emit("VDUP %v, V%d.S4", via, v)
	return v
}

func number(x float32) vector { return constant(math.Float32bits(x)) }

func zeroed() vector {
	v := newVector()
	encode(0x4f00e400|uint32(v), "movi v%d.16b, #0", v)
	return v
}

func copied(from vector) vector {
	v := newVector()
	orr(v, from, from)
	return v
}

var moves = map[int]string{4: "FMOVS", 8: "FMOVD", vectorBytes: "FMOVQ"}

// loadLow returns a vector that begins with so many bytes.
func loadLow(from memory, bytes int) vector {
	v := newVector()
	emit("%s %v, F%d", moves[bytes], from, v)
	return v
}

func storeLow(v vector, to memory, bytes int) { emit("%s F%d, %v", moves[bytes], v, to) }

// load returns n consecutive vectors.
func load(from memory, n int) (v []vector) {
	for ; n >= 2; n, from = n-2, from.plus(2*vectorBytes) {
		v = append(v, newVector(), newVector())
		emit("FLDPQ %v, (F%d, F%d)", from, v[len(v)-2], v[len(v)-1])
	}
	if n == 1 {
		v = append(v, loadLow(from, vectorBytes))
	}
	return v
}

// store writes consecutive vectors, and releases them.
func store(to memory, v ...vector) {
	release(v...)
	for ; len(v) >= 2; v, to = v[2:], to.plus(2*vectorBytes) {
		emit("FSTPQ (F%d, F%d), %v", v[0], v[1], to)
	}
	if len(v) == 1 {
		storeLow(v[0], to, vectorBytes)
	}
}

// prefetch asks for a line in the cache of that level.
func prefetch(at memory, level int) { emit("PRFM %v, PLDL%dKEEP", at, level) }

func advance(by int, pointers ...scalar) {
	for _, p := range pointers {
		emit("ADD $%d, %v", by, p)
	}
}

func advanceBy(by scalar, pointers ...scalar) {
	for _, p := range pointers {
		emit("ADD %v, %v", by, p)
	}
}

func newLabel() string {
	current.labels++
	return fmt.Sprintf("label%d", current.labels)
}

func place(label string) { fmt.Fprintf(&assembly, "%s:\n", label) }

// unlessZero emits body, to be skipped if r is zero.
func unlessZero(r scalar, body func()) {
	end := newLabel()
	emit("CBZ %v, %s", r, end)
	body()
	place(end)
}

// countDown emits body for as long as count has n left, taking n each time.
func countDown(count scalar, n int, body func()) {
	top, end := newLabel(), newLabel()
	emit("SUBS $%d, %v", n, count)
	emit("BLT %s", end)
	place(top)
	body()
	emit("SUBS $%d, %v", n, count)
	emit("BGE %s", top)
	place(end)
	advance(n, count)
}

// repeat emits a loop of so many turns.
func repeat(turns int, body func()) {
	left, top := move(fmt.Sprintf("$%d", turns)), newLabel()
	place(top)
	body()
	emit("SUB $1, %v", left)
	emit("CBNZ %v, %s", left, top)
}
