package cpu

import (
	"cmp"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

// adaptedRows are up to a tile of neighbouring rows that have one adapter.
type adaptedRows struct {
	rowRange
	handle kernels.Adapter
	*adapter
}

// findAdapted lists the step's rows that have adapters, with each adapter's together.
func (r *runner) findAdapted() {
	r.adapted, r.rowAdapters = r.adapted[:0], r.rowAdapters[:0]
	for _, seq := range r.step.Sequences {
		for range seq.Count {
			row, last := len(r.rowAdapters), len(r.adapted)-1
			r.rowAdapters = append(r.rowAdapters, r.adapters[seq.Adapter])
			switch {
			case seq.Adapter == 0:
			case last >= 0 && r.rowAdapters[row-1] == r.rowAdapters[row] && r.adapted[last].count < tileRows:
				r.adapted[last].count++
			default:
				r.adapted = append(r.adapted, adaptedRows{rowRange{row, 1}, seq.Adapter, r.rowAdapters[row]})
			}
		}
	}
	slices.SortStableFunc(r.adapted, func(a, b adaptedRows) int { return cmp.Compare(a.handle, b.handle) })
}

// shrink sets r.shrunk, for the rows whose adapters update w, to their inputs' scaled products with A.
func (r *runner) shrink(src *grid, w kernels.Matrix) {
	r.pool.run(len(r.adapted), func(thread, task int) {
		rows, s := r.adapted[task], &r.scratch[thread]
		m, depth := rows.matrices[w-1], r.matrices[w-1][0].depth
		if m == nil {
			return
		}
		width, panelBytes := r.isa.tilePanels[rows.count], panelColumns*m.dtype.Bytes(depth)
		for first := 0; first < m.panels; first += width {
			for i := range width { // a tile that overhangs reads the last panel again
				s.panels[i] = &m.shrink[min(first+i, m.panels-1)*panelBytes]
				s.next[i] = past(s.panels[i], r.isa.streamAhead)
			}
			r.isa.product[m.dtype][rows.count](&r.shrunk.row(rows.first)[first*panelColumns], r.shrunk.stride,
				&src.row(rows.first)[0], src.stride, &s.panels, depth, &s.next, lineBytes)
		}
		for row := range rows.count {
			for _, u := range m.updates {
				values := r.shrunk.row(rows.first + row)[u.first:][:u.rank]
				for i := range values {
					values[i] *= u.scale
				}
			}
		}
	})
}

// expand adds the adapters' updates to a tile of sums, which starts at a row of the step.
func (t *productTask) expand(tile []float32, first, rows int) {
	adapters := t.r.rowAdapters[first:][:rows]
	for row, count := 0, 0; row < rows; row += count {
		for count = 1; row+count < rows && adapters[row+count] == adapters[row]; {
			count++
		}
		if adapters[row] != nil && adapters[row].matrices[t.r.adapts-1] != nil {
			t.expandRows(tile[row*groupColumns:], first+row, count, adapters[row].matrices[t.r.adapts-1])
		}
	}
}

func (t *productTask) expandRows(sums []float32, first, rows int, m *adaptedMatrix) {
	isa, e, terms := t.r.isa, &m.expand[t.pieceIndex][t.group], t.spare[0][:]
	width, panelBytes := isa.tilePanels[rows], panelColumns*m.dtype.Bytes(m.rank)
	for _, c := range e.columns {
		u := m.updates[c.update]
		for p := c.first / panelColumns / width * width; p*panelColumns < c.end; p += width {
			for i := range width {
				t.updatePanels[i] = &e.panels[(p+i)*panelBytes]
				t.updateNext[i] = past(t.updatePanels[i], len(e.panels)) // the next group's
			}
			isa.product[m.dtype][rows](&terms[p*panelColumns], groupColumns, &t.r.shrunk.row(first)[u.first], t.r.shrunk.stride,
				&t.updatePanels, u.rank, &t.updateNext, lineBytes)
		}
		add := isa.add
		if (c.end-c.first)%panelColumns != 0 {
			add = addGo
		}
		for row := range rows {
			add(sums[row*groupColumns:][c.first:c.end], terms[row*groupColumns+c.first:])
		}
	}
}
