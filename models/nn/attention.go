package nn

import (
	"cmp"
	"math"

	"github.com/stoic-llm/stoic/kernels"
)

// Attention is causal, grouped-query attention with rotary positions.
type Attention struct {
	Heads, KVHeads, HeadSize int
	// Scale multiplies the scores. Zero stands for 1/sqrt(HeadSize).
	Scale float64
	// Window is how many keys a query sees. Zero stands for all before it.
	Window              int
	QKVBias, OutputBias bool
	// HeadNorm, unless it is nil, norms each head of the queries and keys. Devices
	// support only RMS norms there.
	HeadNorm NormSpec
	// Gated doubles the query projection, to give each head a gate on its output.
	Gated bool
}

// Build implements [Spec].
func (a Attention) Build(s Scope) Block {
	s = s.in("self_attn")
	queries, keys := a.Heads*a.HeadSize, a.KVHeads*a.HeadSize
	shape := kernels.AttentionShape{
		Heads: a.Heads, KVHeads: a.KVHeads, HeadSize: a.HeadSize,
		Scale: cmp.Or(a.Scale, usualScale(a.HeadSize)), Rope: s.rope, Window: a.Window, Gated: a.Gated,
	}
	withGates := a.Heads * shape.QueryStride()
	block := &attention{
		project:  s.matrix(s.hidden, a.QKVBias, s.linear("q_proj", withGates), s.linear("k_proj", keys), s.linear("v_proj", keys)),
		output:   s.matrix(queries, a.OutputBias, s.linear("o_proj", s.hidden)),
		qkv:      s.buffer("qkv", withGates+2*keys),
		attended: s.buffer("attended", queries),
	}
	if a.HeadNorm != nil {
		shape.QueryNorm = a.HeadNorm(s, "q_norm", a.HeadSize).Weight
		shape.KeyNorm = a.HeadNorm(s, "k_norm", a.HeadSize).Weight
	}
	return block.through(s, s.weights.Layout.Attention(shape))
}

func usualScale(headSize int) float64 { return 1 / math.Sqrt(float64(headSize)) }

type attention struct {
	project, output kernels.Matrix
	attention       kernels.Attention
	qkv, attended   kernels.Buffer
}

// through completes the block with the heads that its projection feeds.
func (a *attention) through(s Scope, heads kernels.Attention) Block {
	a.attention = heads
	s.weights.Layout.Feeding(a.project, kernels.Feed{Attention: heads})
	return a
}

func (a *attention) Forward(ops kernels.Ops, dst, src kernels.Buffer) {
	ops.MatMul(a.qkv, src, a.project)
	ops.Attend(a.attended, a.qkv, a.attention)
	ops.MatMul(dst, a.attended, a.output)
}
