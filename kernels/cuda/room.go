//go:build cuda

package cuda

import (
	"cmp"
	"slices"

	"github.com/stoic-llm/stoic/kernels/cuda/internal/driver"
)

// arrayAlignment is the unit in which a room is shared out: a line of the card's cache.
const arrayAlignment = 128

// room is the free parts of the allocation that is kept for adapters, in order of address. An
// adapter takes a part for each of its arrays, so that gaps between others are of use to it.
type room []extent

// take cuts so many bytes from the first part that has them.
func (r room) take(bytes int64) (taken extent, ok bool) {
	i := slices.IndexFunc(r, func(part extent) bool { return part.bytes >= bytes })
	if i < 0 {
		return extent{}, false
	}
	taken = extent{r[i].start, bytes}
	r[i] = extent{taken.end(), r[i].bytes - bytes}
	return taken, true
}

// give returns parts, and joins those that meet.
func (r *room) give(parts []extent) {
	all := slices.Concat(*r, parts)
	slices.SortFunc(all, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	var joined room
	for _, part := range all {
		if last := len(joined) - 1; last >= 0 && joined[last].end() == part.start {
			joined[last].bytes += part.bytes
		} else if part.bytes > 0 {
			joined = append(joined, part)
		}
	}
	*r = joined
}

func (e extent) end() driver.Pointer { return e.start + driver.Pointer(e.bytes) }
