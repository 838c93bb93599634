package shard

import (
	"slices"
	"sync"

	"github.com/stoic-llm/stoic/kernels"
)

// selectRows returns, for each member, a matrix of just its rows of w. Those ascend.
func selectRows(w *kernels.Weights, rows [][]span) []kernels.Weights {
	selected := slices.Repeat([]kernels.Weights{{Inputs: w.Inputs, Activation: w.Activation}}, len(rows))
	first := 0
	for _, part := range w.Parts {
		for i, stretches := range stretchesOf(part, part.Type.Bytes(w.Inputs), first, rows) {
			own := part
			own.Rows, own.Read = 0, stretches.read
			for _, s := range stretches {
				own.Rows += s.count()
				if w.Bias != nil {
					selected[i].Bias = append(selected[i].Bias, w.Bias[first+s.first:first+s.end]...)
				}
			}
			if own.Rows > 0 {
				selected[i].Parts = append(selected[i].Parts, own)
			}
		}
		first += part.Rows
	}
	return selected
}

// stretch is rows of a part that the same members want. If those are several, as with a repeated
// KV head, the first to ask reads the whole stretch, and it is kept until all have had it.
type stretch struct {
	span
	source   func(first int, dst []byte) error
	rowBytes int
	readers  int

	mu     sync.Mutex
	kept   []byte
	served int // bytes
}

// stretchesOf cuts a part, which starts at row first of its matrix, wherever any member's rows
// start or end. It returns each member's stretches.
func stretchesOf(part kernels.Part, rowBytes, first int, rows [][]span) []stretches {
	var cuts []int
	for _, s := range slices.Concat(rows...) {
		cuts = append(cuts, min(max(s.first-first, 0), part.Rows), min(max(s.end-first, 0), part.Rows))
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)

	each := make([]stretches, len(rows))
	for c := range len(cuts) - 1 {
		s := &stretch{span: span{cuts[c], cuts[c+1]}, source: part.Read, rowBytes: rowBytes}
		for i, own := range rows {
			if slices.ContainsFunc(own, func(r span) bool { return r.first <= first+s.first && first+s.end <= r.end }) {
				each[i] = append(each[i], s)
				s.readers++
			}
		}
	}
	return each
}

func (s *stretch) read(row int, dst []byte) error {
	if s.readers == 1 {
		return s.source(s.first+row, dst)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept == nil {
		all := make([]byte, s.count()*s.rowBytes)
		if err := s.source(s.first, all); err != nil {
			return err
		}
		s.kept = all
	}
	if s.served += copy(dst, s.kept[row*s.rowBytes:]); s.served == s.readers*len(s.kept) {
		s.kept = nil
	}
	return nil
}

// stretches are a member's rows of a part, end to end.
type stretches []*stretch

func (all stretches) read(first int, dst []byte) error {
	for _, s := range all {
		if n := min(len(dst), (s.count()-first)*s.rowBytes); n > 0 {
			if err := s.read(first, dst[:n]); err != nil {
				return err
			}
			dst = dst[n:]
		}
		first = max(first-s.count(), 0)
	}
	return nil
}
