package conformance

import (
	"cmp"
	"math"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
)

// reference is the operations' definitions, over one whole sequence in float64.
type reference struct {
	layout  *kernels.Layout
	updates []kernels.Update
	tokens  []int32
	inputs  [][]float32
	// span returns the rows of a row's sequence, where attention is bidirectional.
	span    func(row int) (first, end int)
	buffers map[kernels.Buffer][][]float64
	out     [][]float64
	// closeCalls are the rows for which rounding could choose another expert.
	closeCalls []int
}

// routingMargin is more than any device's error in the difference of two scores.
const routingMargin = 0.08

func newReference(layout *kernels.Layout) *reference {
	return &reference{layout: layout, buffers: map[kernels.Buffer][][]float64{}}
}

// reference returns the logprob of each token after each row, or nil for a row whose
// experts were a close call.
func (n *network) reference(tokens []int32, updates ...kernels.Update) [][]float64 {
	r := newReference(&n.layout)
	r.tokens, r.updates = tokens, updates
	for _, token := range tokens {
		r.inputs = append(r.inputs, n.input(token))
	}
	n.forward(r)
	for _, row := range r.closeCalls {
		r.out[row] = nil
	}
	return r.out
}

func (r *reference) set(dst kernels.Buffer, row func(i int) []float64) {
	rows := make([][]float64, len(r.tokens))
	for i := range rows {
		rows[i] = row(i)
	}
	r.buffers[dst] = rows
}

