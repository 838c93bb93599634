package cpu

import (
	"cmp"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

// adapting is a step's rows that have adapters. Each adapter's lie together, so that its weights
// are read once, and meet whole tiles.
type adapting struct {
	rows  []adaptedRow // by adapter, and then in the step's order
	tiles []adaptedTile
	// shrunk has, for each of rows, its scaled product with the A of the matrix in hand.
	shrunk grid
	matrix kernels.Matrix // the product in hand, if adapters apply to it
}

type adaptedRow struct {
	handle kernels.Adapter
	row    int
}

// adaptedTile is up to a tile of adapting.rows that have one adapter.
type adaptedTile struct {
	rowRange
	*adapter
}

func (r *runner) findAdapted() {
	a, row := &r.adapting, 0
	a.rows, a.tiles = a.rows[:0], a.tiles[:0]
	for _, seq := range r.step.Sequences {
		for i := 0; i < seq.Count && seq.Adapter != 0; i++ {
			a.rows = append(a.rows, adaptedRow{seq.Adapter, row + i})
		}
		row += seq.Count
	}
	slices.SortStableFunc(a.rows, func(x, y adaptedRow) int { return cmp.Compare(x.handle, y.handle) })
	for i, row := range a.rows {
		if last := len(a.tiles) - 1; i > 0 && row.handle == a.rows[i-1].handle && a.tiles[last].count < tileRows {
			a.tiles[last].count++
		} else {
			a.tiles = append(a.tiles, adaptedTile{rowRange{i, 1}, r.adapters[row.handle]})
		}
	}
}

// shrink fills in shrunk, for the rows whose adapters update the matrix in hand.
func (r *runner) shrink(src *grid) {
	a := &r.adapting
	r.pool.run(len(a.tiles), func(thread, task int) {
		tile, s := a.tiles[task], &r.scratch[thread]
		m, depth := tile.matrices[a.matrix-1], r.matrices[a.matrix-1][0].depth
		if m == nil {
			return
		}
		rows, inputs := a.rows[tile.first:][:tile.count], &s.fetched
		first := inputs.row(0)
		if rows[len(rows)-1].row-rows[0].row < len(rows) && !src.scattered() { // they are neighbours already
			inputs, first = src, src.row(rows[0].row)
		} else {
			for i, row := range rows {
				copy(inputs.row(i), src.fetch(row.row, inputs.row(i)))
			}
		}
		if m.panels == 1 && m.dtype == kernels.F16 {
			r.shrinkNarrow(s, tile.rowRange, m, &first[0], inputs.stride, depth)
		} else {
			r.shrinkWide(s, tile.rowRange, m, &first[0], inputs.stride, depth)
		}
		for row := range tile.count {
			for _, u := range m.updates {
				values := a.shrunk.row(tile.first + row)[u.first:][:u.rank]
				for i := range values {
					values[i] *= u.scale
				}
			}
		}
	})
}

func (r *runner) shrinkWide(s *scratch, rows rowRange, m *adaptedMatrix, inputs *float32, stride, depth int) {
	shrunk, width, panelBytes := &r.adapting.shrunk, r.isa.tilePanels[rows.count], panelColumns*m.dtype.Bytes(depth)
	for p := 0; p < m.panels; p += width {
		for i := range width { // a tile that overhangs reads the last panel again
			s.panels[i] = &m.shrink[min(p+i, m.panels-1)*panelBytes]
			s.next[i] = past(s.panels[i], r.isa.streamAhead)
		}
		r.isa.product[m.dtype][rows.count](&shrunk.row(rows.first)[p*panelColumns], shrunk.stride, inputs, stride, &s.panels, depth, &s.next, lineBytes)
	}
}

// shrinkNarrow gives the same chains for a lone panel. It borrows the loop that weighs attention's
// values, which is the only one that narrow, and so lists the panel as pages.
func (r *runner) shrinkNarrow(s *scratch, rows rowRange, m *adaptedMatrix, inputs *float32, stride, depth int) {
	const ahead = 4 // pages
	shrunk := &r.adapting.shrunk
	s.pageList = resized(s.pageList, ceilDiv(depth, kernels.PageSize)+ahead)
	for i := range s.pageList {
		s.pageList[i] = past(&m.shrink[0], i*valuePanelBytes)
	}
	for row := range rows.count {
		clear(shrunk.row(rows.first + row)[:panelColumns])
	}
	r.isa.weighNarrow[rows.count](&shrunk.row(rows.first)[0], shrunk.stride, inputs, stride, &s.pageList[0], ahead, 0, depth)
}

// expand adds the adapters' updates to the sums of the task's block.
func (t *productTask) expand() {
	a := &t.r.adapting
	for _, tile := range a.tiles {
		rows := tile.rowRange
		for rows.count > 0 && a.rows[rows.first].row < t.first {
			rows = rowRange{rows.first + 1, rows.count - 1}
		}
		for rows.count > 0 && a.rows[rows.first+rows.count-1].row >= t.first+t.count {
			rows.count--
		}
		if m := tile.matrices[a.matrix-1]; rows.count > 0 && m != nil {
			t.expandRows(rows, m)
		}
	}
}

func (t *productTask) expandRows(rows rowRange, m *adaptedMatrix) {
	isa, a, e, terms := t.r.isa, &t.r.adapting, &m.expand[t.pieceIndex][t.group], t.spare[0][:]
	width, panelBytes := isa.tilePanels[rows.count], m.expandBytes
	step := lineBytes // of prefetching, which the first product does for all
	for _, c := range e.columns[:e.ranges] {
		u, first, end := m.updates[c.update], int(c.first), int(c.end)
		for p := first / panelColumns / width * width; p*panelColumns < end; p += width {
			for i := range width {
				t.panels[i] = past(e.panels, (p+i)*panelBytes)
				t.next[i] = past(t.panels[i], groupPanels*panelBytes) // the next group's
			}
			isa.product[m.dtype][rows.count](&terms[p*panelColumns], groupColumns, &a.shrunk.row(rows.first)[u.first], a.shrunk.stride,
				&t.panels, u.rank, &t.next, step)
		}
		if width == groupPanels {
			step = 0
		}
		add := isa.add
		if (end-first)%panelColumns != 0 {
			add = addGo
		}
		for i, row := range a.rows[rows.first:][:rows.count] {
			add(t.sums[(row.row-t.first)*groupColumns:][first:end], terms[i*groupColumns+first:])
		}
	}
}
