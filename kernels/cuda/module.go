//go:build cuda

package cuda

/*
#include "params.h"

typedef struct { int rows, columns, depth, warps_down, warps_across, stages; } GemmTile;
#define LISTED(...) {__VA_ARGS__},
const GemmTile stoic_gemm_tiles[] = {GEMM_TILES(LISTED)};

typedef struct { int rows, columns, warps_down, warps_across, teams, shared_kb; } QuantisedTile;
const QuantisedTile stoic_quantised_tiles[] = {QUANTISED_TILES(LISTED)};
*/
import "C"

import (
	"fmt"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

const warp = 32

// These fail to compile if params.h and package kernels drift apart.
var (
	_ [kernels.PageSize]struct{}     = [C.PAGE_SIZE_TOKENS]struct{}{}
	_ [kernels.MaxTop]struct{}       = [C.MAX_TOP]struct{}{}
	_ [kernels.MaxExperts]struct{}   = [C.MAX_EXPERTS]struct{}{}
	_ [kernels.MaxChosen]struct{}    = [C.MAX_CHOSEN]struct{}{}
	_ [kernels.MaxRank]struct{}      = [C.MAX_RANK]struct{}{}
	_ [kernels.MaxUpdates]struct{}   = [C.MAX_UPDATES]struct{}{}
	_ [-kernels.Draw]struct{}        = [-C.DRAW]struct{}{}
	_ [-kernels.Invalid]struct{}     = [-C.INVALID]struct{}{}
	_ [kernels.F16]struct{}          = [C.TYPE_F16]struct{}{}
	_ [kernels.F32]struct{}          = [C.TYPE_F32]struct{}{}
	_ [kernels.Gated]struct{}        = [C.GATED]struct{}{}
	_ [kernels.GELU]struct{}         = [C.GELU]struct{}{}
	_ [kernels.QuickGELU]struct{}    = [C.QUICK_GELU]struct{}{}
	_ [kernels.TanhGELU]struct{}     = [C.TANH_GELU]struct{}{}
	_ [kernels.MaxDeltaSize]struct{} = [C.MAX_DELTA_SIZE]struct{}{}
	_ [kernels.MaxTaps]struct{}      = [C.MAX_TAPS]struct{}{}
)

// module is the loaded kernels.
type module struct {
	pack, embed, embedQuantised, importRows, concat, norm, gather, angles, rotate, fold, sample driver.Kernel
	route, dispatch, combine, recur, addInput, concatSums, reorder                              driver.Kernel

	spreadSums, spreadOperand, pickEmbeddings driver.Kernel
	shrink, expand                            driver.Kernel

	narrow, wide map[int]driver.Kernel // attention, by head size
	// The tiles, smallest first: for 16-bit weights, for quantised ones, and for quantised experts.
	tiles, quantisedTiles, quantisedExpertTiles []tile
}

// tile is one shape of the matrix product's kernel.
type tile struct {
	rows, columns, threads int
	kernel                 [kernels.F16 + 1]driver.Kernel // by the type of the activations
	// What a weight costs a multiprocessor, roughly: bytes to load, and cycles to unpack.
	weightBytes, weightCycles float64
}

func loadModule(gpu *driver.GPU, fatbin []byte) (*module, error) {
	err := gpu.LoadModule(fatbin)
	find := func(name string, sharedBytes int) (k driver.Kernel) {
		if err == nil {
			k, err = gpu.Kernel(name, sharedBytes)
		}
		return k
	}
	m := &module{
		pack: find("pack_rows", 0), embed: find("embed", 0), norm: find("add_and_norm", C.BLOCK_SCRATCH_BYTES),
		gather: find("gather", 0), angles: find("find_angles", 0), rotate: find("rotate_and_cache", 0),
		importRows: find("import_rows", 0), concat: find("concat_rows", 0), embedQuantised: find("embed_quantised", 0),
		fold: find("fold_splits", 0), sample: find("sample", C.SAMPLE_SHARED_BYTES),
		route: find("route", 4*C.MAX_EXPERTS), dispatch: find("dispatch", C.DISPATCH_SHARED_BYTES), combine: find("combine", 0),
		recur: find("recur", C.DELTA_SHARED_BYTES), addInput: find("add_input", 0), concatSums: find("concat_sums", 0),
		spreadSums: find("spread_sums", 0), spreadOperand: find("spread_operand", 0), pickEmbeddings: find("pick_embeddings", 0),
		shrink: find("shrink", C.SHRINK_SHARED_BYTES), expand: find("expand", 2*C.GROUP_ROWS*C.MAX_RANK),
		reorder: find("reorder", 0), narrow: map[int]driver.Kernel{}, wide: map[int]driver.Kernel{},
	}
	for _, size := range headSizes {
		stages := C.ATTENTION_STAGES * C.KEY_TILE * (size + min(size, C.BLOCK_VALUES)) * 2
		m.narrow[size] = find(fmt.Sprintf("attend_narrow_%d", size), stages)
		m.wide[size] = find(fmt.Sprintf("attend_wide_%d", size), stages)
	}
	for _, shape := range C.stoic_gemm_tiles {
		t := tile{rows: int(shape.rows), columns: int(shape.columns), threads: int(shape.warps_down*shape.warps_across) * warp, weightBytes: 2}
		for dtype := range t.kernel {
			name := fmt.Sprintf("gemm_%v_%dx%d", kernels.DType(dtype), t.rows, t.columns)
			t.kernel[dtype] = find(name, (t.rows+t.columns)*int(shape.depth*shape.stages)*2)
		}
		m.tiles = append(m.tiles, t)
	}
	for _, shape := range C.stoic_quantised_tiles {
		t := tile{
			rows: int(shape.rows), columns: int(shape.columns), threads: int(shape.warps_down*shape.warps_across*shape.teams) * warp,
			weightBytes: 0.7, weightCycles: 0.03 * float64(shape.warps_down),
		}
		t.kernel[kernels.BF16] = find(fmt.Sprintf("gemm_quantised_%dx%d", t.rows, t.columns), int(shape.shared_kb)<<10)
		m.quantisedExpertTiles = append(m.quantisedExpertTiles, t)
		// A short tile without teams needs many matrices at once to fill the card.
		if shape.teams > 1 || t.rows >= 64 {
			m.quantisedTiles = append(m.quantisedTiles, t)
		}
	}
	return m, err
}

// pickTile estimates which tile is soonest done with so many products, each of so many
// rows and columns. They all give the same bits, so a poor estimate costs only time.
func pickTile(tiles []tile, products, rows, columns, multiprocessors int) *tile {
	// What one multiprocessor does in a cycle, roughly, going by the H100's data sheet.
	const multiplyAdds, cacheBytes = 1300.0, 28.0
	var best *tile
	var least float64
	for i := range tiles {
		t := &tiles[i]
		waves := ceilDiv(products*ceilDiv(rows, t.rows)*ceilDiv(columns, t.columns), multiprocessors)
		loaded := float64(2*min(t.rows, roundUp(rows, C.STRIP_ROWS))) + float64(t.columns)*t.weightBytes
		cycles := float64(waves) * max(float64(t.rows*t.columns)/multiplyAdds, loaded/cacheBytes, float64(t.columns)*t.weightCycles)
		// Near a tie, a tile that has work for more of its rows wins, and then
		// the larger, which reads less.
		cycles *= 1 + 0.2*float64(max(t.rows-rows, 0))/float64(t.rows)
		if best == nil || cycles <= least {
			best, least = t, cycles
		}
	}
	return best
}
