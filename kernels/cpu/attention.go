package cpu

import (
	"slices"
	"sync/atomic"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/arith"
)

// Attention cuts a sequence's keys into splits at fixed positions. For each
// query, each split that it can see gives a partial result from scratch, and
// the partials are folded together in order of position. A score is one chain
// over the head's elements, and a weighted value one chain over the split's
// keys, to which masked keys add zero. So a query's result does not depend on
// which others share its tile, nor on which threads compute its splits.
//
// Decoding is bound by reading the cache, and prefill by arithmetic.
const (
	splitKeys  = 256
	splitPages = splitKeys / kernels.PageSize
	// bandQueries is how many queries pass over a split while it is in cache.
	bandQueries = 8 * tileRows
)

// partial is a query's attention over some keys, not yet divided by its total.
type partial struct {
	top    float32 // the highest score
	total  float32 // the sum of weights relative to top; 0 over no keys
	values []float32
}

// newPartials returns partials whose values are the rows of one grid.
func newPartials(a *arena, n, headSize int) []partial {
	width := roundUp(headSize, panelColumns)
	values, partials := a.floats(n*width), make([]partial, n)
	for i := 0; i < n && values != nil; i++ {
		partials[i].values = values[i*width:][:width]
	}
	return partials
}

type attentionScratch struct {
	queries grid
	scores  grid
	keys    []*byte   // a tile's pages of each head, in the order of reading
	folded  []partial // for each query of a band
	latest  []partial // likewise, over one split
}

func newAttentionScratch(a *arena, headSize int) attentionScratch {
	return attentionScratch{
		queries: a.grid(bandQueries, headSize),
		// A wide tile may score a few pages past the split's end.
		scores: a.grid(bandQueries, splitKeys+groupColumns),
		folded: newPartials(a, bandQueries, headSize),
		latest: newPartials(a, bandQueries, headSize),
	}
}

// attention is one layer's attention in one step.
type attention struct {
	*runner
	*cache
	dst, qkv *grid
	group    int     // query heads for each KV head
	factor   float32 // of the scores
}

func (r *runner) Attend(dst, qkv kernels.Buffer, layer kernels.Attention) {
	a := r.attention(dst, qkv, layer)
	a.rotateAndCache()
	r.gathered(a.dst, len(r.step.Tokens), a.Shares, func(own *grid) {
		a.dst = own
		a.compute()
	})
}

func (r *runner) attention(dst, qkv kernels.Buffer, layer kernels.Attention) *attention {
	c := &r.caches[layer-1]
	return &attention{runner: r, cache: c, dst: &r.buffers[dst-1], qkv: r.buffer(qkv), group: c.Heads / c.KVHeads, factor: float32(c.Scale)}
}

func (a *attention) compute() {
	r := a.runner
	a.divide()
	r.pool.run(len(r.plan.tasks), func(thread, i int) {
		task := r.plan.tasks[i]
		a.run(&r.scratch[thread].attention, &r.plan.bands[task.band], task.split)
	})
}

// visible returns the range of keys that a sequence's query sees. The queries of one
// KV head are numbered by token, and within a token by head.
func (a *attention) visible(seq *kernels.Sequence, query int) (from, to int) {
	if a.Bidirectional {
		return 0, seq.Offset + seq.Count
	}
	to = seq.Offset + query/a.group + 1
	if a.Window > 0 {
		from = max(0, to-a.Window)
	}
	return from, to
}

// head returns the place in a buffer of a band's query i, counting through its KV heads.
// There each head takes so many values.
func (a *attention) head(g *grid, b *band, i, size int) []float32 {
	query := b.first + i%b.count
	token, head := query/a.group, (b.kvHead+i/b.count)*a.group+query%a.group
	return g.row(b.row + token)[head*size:][:size]
}

func (a *attention) run(s *attentionScratch, b *band, ownSplit int) {
	queries := b.kvHeads * b.count
	for i := range queries {
		copy(s.queries.row(i), a.head(a.qkv, b, i, a.QueryStride())[:a.HeadSize])
		s.folded[i].total = 0
	}
	sharedOf := func(split int) []partial {
		return a.plan.partials[b.firstPartial+(split-b.firstSplit)*queries:]
	}
	if b.shared {
		a.attendSplit(s, b, ownSplit, sharedOf(ownSplit))
		if atomic.AddInt32(&b.pending, -1) > 0 {
			return
		}
	}
	for split := b.firstSplit; split < b.endSplit; split++ {
		partials := s.latest
		if b.shared {
			partials = sharedOf(split)
		} else {
			a.attendSplit(s, b, split, partials)
		}
		for i := range queries {
			a.fold(&s.folded[i], &partials[i])
		}
	}
	for i, p := range s.folded[:queries] {
		a.isa.blend(p.values, p.values, 1/p.total, 0)
		if a.Gated {
			gate := s.queries.row(i) // which is padded
			copy(gate, a.head(a.qkv, b, i, a.QueryStride())[a.HeadSize:])
			a.isa.sigmoid(p.values, gate, p.values)
		}
		copy(a.head(a.dst, b, i, a.HeadSize), p.values)
	}
}

func (a *attention) fold(into, next *partial) {
	switch {
	case next.total == 0:
	case into.total == 0:
		into.top, into.total = next.top, next.total
		copy(into.values, next.values)
	default:
		top := max(into.top, next.top)
		keep, take := arith.Exp((into.top-top)*a.factor), arith.Exp((next.top-top)*a.factor)
		into.top, into.total = top, float32(into.total*keep)+float32(next.total*take)
		a.isa.blend(into.values, next.values, keep, take)
	}
}

