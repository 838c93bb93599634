package conformance

import (
	"math"
	"math/rand/v2"

	"github.com/stoic-llm/stoic/kernels"
)

// shape is a small decoder, and the sequences to run through it.
type shape struct {
	name                     string
	types                    []kernels.DType // that the tensors take in turn
	hidden, mlp, vocabulary  int
	heads, kvHeads, headSize int
	layers, window           int
	bias, headNorm           bool
	// experts, unless it is zero, replaces the last layer's MLP, or shares it. There, a
	// row's choice changes no other row.
	experts experts
	// hybrid, unless it is zero, replaces the first layer's attention. The other layers' then
	// have gates and partial RoPE, and each layer adds a part of its own of the inputs.
	hybrid  deltaNet
	lengths []int
}

// Sizes miss the multiples that tiles like, and the long sequences cross several
// splits of attention.
var shapes = []shape{
	{name: "bf16, heads of 128 in pairs, QK norm", types: []kernels.DType{kernels.BF16}, hidden: 96, mlp: 160, vocabulary: 131,
		heads: 4, kvHeads: 2, headSize: 128, layers: 1, headNorm: true, lengths: []int{530, 1, 17, 70}},
	{name: "f16, heads of 64 in sevens, biases", types: []kernels.DType{kernels.F16}, hidden: 160, mlp: 104, vocabulary: 77,
		heads: 7, kvHeads: 1, headSize: 64, layers: 2, bias: true, lengths: []int{270, 16, 33, 2, 5}},
	{name: "f32, ungrouped heads, a window", types: []kernels.DType{kernels.F32}, hidden: 72, mlp: 40, vocabulary: 64,
		heads: 2, kvHeads: 2, headSize: 64, layers: 2, window: 301, lengths: []int{790, 40}},
	{name: "a window shorter than a page", types: []kernels.DType{kernels.BF16}, hidden: 64, mlp: 64, vocabulary: 40,
		heads: 3, kvHeads: 1, headSize: 64, layers: 1, window: 3, lengths: []int{280, 9}},
	{name: "odd sizes, heads of 80", types: []kernels.DType{kernels.BF16}, hidden: 37, mlp: 13, vocabulary: 23,
		heads: 2, kvHeads: 1, headSize: 80, layers: 1, bias: true, headNorm: true, lengths: []int{100, 3}},
	{name: "heads of 6", types: []kernels.DType{kernels.F16}, hidden: 18, mlp: 9, vocabulary: 30,
		heads: 3, kvHeads: 3, headSize: 6, layers: 1, headNorm: true, lengths: []int{60, 20}},
	{name: "five KV heads", types: []kernels.DType{kernels.F16}, hidden: 24, mlp: 8, vocabulary: 20,
		heads: 15, kvHeads: 5, headSize: 64, layers: 1, lengths: []int{300, 3, 2, 40, 70, 1, 9}},
	{name: "deep products", types: []kernels.DType{kernels.BF16}, hidden: 1056, mlp: 288, vocabulary: 50,
		heads: 1, kvHeads: 1, headSize: 64, layers: 1, lengths: []int{21, 4, 1}},
	{name: "a hybrid, heads of 256", types: []kernels.DType{kernels.BF16}, hidden: 40, mlp: 24, vocabulary: 50,
		heads: 2, kvHeads: 1, headSize: 256, layers: 2, headNorm: true, hybrid: deltaNet{4, 2, 32, 16, 4}, lengths: []int{290, 1, 9, 2, 35}},
	quantised("Q8_0", 96, 160, kernels.Q8_0),
	quantised("Q4_0", 160, 32, kernels.Q4_0),
	quantised("Q5_0", 32, 96, kernels.Q5_0),
	quantised("Q4_K", 512, 256, kernels.Q4_K),
	quantised("Q5_K", 256, 256, kernels.Q5_K),
	quantised("Q6_K", 256, 512, kernels.Q6_K),
	quantised("another type for each tensor", 256, 256, kernels.Q4_K, kernels.Q6_K, kernels.F16, kernels.Q8_0, kernels.Q5_K),
	quantised("Q2_K, Q3_K and lookups", 256, 256, kernels.Q2_K, kernels.IQ4_XS, kernels.Q3_K, kernels.MXFP4, kernels.IQ2_XS),
	quantised("Q4_1, Int4 and FP8", 128, 128, kernels.Q4_1, kernels.Int4G128, kernels.FP8G128, kernels.ScaledNVFP4, kernels.Int8G32),
	{name: "mixed types that meet inside a tile", types: []kernels.DType{kernels.Q8_0, kernels.Q4_0, kernels.Q4_0, kernels.BF16},
		hidden: 64, mlp: 96, vocabulary: 30, heads: 2, kvHeads: 1, headSize: 80, layers: 2, bias: true, lengths: []int{20, 3}},
	{name: "experts, one of them shared", types: []kernels.DType{kernels.BF16}, hidden: 72, mlp: 40, vocabulary: 50,
		heads: 1, kvHeads: 1, headSize: 64, layers: 2, experts: experts{count: 6, chosen: 2, shared: true}, lengths: []int{290, 1, 9, 2}},
	{name: "Q4_0 experts", types: []kernels.DType{kernels.Q4_0}, hidden: 64, mlp: 96, vocabulary: 50,
		heads: 1, kvHeads: 1, headSize: 64, layers: 1, experts: experts{count: 4, chosen: 2, normalised: true}, lengths: []int{290, 1, 9, 2}},
}

