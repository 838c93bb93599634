package cpu

import (
	"math"

	"github.com/stoic-llm/stoic/kernels"
)

// eachRow shares the step's rows among the threads, if they are worth sharing.
func (r *runner) eachRow(work func(s *scratch, row int)) { r.eachOf(len(r.step.Tokens), work) }

func (r *runner) eachOf(rows int, work func(s *scratch, row int)) {
	const rowsPerTask = 4
	r.pool.run(ceilDiv(rows, rowsPerTask), func(thread, task int) {
		for row := task * rowsPerTask; row < min((task+1)*rowsPerTask, rows); row++ {
			work(&r.scratch[thread], row)
		}
	})
}

func (r *runner) Embed(residual kernels.Buffer, table kernels.Matrix, scale float32) {
	dst, m, shares := &r.buffers[residual-1], &r.matrices[table-1][0], r.shares[table-1]
	if shares == nil {
		r.settled(dst)
		r.eachRow(func(_ *scratch, row int) { r.embed(dst, row, m, int(r.step.Tokens[row]), scale) })
		return
	}
	r.exchange(dst, dst.width, func(own *grid) {
		r.eachRow(func(_ *scratch, row int) {
			if member, token := owner(shares, int(r.step.Tokens[row])); member == r.device.member {
				r.embed(own, row, m, token, scale)
			}
		})
	})
	if dst.scattered() {
		r.eachRow(func(_ *scratch, row int) {
			member, _ := owner(shares, int(r.step.Tokens[row]))
			copy(dst.row(row), dst.parts[member].row(row))
		})
		dst.parts = dst.parts[:0]
	}
}

func (r *runner) embed(dst *grid, row int, table *piece, token int, scale float32) {
	x := dst.row(row)
	if inputs := r.step.Inputs; len(inputs) > 0 && inputs[row] != nil {
		copy(x, inputs[row])
	} else {
		table.unpack(x, token)
		for i := range dst.width {
			x[i] *= scale
		}
	}
	clear(x[dst.width:])
}

func (r *runner) Import(dst kernels.Buffer) {
	to := r.buffer(dst)
	r.eachRow(func(_ *scratch, row int) { copy(to.row(row)[:to.width], r.step.Inputs[row]) })
}

func (r *runner) AddInput(sums kernels.Buffer, first int) {
	to, inputs := r.buffer(sums), r.step.Inputs
	r.eachRow(func(_ *scratch, row int) {
		if len(inputs) > 0 && inputs[row] != nil {
			addGo(to.row(row)[:to.width], inputs[row][first:])
		}
	})
}

func (r *runner) Export(src kernels.Buffer) {
	from := r.buffer(src)
	r.eachOf(len(r.step.Exports), func(_ *scratch, row int) { copy(r.step.Exports[row], from.row(row)) })
}

func (r *runner) ConcatSums(dst, src kernels.Buffer) { r.Concat(dst, src) }

func (r *runner) Concat(dst, src kernels.Buffer) {
	to, from := r.buffer(dst), r.buffer(src)
	run := to.width / from.width
	r.eachRow(func(_ *scratch, row int) {
		for i := range run {
			copy(to.row(row)[i*from.width:], from.row(row*run + i)[:from.width])
		}
	})
}

func (r *runner) Norm(dst, residual, delta kernels.Buffer, scale float32, w kernels.NormWeights) {
	to, stream := r.buffer(dst), r.buffer(residual)
	r.eachRow(func(s *scratch, row int) { r.addAndNorm(s, row, to, stream, delta, scale, w) })
}

func (r *runner) PostNorm(dst, residual, delta kernels.Buffer, scale float32, w kernels.NormWeights) {
	to, stream := r.buffer(dst), r.buffer(residual)
	r.eachRow(func(s *scratch, row int) {
		r.addAndNorm(s, row, to, stream, delta, scale, w)
		copy(stream.row(row), to.row(row))
	})
}

func (r *runner) addAndNorm(s *scratch, row int, dst, residual *grid, delta kernels.Buffer, scale float32, w kernels.NormWeights) {
	x, y, width := residual.row(row), dst.row(row), residual.width
	if delta != 0 {
		r.isa.blend(x, r.buffers[delta-1].fetch(row, s.fetched.row(0)), 1, scale)
	}
	if w.Bias == 0 {
		r.norm(r.isa, y, x, w.Weight, width)
		return
	}
	fill(y[:width], -r.isa.sum(x)/float32(width))
	clear(y[width:])
	r.isa.add(y, x)
	r.norm(r.isa, y, y, w.Weight, width)
	r.isa.add(y, r.vectors[w.Bias-1])
}

// norm sets dst to the weighted RMS norm of x, which is zero past width.
func (r *runner) norm(isa *isa, dst, x []float32, weight kernels.Vector, width int) {
	meanSquare := isa.sumSquares(x)/float32(width) + r.eps
	isa.scale(dst, x, r.vectors[weight-1], float32(1/math.Sqrt(float64(meanSquare))))
}