// attentionTile is a few of a band's queries, for each of its KV heads, and the keys
// from the start of a page up to end. All of those have been written, so a masked
// one's weight of zero meets a finite value.
type attentionTile struct {
	*band
	top, rows  int // among the band's queries
	start, end int
	// The heads take turns, so many pages at a time. A page's heads lie end to end,
	// so a few pages are as many streams through memory.
	turn int
}

// attendSplit sets out to the partials of a band's queries over one split.
func (a *attention) attendSplit(s *attentionScratch, b *band, split int, out []partial) {
	for i := range out[:b.kvHeads*b.count] {
		out[i].total = 0
		clear(out[i].values)
	}
	for top := 0; top < b.count; top += tileRows {
		t := attentionTile{band: b, top: top, rows: min(tileRows, b.count-top), turn: groupPanels}
		from, _ := a.visible(b.seq, b.first+top)
		_, to := a.visible(b.seq, b.first+top+t.rows-1)
		from, t.end = max(from, split*splitKeys), min(to, (split+1)*splitKeys)
		if from >= t.end {
			continue
		}
		t.start = from / kernels.PageSize * kernels.PageSize
		if b.kvHeads == 1 {
			t.turn = roundUp(ceilDiv(t.end-t.start, kernels.PageSize), groupPanels)
		}
		a.locate(s, &t)
		a.score(s, &t)
		a.softmax(s, &t, out)
		a.weigh(s, &t, out)
	}
}

// locate lists the tile's keys turn by turn. The last page fills what is left of a
// turn, and the last turn is followed by what to prefetch: the first one's values.
func (a *attention) locate(s *attentionScratch, t *attentionTile) {
	pages := t.seq.Pages[t.start/kernels.PageSize : ceilDiv(t.end, kernels.PageSize)]
	s.keys = s.keys[:0]
	for first := 0; first < len(pages); first += t.turn {
		for head := range t.kvHeads {
			for i := first; i < first+t.turn; i++ {
				s.keys = append(s.keys, &a.keys(pages[min(i, len(pages)-1)], t.kvHead+head)[0])
			}
		}
	}
	for _, keys := range s.keys[:groupPanels] {
		s.keys = append(s.keys, past(keys, a.valuesOffset))
	}
	s.keys = slices.Grow(s.keys, groupPanels) // a narrow kernel's table of four overhangs
}

// turns gives take each turn's head, its first key within the tile, and the list from its pages on.
func (t *attentionTile) turns(keys []*byte, take func(head, first int, pages []*byte)) {
	for first := 0; first < t.end-t.start; first += t.turn * kernels.PageSize {
		for head := range t.kvHeads {
			take(head, first, keys)
			keys = keys[t.turn:]
		}
	}
}

// ahead is how far along the list to prefetch, for a kernel that reads so many
// pages at once: to the next head in the same pages, if there are several.
func (t *attentionTile) ahead(pages int) int {
	if t.kvHeads > 1 {
		return t.turn
	}
	return pages
}

func (a *attention) score(s *attentionScratch, t *attentionTile) {
	product, width, step := a.isa.product[kernels.F16][t.rows], a.isa.tilePanels[t.rows], 0
	if t.top == 0 { // later tiles find the pages in the processor's caches
		step = lineBytes
	}
	t.turns(s.keys, func(head, first int, pages []*byte) {
		scores, queries := s.scores.row(head*t.rows), s.queries.row(head*t.count+t.top)
		for i := 0; i < t.turn && first+i*kernels.PageSize < t.end-t.start; i += width {
			product(&scores[first+i*kernels.PageSize], s.scores.stride, &queries[0], s.queries.stride,
				(*[groupPanels]*byte)(pages[i:]), a.HeadSize, (*[groupPanels]*byte)(pages[i+t.ahead(width):][:groupPanels]), step)
		}
	})
}

// softmax turns the scores into weights, and gives each partial its top and total.
func (a *attention) softmax(s *attentionScratch, t *attentionTile, out []partial) {
	for i := range t.rows {
		from, to := a.visible(t.seq, t.first+t.top+i)
		from, to = max(from, t.start)-t.start, min(to, t.end)-t.start
		for head := range t.kvHeads {
			row, p := s.scores.row(head*t.rows + i)[:roundUp(t.end-t.start, kernels.PageSize)], &out[head*t.count+t.top+i]
			if from >= to {
				clear(row)
				continue
			}
			fill(row[:from], minusInfinity)
			fill(row[to:], minusInfinity)
			p.top = a.isa.maximum(row)
			p.total = a.isa.expSum(row, row, p.top, a.factor)
		}
	}
}

func (a *attention) weigh(s *attentionScratch, t *attentionTile, out []partial) {
	last := s.keys[len(s.keys)-2*groupPanels:]
	copy(last[groupPanels:], last) // nothing comes next
	t.turns(s.keys, func(head, first int, pages []*byte) {
		values, keys := out[head*t.count+t.top].values, min(t.turn*kernels.PageSize, t.end-t.start-first)
		weigh, width := a.isa.weigh[t.rows], a.isa.tilePanels[t.rows]
		for column := 0; column < len(values); column += width * panelColumns {
			if column+width*panelColumns > len(values) {
				weigh, width = a.isa.weighNarrow[t.rows], 1
			}
			weigh(&values[column], len(values), &s.scores.row(head * t.rows)[first], s.scores.stride,
				&pages[0], t.ahead(1), a.valuesOffset+column/panelColumns*valuePanelBytes, keys)
		}
	})
}

func fill(x []float32, v float32) {
	for i := range x {
		x[i] = v
	}
}
