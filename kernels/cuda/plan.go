//go:build cuda

package cuda

// #include "params.h"
import "C"

import (
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

const wideQueries = C.WIDE_WARPS * C.WARP_QUERIES

// plan is a step's work for the attentions that have one window. Its slices are reused.
type plan struct {
	narrow, wide, folds []C.Band
	partials            int // how many the bands use
}

// planOffset is where a plan is in the encoded batch.
func planOffset(index int) int { return C.sizeof_Step + index*C.sizeof_Plan }

// cut cuts the step's queries into bands. Those leave out the splits that lie wholly before the window.
func (p *plan) cut(step *kernels.Step, shape *kernels.AttentionShape, window, multiprocessors, partialRoom int) {
	group := shape.Heads / shape.KVHeads
	wideBands := 0
	for _, seq := range step.Sequences {
		if seq.Count*group > C.WARP_QUERIES {
			wideBands += ceilDiv(seq.Count*group, wideQueries)
		}
	}
	// Each split of a narrow band gets a block of its own, which evens out the blocks'
	// work. A wide band's partials are four times as large, so wide bands are cut only
	// when there are too few of them to fill the card.
	cutWide := wideBands*shape.KVHeads < multiprocessors
	*p = plan{narrow: p.narrow[:0], wide: p.wide[:0], folds: p.folds[:0]}

	row, pages := 0, 0
	for _, seq := range step.Sequences {
		band := C.Band{row: C.int32_t(row), offset: C.int32_t(seq.Offset), pages: C.int32_t(pages), partial: -1}
		for first, queries := 0, seq.Count*group; first < queries; first += wideQueries {
			count := min(wideQueries, queries-first)
			// The first query sees no key from firstEnd on, and the last none from keys on.
			firstEnd, keys := seq.Offset+first/group+1, seq.Offset+(first+count-1)/group+1
			if shape.Bidirectional {
				firstEnd, keys = seq.Offset+seq.Count, seq.Offset+seq.Count
				band.offset = C.int32_t(keys)
			}
			if window > 0 {
				band.first_split = C.int32_t(max(firstEnd-window, 0) / C.SPLIT_KEYS)
			}
			band.first, band.queries, band.splits = C.int32_t(first), C.int32_t(count), C.int32_t(ceilDiv(keys, C.SPLIT_KEYS))-band.first_split
			if queries <= C.WARP_QUERIES {
				p.narrow = p.addBand(p.narrow, band, true, partialRoom)
			} else {
				p.wide = p.addBand(p.wide, band, cutWide, partialRoom)
			}
		}
		row, pages = row+seq.Count, pages+pagesOf(&seq)
	}
	slices.Reverse(p.wide) // a prompt's last band is its longest, and should not start last
}

// addBand lists a band whole, or if asked and there is room, split by split.
func (p *plan) addBand(bands []C.Band, band C.Band, cut bool, room int) []C.Band {
	need := int(band.splits * band.queries)
	if !cut || band.splits == 1 || p.partials+need > room {
		return append(bands, band)
	}
	band.partial = C.int32_t(p.partials)
	p.partials += need
	p.folds = append(p.folds, band)
	for split := range band.splits {
		one := band
		one.first_split, one.splits, one.partial = band.first_split+split, 1, band.partial+split*band.queries
		bands = append(bands, one)
	}
	return bands
}

func pagesOf(seq *kernels.Sequence) int { return ceilDiv(seq.Offset+seq.Count, kernels.PageSize) }