func quantised(name string, hidden, mlp int, types ...kernels.DType) shape {
	return shape{name: name, types: types, hidden: hidden, mlp: mlp, vocabulary: 83,
		heads: 4, kvHeads: 1, headSize: 64, layers: 1, bias: true, lengths: []int{140, 1, 9}}
}

// network is a layout of random weights, and the forward pass that uses it.
type network struct {
	layout  kernels.Layout
	forward func(kernels.Ops)
	// adaptable lists the matrices that an adapter may update.
	adaptable []kernels.Matrix
}

// The last token's embedding is all NaN.
func (n *network) poisonToken() int32 { return int32(n.layout.Vocabulary - 1) }

// input returns the values that replace every fifth token, as a picture's would.
func (n *network) input(token int32) []float32 {
	if token%5 != 0 || token == n.poisonToken() {
		return nil
	}
	return noise(rand.New(rand.NewPCG(uint64(token), 0)), 0, n.layout.InputWidth)
}

func noise(rng *rand.Rand, mean float32, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = mean + float32(rng.NormFloat64()/4)
	}
	return values
}

// inTurn returns a function that gives the types one after another, over and over.
func inTurn(types ...kernels.DType) func() kernels.DType {
	given := 0
	return func() kernels.DType {
		given++
		return types[(given-1)%len(types)]
	}
}

// randomMatrix completes w with random parts of these heights, and declares it.
func randomMatrix(l *kernels.Layout, rng *rand.Rand, w kernels.Weights, nextType func() kernels.DType, biased bool, heights ...int) kernels.Matrix {
	for _, rows := range heights {
		w.Parts = append(w.Parts, part(nextType(), rows, w.Inputs, func(int, int) float32 {
			return float32(rng.NormFloat64() / math.Sqrt(float64(w.Inputs)))
		}))
	}
	if biased {
		w.Bias = noise(rng, 0, w.Rows())
	}
	return l.Matrix(w)
}

func (n *network) randomTokens(rng *rand.Rand, length int) []int32 {
	tokens := make([]int32, length)
	for i := range tokens {
		tokens[i] = rng.Int32N(n.poisonToken())
	}
	return tokens
}

// part stores a matrix given by a function.
func part(dtype kernels.DType, rows, inputs int, at func(row, k int) float32) kernels.Part {
	data := make([]byte, dtype.Bytes(rows*inputs))
	if dtype.Quantised() {
		fillBlocks(dtype, data, func(i int) float32 { return at(i/inputs, i%inputs) })
	} else {
		for i := range rows * inputs {
			dtype.Put(data, i, at(i/inputs, i%inputs))
		}
	}
	return kernels.Part{Type: dtype, Rows: rows, Read: func(first int, dst []byte) error {
		copy(dst, data[dtype.Bytes(first*inputs):][:len(dst)])
		return nil
	}}
}

// attentionShape declares a RoPE, and returns a shape that uses it.
func attentionShape(l *kernels.Layout, heads, kvHeads, headSize int) kernels.AttentionShape {
	rotation := kernels.Rotation{Sections: [2]int{headSize / 6, headSize / 5}, Scale: 1.125}
	for i := 0; i < headSize; i += 2 {
		rotation.Frequencies = append(rotation.Frequencies, float32(math.Pow(10000, -float64(i)/float64(headSize))))
	}
	return kernels.AttentionShape{Heads: heads, KVHeads: kvHeads, HeadSize: headSize, Scale: 1 / math.Sqrt(float64(headSize)), Rope: l.Rope(rotation)}
}

// turnInPart leaves a rotation so many frequencies, and interleaves them.
func turnInPart(r *kernels.Rotation, pairs int) {
	r.Frequencies, r.Sections, r.Interleaved = r.Frequencies[:pairs], [2]int{pairs / 3, pairs / 4}, true
}