func (r *reference) weights(m kernels.Matrix) (rows [][]float64) {
	w := &r.layout.Matrices[m-1]
	for _, part := range w.Parts {
		data, values := make([]byte, part.Type.Bytes(w.Inputs)), make([]float32, w.Inputs)
		for i := range part.Rows {
			_ = part.Read(i, data) // from memory
			part.Type.Decode(values, data)
			row := widen(values)
			for k, input := range part.Order {
				row[input] = float64(values[k])
			}
			rows = append(rows, row)
		}
	}
	return rows
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func logSoftmax(x []float64) []float64 {
	top, total := slices.Max(x), 0.0
	for _, v := range x {
		total += math.Exp(v - top)
	}
	out := make([]float64, len(x))
	for i, v := range x {
		out[i] = v - top - math.Log(total)
	}
	return out
}

func (r *reference) rms(x []float64, weight kernels.Vector) []float64 {
	root, out := math.Sqrt(dot(x, x)/float64(len(x))+float64(r.layout.NormEps)), make([]float64, len(x))
	for i := range x {
		out[i] = x[i] / root * float64(r.layout.Vectors[weight-1][i])
	}
	return out
}

func (r *reference) Embed(residual kernels.Buffer, table kernels.Matrix, scale float32) {
	rows := r.weights(table)
	r.set(residual, func(i int) []float64 {
		if r.inputs[i] != nil {
			return widen(r.inputs[i][:len(rows[0])])
		}
		out := make([]float64, len(rows[0]))
		addScaled(out, rows[r.tokens[i]], float64(scale))
		return out
	})
}

func widen(x []float32) (wide []float64) {
	for _, v := range x {
		wide = append(wide, float64(v))
	}
	return wide
}

func (r *reference) Import(dst kernels.Buffer) {
	r.set(dst, func(i int) []float64 { return widen(r.inputs[i][:r.layout.Buffers[dst-1].Width]) })
}

func (r *reference) AddInput(sums kernels.Buffer, first int) {
	for i, row := range r.buffers[sums] {
		if r.inputs[i] != nil {
			addScaled(row, widen(r.inputs[i][first:][:len(row)]), 1)
		}
	}
}

func (r *reference) ConcatSums(dst, src kernels.Buffer) { r.Concat(dst, src) }

func (r *reference) Export(src kernels.Buffer) { r.out = r.buffers[src] }

func (r *reference) Concat(dst, src kernels.Buffer) {
	run := r.layout.Buffers[dst-1].Merge
	r.set(dst, func(i int) []float64 { return slices.Concat(r.buffers[src][i*run:][:run]...) })
}

func (r *reference) Norm(dst, residual, delta kernels.Buffer, scale float32, w kernels.NormWeights) {
	for i, row := range r.buffers[delta] {
		addScaled(r.buffers[residual][i], row, float64(scale))
	}
	r.set(dst, func(i int) []float64 {
		x := slices.Clone(r.buffers[residual][i])
		if w.Bias == 0 {
			return r.rms(x, w.Weight)
		}
		ones := slices.Repeat([]float64{1}, len(x))
		addScaled(x, ones, -dot(x, ones)/float64(len(x)))
		x = r.rms(x, w.Weight)
		addScaled(x, widen(r.layout.Vectors[w.Bias-1]), 1)
		return x
	})
}

func (r *reference) PostNorm(dst, residual, delta kernels.Buffer, scale float32, w kernels.NormWeights) {
	r.Norm(dst, residual, delta, scale, w)
	r.set(residual, func(i int) []float64 { return slices.Clone(r.buffers[dst][i]) })
}

func addScaled(dst, x []float64, scale float64) {
	for i, v := range x {
		dst[i] += scale * v
	}
}

func (r *reference) MatMul(dst, src kernels.Buffer, m kernels.Matrix) {
	w, rows := &r.layout.Matrices[m-1], r.weights(m)
	addUpdates(rows, m, r.updates)
	r.set(dst, func(i int) []float64 {
		out := make([]float64, len(rows))
		for j := range out {
			out[j] = dot(r.buffers[src][i], rows[j])
			if w.Bias != nil {
				out[j] += float64(w.Bias[j])
			}
			switch x := out[j]; w.Activation {
			case kernels.GELU:
				out[j] = x * (1 + math.Erf(x/math.Sqrt2)) / 2
			case kernels.QuickGELU:
				out[j] = x / (1 + math.Exp(-1.702*x))
			case kernels.TanhGELU:
				out[j] = x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
			}
		}
		if w.Activation != kernels.Gated {
			return out
		}
		gate, up := out[:len(out)/2], out[len(out)/2:]
		for j, g := range gate {
			gate[j] = g / (1 + math.Exp(-g)) * up[j]
		}
		return gate
	})
}

// head returns one of a row's queries, keys and values, counting through them all.
func (r *reference) head(a *kernels.AttentionShape, qkv kernels.Buffer, row, head int) []float64 {
	if a.Gated {
		head += min(head, a.Heads)
	}
	return r.buffers[qkv][row][head*a.HeadSize:][:a.HeadSize]
}

func (r *reference) rotate(a *kernels.AttentionShape, qkv kernels.Buffer) {
	rope := new(kernels.Rotation)
	if a.Rope != 0 {
		rope = &r.layout.Ropes[a.Rope-1]
	}
	half := len(rope.Frequencies)
	axes := slices.Concat(make([]int, half-rope.Sections[0]-rope.Sections[1]),
		slices.Repeat([]int{1}, rope.Sections[0]), slices.Repeat([]int{2}, rope.Sections[1]))
	if rope.Interleaved {
		clear(axes)
		for section, count := range rope.Sections {
			for i := range count {
				axes[3*i+section+1] = section + 1
			}
		}
	}
	for row := range r.tokens {
		for h := range a.Heads + a.KVHeads {
			x, norm := r.head(a, qkv, row, h), a.QueryNorm
			if h >= a.Heads {
				norm = a.KeyNorm
			}
			if norm != 0 {
				copy(x, r.rms(x, norm))
			}
			for i, frequency := range rope.Frequencies {
				sin, cos := math.Sincos(float64(float32(position(row)[axes[i]]) * frequency))
				turned := complex(x[i], x[i+half]) * complex(cos, sin) * complex(float64(rope.Scale), 0)
				x[i], x[i+half] = real(turned), imag(turned)
			}
		}
	}
}

func (r *reference) Attend(dst, qkv kernels.Buffer, layer kernels.Attention) {
	a := &r.layout.Attentions[layer-1]
	r.rotate(a, qkv)
	r.set(dst, func(row int) []float64 {
		out, first, end := make([]float64, a.Heads*a.HeadSize), 0, row+1
		if a.Bidirectional {
			first, end = r.span(row)
		} else if a.Window > 0 {
			first = max(0, row-a.Window+1)
		}
		for h := range a.Heads {
			keyHead := a.Heads + h/(a.Heads/a.KVHeads)
			scores := make([]float64, end-first)
			for i := range scores {
				scores[i] = dot(r.head(a, qkv, row, h), r.head(a, qkv, first+i, keyHead)) * a.Scale
			}
			for i, logWeight := range logSoftmax(scores) {
				weight := math.Exp(logWeight)
				for j, v := range r.head(a, qkv, first+i, keyHead+a.KVHeads) {
					out[h*a.HeadSize+j] += weight * v
				}
			}
			for j := 0; a.Gated && j < a.HeadSize; j++ {
				out[h*a.HeadSize+j] *= sigmoid(r.buffers[qkv][row][(2*h+1)*a.HeadSize+j])
			}
		}
		return out
	})
}

func (r *reference) Mix(dst, src, scores, shared kernels.Buffer, mixture kernels.Mixture) {
	const hidden, output = -1, -2
	m := &r.layout.Mixtures[mixture-1]
	outputs := make([][][]float64, len(m.Up))
	for e := range outputs {
		r.MatMul(hidden, src, m.Up[e])
		r.MatMul(output, hidden, m.Down[e])
		outputs[e] = r.buffers[output]
	}
	r.set(dst, func(i int) []float64 {
		row, ranked := r.buffers[scores][i], make([]int, len(m.Up))
		for e := range ranked {
			ranked[e] = e
		}
		slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(row[b], row[a]) })
		if m.Chosen < len(ranked) && row[ranked[m.Chosen-1]]-row[ranked[m.Chosen]] < routingMargin {
			r.closeCalls = append(r.closeCalls, i)
		}
		if slices.ContainsFunc(row, math.IsNaN) {
			return slices.Repeat([]float64{math.NaN()}, len(outputs[0][i]))
		}
		if m.Normalised {
			ranked = ranked[:m.Chosen]
		}
		var logits []float64
		for _, e := range ranked {
			logits = append(logits, row[e])
		}
		out := make([]float64, len(outputs[0][i]))
		for rank, logWeight := range logSoftmax(logits)[:m.Chosen] {
			addScaled(out, outputs[ranked[rank]][i], math.Exp(logWeight))
		}
		if shared != 0 {
			addScaled(out, r.buffers[shared][i], sigmoid(row[len(m.Up)]))
		}
		return out
	})
}

func (r *reference) Sample(src kernels.Buffer, head kernels.Matrix) {
	const logits = -1
	r.MatMul(logits, src, head)
	for _, row := range r.buffers[logits] {
		r.out = append(r.out, logSoftmax(row))
	}
}
