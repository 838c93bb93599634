//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// partialBytes bounds attention's partials. A band that finds none left is one
// block's work, however long its context: with Llama-3.1-8B's heads, that takes
// four million tokens of context in one step.
const partialBytes = 256 << 20

// headSizes are those that attention is compiled for. Other heads are padded.
var headSizes = [...]int{64, 128, C.MAX_HEAD}

// checkAttentions refuses attentions that cannot share their plans of bands.
func checkAttentions(shapes []kernels.AttentionShape) error {
	for _, a := range shapes {
		switch first, largest := shapes[0], slices.Max(headSizes[:]); {
		case a.HeadSize > largest:
			return fmt.Errorf("head_dim is %d, but the CUDA device takes at most %d; use the device \"cpu\"", a.HeadSize, largest)
		case a.Heads != first.Heads || a.KVHeads != first.KVHeads || a.HeadSize != first.HeadSize || a.Gated != first.Gated || a.Bidirectional != first.Bidirectional:
			return errors.New("the layers' attentions differ in their heads or direction, which the CUDA device does not take; use the device \"cpu\"")
		}
	}
	return nil
}

// attentionMemory is where a model's attentions are on the device. It is zero if
// the model has none.
type attentionMemory struct {
	attentions []kernels.AttentionShape
	// All attentions have these heads, and this direction.
	heads  C.Heads
	causal bool
	// windows are the different ones among them. A step has a plan for each.
	windows []int
	// wholeGroup is how many heads share a KV head in the whole model. A shard's share no more.
	wholeGroup int

	ropes             []rope
	queries, partials driver.Pointer
	// partialRoom is how many partials each KV head has.
	partialRoom int

	// A page of the cache has a part for each attention, in order.
	cache                driver.Pointer
	partBytes, pageBytes int64
}

// rope is a rotation, with room for the cosines and sines of a step's rows.
type rope struct {
	kernels.Rotation
	frequencies, axes, angles driver.Pointer
}

func (p *placer) attentions(layout *kernels.Layout, limits kernels.Limits) (m attentionMemory) {
	if len(layout.Attentions) == 0 {
		return m
	}
	shape := &layout.Attentions[0]
	size := headSizes[slices.IndexFunc(headSizes[:], func(size int) bool { return size >= shape.HeadSize })]
	m.attentions, m.causal = layout.Attentions, !shape.Bidirectional
	m.heads = C.Heads{heads: C.int32_t(shape.Heads), kv_heads: C.int32_t(shape.KVHeads), size: C.int32_t(shape.HeadSize), padded: C.int32_t(size)}
	for _, a := range layout.Attentions {
		if !slices.Contains(m.windows, a.Window) {
			m.windows = append(m.windows, a.Window)
		}
	}
	m.wholeGroup = wholeOf(layout).Attentions[0].Heads / wholeOf(layout).Attentions[0].KVHeads
	m.heads.query_stride = C.int32_t(shape.QueryStride())

	rows := roundUp(limits.Rows, C.STRIP_ROWS)
	for _, rotation := range layout.Ropes {
		half := len(rotation.Frequencies)
		m.ropes = append(m.ropes, rope{rotation, p.array(4, 1, half), p.array(4, 1, half), p.array(4, rows, 2*half)})
	}
	m.queries = p.array(2, rows, shape.Heads*size)
	m.partialRoom = min(partialBytes/(4*shape.KVHeads*(size+C.PARTIAL_EXTRA)),
		limits.Rows*shape.Heads/shape.KVHeads*ceilDiv(limits.Context, C.SPLIT_KEYS))
	m.partials = p.array(4, m.partialRoom*shape.KVHeads, size+C.PARTIAL_EXTRA)

	m.partBytes = int64(shape.KVHeads * 2 * kernels.PageSize * size * 2)
	m.pageBytes = m.partBytes * int64(len(layout.Attentions))
	m.cache = p.array(1, limits.Pages, int(m.pageBytes))
	return m
}

// findAngles starts a step by working out each rope's cosines and sines.
func (l *launcher) findAngles() {
	for _, r := range l.ropes {
		half := len(r.Frequencies)
		run(l, l.kernels.angles, grid{l.rows, 1, 1}, roundUp(half, warp), &C.AnglesParams{
			step: l.step, frequencies: C.uint64_t(r.frequencies), axes: C.uint64_t(r.axes), angles: C.uint64_t(r.angles),
			pairs: C.int32_t(half), scale: C.float(r.Scale),
		})
	}
}

func (l *launcher) Attend(dst, qkv kernels.Buffer, a kernels.Attention) {
	shape := &l.attentions[a-1]
	cache := C.Cache{data: C.uint64_t(l.cache) + C.uint64_t(int64(a-1)*l.partBytes), page_stride: C.int64_t(l.pageBytes / 2)}

	const warps = 8 // each takes one head
	rotate := &C.RotateParams{
		step: l.step, qkv: l.buffers[qkv-1].plain, queries: C.uint64_t(l.queries),
		query_norm: l.vector(shape.QueryNorm), key_norm: l.vector(shape.KeyNorm), cache: cache, heads: l.heads, eps: C.float(l.eps),
	}
	if shape.Rope != 0 {
		r := &l.ropes[shape.Rope-1]
		rotate.angles, rotate.pairs = C.uint64_t(r.angles), C.int32_t(len(r.Frequencies))
	}
	run(l, l.kernels.rotate, grid{l.rows, ceilDiv(shape.Heads+2*shape.KVHeads, warps), 1}, warps*warp, rotate)

	plan := slices.Index(l.windows, shape.Window)
	params := &C.AttendParams{
		step: l.step, plan: l.step + C.uint64_t(planOffset(plan)), queries: C.uint64_t(l.queries), partials: C.uint64_t(l.partials), cache: cache,
		qkv: rotate.qkv, heads: l.heads, window: C.int32_t(shape.Window), causal: flag(l.causal),
		factor: C.float(math.Log2E * shape.Scale),
	}
	size := int(l.heads.padded)
	bands, blocksPerHead := l.bands[plan], ceilDiv(size, C.BLOCK_VALUES)
	l.whole(l.buffers[dst-1], operand, l.rows, shape.Shares, func(own buffer) {
		params.dst = own.tiled
		run(l, l.kernels.wide[size], grid{bands.wide, shape.KVHeads, blocksPerHead}, C.WIDE_WARPS*warp, params)
		run(l, l.kernels.narrow[size], grid{bands.narrow, shape.KVHeads, blocksPerHead}, warp, params)
		run(l, l.kernels.fold, grid{bands.folds, shape.KVHeads, 1}, 256, params)
	})
}