func newNetwork(s shape) *network {
	rng := rand.New(rand.NewPCG(3, 4))
	n := &network{layout: kernels.Layout{NormEps: 0.01, Vocabulary: s.vocabulary, InputWidth: s.hidden}}
	l := &n.layout
	heads := attentionShape(l, s.heads, s.kvHeads, s.headSize)
	heads.Window, heads.Gated = s.window, s.hybrid.heads > 0
	if heads.Gated {
		turnInPart(&l.Ropes[0], s.headSize/8)
		l.InputWidth *= 1 + s.layers
	}
	norm := func() kernels.NormWeights { return kernels.NormWeights{Weight: l.Vector(noise(rng, 1, s.hidden))} }
	around := func(mean float32, count int) []float32 { return noise(rng, mean, count) }
	nextType := inTurn(s.types...)
	nextType() // the table has the first
	matrix := func(w kernels.Weights, biased bool, heights ...int) kernels.Matrix {
		n.adaptable = append(n.adaptable, randomMatrix(l, rng, w, nextType, biased, heights...))
		return n.adaptable[len(n.adaptable)-1]
	}

	table := l.Matrix(kernels.Weights{Inputs: s.hidden, Parts: []kernels.Part{
		part(s.types[0], s.vocabulary, s.hidden, func(row, _ int) float32 {
			if int32(row) == n.poisonToken() {
				return float32(math.NaN())
			}
			return float32(rng.NormFloat64() / 2)
		}),
	}})
	q, kv := s.heads*s.headSize, s.kvHeads*s.headSize
	residual, normed, delta := l.Buffer(s.hidden), l.Buffer(s.hidden), l.Buffer(s.hidden)
	qkv, attended, gated := l.Buffer(s.heads*heads.QueryStride()+2*kv), l.Buffer(q), l.Buffer(s.mlp)

	var layers []func(ops kernels.Ops)
	for layer := range s.layers {
		projectIn := matrix(kernels.Weights{Inputs: s.hidden}, s.bias, s.heads*heads.QueryStride(), kv, kv)
		projectOut := matrix(kernels.Weights{Inputs: q}, s.bias, s.hidden)
		up := matrix(kernels.Weights{Inputs: s.hidden, Activation: kernels.Gated}, s.bias, s.mlp, s.mlp)
		down := matrix(kernels.Weights{Inputs: s.mlp}, s.bias, s.hidden)
		beforeMLP, afterMLP := norm(), norm()
		if s.headNorm {
			heads.QueryNorm, heads.KeyNorm = l.Vector(around(1, s.headSize)), l.Vector(around(1, s.headSize))
		}
		var mixer func(kernels.Ops)
		if d := s.hybrid; d.heads > 0 && layer == 0 {
			recurrence, inputs, rates, mixed := d.declare(l, rng), l.Buffer(d.inputs()), l.Buffer(2*d.heads), l.Buffer(d.outputs())
			toInputs, toRates := matrix(kernels.Weights{Inputs: s.hidden}, false, d.inputs()), matrix(kernels.Weights{Inputs: s.hidden}, false, 2*d.heads)
			l.Feeding(toInputs, kernels.Feed{Recurrence: recurrence})
			out := matrix(kernels.Weights{Inputs: d.outputs()}, false, s.hidden)
			mixer = func(ops kernels.Ops) {
				ops.MatMul(inputs, normed, toInputs)
				ops.MatMul(rates, normed, toRates)
				ops.Recur(mixed, inputs, rates, recurrence)
				ops.MatMul(delta, mixed, out)
			}
		} else {
			attention := l.Attention(heads)
			l.Feeding(projectIn, kernels.Feed{Attention: attention})
			mixer = func(ops kernels.Ops) {
				ops.MatMul(qkv, normed, projectIn)
				ops.Attend(attended, qkv, attention)
				ops.MatMul(delta, attended, projectOut)
			}
		}
		mlp := func(ops kernels.Ops, dst kernels.Buffer) {
			ops.MatMul(gated, normed, up)
			ops.MatMul(dst, gated, down)
		}
		feedForward := mlp
		if e := s.experts; e.count > 0 && layer == s.layers-1 {
			router, scores := matrix(kernels.Weights{Inputs: s.hidden}, false, e.scores()), l.Buffer(e.scores())
			mixture := e.declare(l, rng, s.hidden, s.mlp, s.types)
			var shared kernels.Buffer
			if e.shared {
				shared = l.Buffer(s.hidden)
			}
			feedForward = func(ops kernels.Ops, dst kernels.Buffer) {
				if e.shared {
					mlp(ops, shared)
				}
				ops.MatMul(scores, normed, router)
				ops.Mix(dst, normed, scores, shared, mixture)
			}
		}
		layers = append(layers, func(ops kernels.Ops) {
			mixer(ops)
			if heads.Gated {
				ops.AddInput(residual, (1+layer)*s.hidden)
			}
			ops.Norm(normed, residual, delta, 1, beforeMLP)
			feedForward(ops, delta)
			ops.Norm(normed, residual, delta, 1, afterMLP)
		})
	}
	firstNorm, head := norm(), matrix(kernels.Weights{Inputs: s.hidden}, false, s.vocabulary)
	n.adaptable = n.adaptable[:len(n.adaptable)-1] // the head is not for MatMul
	n.forward = func(ops kernels.Ops) {
		ops.Embed(residual, table, 1)
		ops.Norm(normed, residual, 0, 1, firstNorm)
		for _, layer := range layers {
			layer(ops)
		}
		ops.Sample(normed, head)
	}
	return n
}
