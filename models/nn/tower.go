package nn

import (
	"fmt"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/weights"
)

// TowerSpec describes a vision transformer: a linear embedding of patches, pre-norm
// layers, and a merger that turns each run of patches into one row for the decoder.
type TowerSpec struct {
	Hidden, Heads, Layers int
	NormEps               float64
	// Theta is that of 2-D rotary positions, or 0 for none.
	Theta float64
	// PositionSide is the side of a square table of learned positions, or 0 for none.
	// A patch's input then ends with its position.
	PositionSide int
	// Patch is a patch's extent: channels, any frames, height and width.
	Patch     []int
	PatchBias bool
	// Run is the number of patches in a row of the output, and Outputs that row's width.
	Run, Outputs int
	// LinearMerger makes the merger one product, and not an MLP.
	LinearMerger bool
	// Taps are the layers, in order, whose output has a merger too. Each adds a part to the decoder's rows.
	Taps []int

	Norm        NormSpec
	FeedForward Spec
}

// Tower is issued in stages, each of which is a step of its own.
type Tower struct {
	Stages []Stage
	// Positions is the table of learned positions, row by row.
	Positions []float32

	layerWeights int
}

// Stage is a layer or a merger. In a layer, a patch attends to its sequence in the step, which is
// a window or the whole picture. A merger's step has a row for each run of patches, and exports it.
type Stage struct {
	Merges bool
	// Index is the layer's, or that of the part of the decoder's rows that the merger gives.
	Index   int
	Forward func(kernels.Ops)
}

// towerNetwork is what a tower's stages issue.
type towerNetwork struct {
	*TowerSpec
	stream    stream
	patches   kernels.Buffer
	embedding kernels.Matrix
	layers    []layer
	norm      kernels.NormWeights

	// The mergers' activations, with a row for each run of patches.
	merged, mergedSums, activated, rows kernels.Buffer
}

// Build declares the tower's weights and activations in b's layout.
func (spec *TowerSpec) Build(b *weights.Builder) *Tower {
	layout, hidden, t := b.Layout, spec.Hidden, new(Tower)
	layout.NormEps, layout.InputWidth = float32(spec.NormEps), spec.patchWidth()
	s := newScope(b, hidden, 0)
	if spec.Theta > 0 {
		s.rope = layout.Rope(AxialRotation(spec.Theta, hidden/spec.Heads))
	}
	n := &towerNetwork{
		TowerSpec: spec, patches: layout.Buffer(layout.InputWidth), stream: newStream(s, 1),
		embedding: b.Convolution(weights.TowerPrefix+"patch_embed.proj", spec.PatchBias, append([]int{hidden}, spec.Patch...)...),
	}
	if side := spec.PositionSide; side > 0 {
		t.Positions = b.Values(weights.TowerPrefix+"pos_embed.weight", side*side, hidden)
		layout.InputWidth += hidden
	}
	firstMatrix := len(layout.Matrices)
	n.buildLayers(s)
	for _, w := range layout.Matrices[firstMatrix:] {
		t.layerWeights += w.Rows() * w.Inputs
	}
	t.layerWeights /= spec.Layers

	last := n.buildMerger(s.in(weights.TowerPrefix + "merger"))
	for i := range spec.Layers {
		t.Stages = append(t.Stages, Stage{Index: i, Forward: func(ops kernels.Ops) { n.layer(ops, i) }})
		if tap := slices.Index(spec.Taps, i); tap >= 0 {
			forward := n.buildTap(s.in(fmt.Sprint(weights.TowerPrefix, "deepstack_merger_list.", tap)))
			t.Stages = append(t.Stages, Stage{Merges: true, Index: 1 + tap, Forward: forward})
		}
	}
	t.Stages = append(t.Stages, Stage{Merges: true, Forward: last})
	b.CheckUnused(weights.TowerPrefix)
	return t
}

// LayerWeights is the number of weights in one layer's matrices.
func (t *Tower) LayerWeights() int { return t.layerWeights }

