package cpu

import (
	"fmt"
	"unsafe"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cpu/host"
)

// An adapter's update of a matrix takes two small products. The first shrinks each row of inputs to the
// update's rank, once, before the matrix's own product. The second expands that to a group of outputs,
// and is added while their sums are in the nearest cache. Both are chains of float weights, as any
// product's are. With many adapters in a step, reading their weights bounds them.

// adapter has an entry for each matrix, which is nil if it leaves that alone.
type adapter struct {
	matrices []*adaptedMatrix
	memory   *host.Mapping
}

type adaptedMatrix struct {
	dtype kernels.DType
	// shrink is the A of all the updates, stacked, as panels of the matrix's depth. Each A starts a panel.
	shrink []byte
	panels int
	// expand has, for each piece and each of its groups, four panels of depth rank. A column
	// has the row of B of whichever update changes it.
	expand      [][]expansion
	expandBytes int // of such a panel
	rank        int // the largest
	updates     []placedUpdate
}

type placedUpdate struct {
	first, rank int // among the shrunk values
	scale       float32
}

// expansion is small, since every task reads one for each adapter.
type expansion struct {
	panels  *byte
	ranges  uint8
	columns [2 * kernels.MaxUpdates]updatedColumns // a gated group has two halves
}

// updatedColumns are those of a group that one update changes, from first up to end.
type updatedColumns struct{ update, first, end uint8 }

// shrunkWidth has room for any matrix's shrunk values.
const shrunkWidth = kernels.MaxUpdates * kernels.MaxRank

func (r *runner) AddAdapter(updates []kernels.Update) (kernels.Adapter, error) {
	var size arena
	r.packAdapter(updates, &size)
	if free := r.device.free.Load(); int64(size.used) > free {
		return 0, fmt.Errorf("%w: the adapter needs %d MiB, but %d MiB are free", kernels.ErrNoMemory, ceilDiv(size.used, 1<<20), max(free, 0)>>20)
	}
	memory, err := host.Map(size.used)
	if err != nil {
		return 0, fmt.Errorf("%w (%w)", kernels.ErrNoMemory, err)
	}
	defer r.device.place.Enter()()
	r.lastAdapter++
	r.adapters[r.lastAdapter] = &adapter{r.packAdapter(updates, &arena{memory: memory.Bytes}), memory}
	r.device.free.Add(-int64(size.used))
	return r.lastAdapter, nil
}

func (r *runner) RemoveAdapter(a kernels.Adapter) error {
	memory := r.adapters[a].memory
	r.device.free.Add(int64(len(memory.Bytes)))
	delete(r.adapters, a)
	return memory.Unmap()
}

func (r *runner) packAdapter(updates []kernels.Update, a *arena) []*adaptedMatrix {
	byMatrix := make([][]kernels.Update, len(r.matrices))
	for _, u := range updates {
		byMatrix[u.Matrix-1] = append(byMatrix[u.Matrix-1], u)
	}
	packed := make([]*adaptedMatrix, len(r.matrices))
	for i, own := range byMatrix {
		if own != nil {
			packed[i] = newAdaptedMatrix(r.adapterType, r.matrices[i], own, a)
		}
	}
	return packed
}

func newAdaptedMatrix(dtype kernels.DType, pieces []piece, updates []kernels.Update, a *arena) *adaptedMatrix {
	m, depth := &adaptedMatrix{dtype: dtype}, pieces[0].depth
	for _, u := range updates {
		m.updates = append(m.updates, placedUpdate{m.panels * panelColumns, u.Rank, u.Scale})
		m.panels, m.rank = m.panels+ceilDiv(u.Rank, panelColumns), max(m.rank, u.Rank)
	}
	m.shrink, m.expandBytes = a.bytes(m.panels*panelColumns*dtype.Bytes(depth)), panelColumns*dtype.Bytes(m.rank)
	for i, u := range updates {
		for row := range u.Rank {
			m.putColumn(m.shrink, depth, m.updates[i].first+row, u.A[row*depth:][:depth])
		}
	}
	above := 0
	for i := range pieces {
		groups := make([]expansion, pieces[i].groups)
		for group := range groups {
			groups[group] = m.packExpansion(&pieces[i], above, group, updates, a)
		}
		m.expand, above = append(m.expand, groups), above+pieces[i].rows
	}
	return m
}

// packExpansion packs a group of a piece that has so many of its matrix's rows above it.
func (m *adaptedMatrix) packExpansion(p *piece, above, group int, updates []kernels.Update, a *arena) (e expansion) {
	var panels []byte
	for column := range groupColumns {
		first, count := p.sourceRows(group*groupPanels + column/panelColumns)
		row := above + first + column%panelColumns
		for i, u := range updates {
			if column%panelColumns >= count || row < u.First || row >= u.First+u.Rows {
				continue
			}
			if e.ranges == 0 {
				panels = a.bytes(groupPanels * m.expandBytes)
				e.panels = unsafe.SliceData(panels)
			}
			m.putColumn(panels, m.rank, column, u.B[(row-u.First)*u.Rank:][:u.Rank])
			if last := &e.columns[max(e.ranges, 1)-1]; e.ranges > 0 && int(last.update) == i && int(last.end) == column {
				last.end++
			} else {
				e.columns[e.ranges] = updatedColumns{uint8(i), uint8(column), uint8(column + 1)}
				e.ranges++
			}
		}
	}
	return e
}

// putColumn does nothing to the panels of an arena that only counts.
func (m *adaptedMatrix) putColumn(panels []byte, depth, column int, weights []float32) {
	for k := 0; k < len(weights) && panels != nil; k++ {
		m.dtype.Put(panels, (column/panelColumns*depth+k)*panelColumns+column%panelColumns, weights[k])
	}
}