func (n *towerNetwork) buildLayers(s Scope) {
	hidden, headSize := n.Hidden, n.Hidden/n.Heads
	// No layer's keys outlive it, so all layers share one attention and its cache.
	shared := s.weights.Layout.Attention(kernels.AttentionShape{
		Heads: n.Heads, KVHeads: n.Heads, HeadSize: headSize, Scale: usualScale(headSize), Rope: s.rope, Bidirectional: true,
	})
	for i := range n.Layers {
		s := s.inLayer(weights.TowerPrefix+"blocks.", i)
		qkv := []weights.Linear{s.linear("attn.qkv", 3*hidden)}
		if query := s.linear("attn.q_proj", hidden); s.weights.Stored(query.Module) != 0 {
			qkv = []weights.Linear{query, s.linear("attn.k_proj", hidden), s.linear("attn.v_proj", hidden)}
		}
		n.layers = append(n.layers, layer{
			mixerNorm: n.Norm(s, "norm1", hidden),
			mixer: (&attention{
				project:  s.matrix(hidden, true, qkv...),
				output:   s.matrix(hidden, true, s.linear("attn.proj", hidden)),
				qkv:      s.buffer("qkv", 3*hidden),
				attended: n.stream.normed, // which nothing reads again
			}).through(s, shared),
			feedForwardNorm: n.Norm(s, "norm2", hidden),
			feedForward:     n.FeedForward.Build(s),
		})
	}
}

// layer issues the embedding before the first layer. Where a merger follows, it completes the residual stream.
func (n *towerNetwork) layer(ops kernels.Ops, i int) {
	if i == 0 {
		ops.Import(n.patches)
		ops.MatMul(n.stream.residual, n.patches, n.embedding)
		if n.PositionSide > 0 {
			ops.AddInput(n.stream.residual, n.patchWidth())
		}
	}
	n.layers[i].forward(ops, &n.stream, i == 0 || slices.Contains(n.Taps, i-1))
	if i == len(n.layers)-1 || slices.Contains(n.Taps, i) {
		n.stream.norm(ops, n.norm)
	}
}

func (spec *TowerSpec) patchWidth() int {
	width := 1
	for _, size := range spec.Patch {
		width *= size
	}
	return width
}

// buildMerger returns the last stage, whose patches are normed before they are merged.
func (n *towerNetwork) buildMerger(s Scope) func(kernels.Ops) {
	layout, wide := s.weights.Layout, n.Run*n.Hidden
	n.norm, n.merged = n.Norm(s, "ln_q", n.Hidden), layout.MergedBuffer(wide, n.Run)
	var merger Block
	if n.LinearMerger {
		merger = linear(s.matrix(wide, false, s.linear("proj", n.Outputs)))
	} else {
		n.activated = layout.MergedBuffer(wide, n.Run)
		merger = n.buildMLP(s)
	}
	n.rows = layout.MergedBuffer(n.Outputs, n.Run)
	return func(ops kernels.Ops) {
		ops.Concat(n.merged, n.stream.normed)
		merger.Forward(ops, n.rows, n.merged)
		ops.Export(n.rows)
	}
}

// buildTap returns a tap's stage, whose patches are normed after they are merged.
func (n *towerNetwork) buildTap(s Scope) func(kernels.Ops) {
	wide := n.Run * n.Hidden
	if n.mergedSums == 0 {
		n.mergedSums = s.weights.Layout.MergedBuffer(wide, n.Run)
	}
	norm, merger := n.Norm(s, "ln_q", wide), n.buildMLP(s)
	return func(ops kernels.Ops) {
		ops.ConcatSums(n.mergedSums, n.stream.residual)
		ops.Norm(n.merged, n.mergedSums, 0, 1, norm)
		merger.Forward(ops, n.rows, n.merged)
		ops.Export(n.rows)
	}
}

func (n *towerNetwork) buildMLP(s Scope) *mlp {
	wide := n.Run * n.Hidden
	return &mlp{
		up:        s.weights.Matrix(kernels.GELU, wide, true, s.linear("mlp.0", wide)),
		down:      s.matrix(wide, true, s.linear("mlp.2", n.Outputs)),
		activated: n.activated,
	}
}

// linear is a block of one product.
type linear kernels.Matrix

func (l linear) Forward(ops kernels.Ops, dst, src kernels.Buffer) {
	ops.MatMul(dst, src, kernels.Matrix(l))
}
