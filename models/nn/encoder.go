package nn

import (
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/pooling"
	"github.com/stoic-llm/stoic/models/weights"
)

// EncoderSpec describes a transformer that reads a whole text at once. It has learned
// positions, attention in both directions, and a LayerNorm after each block.
type EncoderSpec struct {
	Vocabulary, Hidden, Intermediate int
	Layers, Heads, Positions         int
	// Types is the number of token types. The second marks the second text of a pair.
	Types      int
	NormEps    float64
	Activation kernels.Activation
}

// Encoder turns a step's texts, each of them whole, into a row for each token. That takes
// two steps with the same rows, since a row has either a token or an input: Lookup, and then Forward.
type Encoder struct {
	stream        stream
	embedding     kernels.Matrix
	embeddingNorm kernels.NormWeights
	layers        []layer
	// places has the sum of the embeddings of a type and a position, for the first two types.
	places [][][]float32
}

// Build declares the encoder's weights and activations in b's layout.
func (spec *EncoderSpec) Build(b *weights.Builder) *Encoder {
	const embeddings, layers = weights.EncoderPrefix + "embeddings.", weights.EncoderPrefix + "encoder.layer."
	hidden, headSize := spec.Hidden, spec.Hidden/spec.Heads
	b.Layout.NormEps, b.Layout.Vocabulary, b.Layout.InputWidth = float32(spec.NormEps), spec.Vocabulary, hidden
	s := newScope(b, hidden, 0)
	e := &Encoder{
		stream:        newStream(s, 1),
		embedding:     s.matrix(hidden, false, s.linear(embeddings+"word_embeddings", spec.Vocabulary)),
		embeddingNorm: LayerNorm(s, embeddings+"LayerNorm", hidden),
	}
	positions := b.Values(embeddings+"position_embeddings.weight", spec.Positions, hidden)
	types := b.Values(embeddings+"token_type_embeddings.weight", spec.Types, hidden)
	for kind := range slices.Chunk(types[:min(len(types), 2*hidden)], hidden) {
		sums := slices.Clone(positions)
		for i := range sums {
			sums[i] += kind[i%hidden]
		}
		e.places = append(e.places, slices.Collect(slices.Chunk(sums, hidden)))
	}

	// No layer's keys outlive it, so all layers share one attention and its cache.
	shared := b.Layout.Attention(kernels.AttentionShape{
		Heads: spec.Heads, KVHeads: spec.Heads, HeadSize: headSize, Scale: usualScale(headSize), Bidirectional: true,
	})
	for i := range spec.Layers {
		s := s.inLayer(layers, i)
		self := s.in("attention.self")
		e.layers = append(e.layers, layer{
			mixer: (&attention{
				project:  s.matrix(hidden, true, self.linear("query", hidden), self.linear("key", hidden), self.linear("value", hidden)),
				output:   s.matrix(hidden, true, s.linear("attention.output.dense", hidden)),
				qkv:      s.buffer("qkv", 3*hidden),
				attended: e.stream.normed, // which nothing reads again
			}).through(s, shared),
			mixerNorm: LayerNorm(s, "attention.output.LayerNorm", hidden),
			feedForward: &mlp{
				up:        b.Matrix(spec.Activation, hidden, true, s.linear("intermediate.dense", spec.Intermediate)),
				down:      s.matrix(spec.Intermediate, true, s.linear("output.dense", hidden)),
				activated: s.buffer("activated", spec.Intermediate),
			},
			feedForwardNorm: LayerNorm(s, "output.LayerNorm", hidden),
		})
	}
	b.CheckUnused(layers)
	return e
}

// Classifier reads the layers that make a score of a text's first row.
func (spec *EncoderSpec) Classifier(b *weights.Builder) []pooling.Layer {
	read := func(module string, rows int) pooling.Layer {
		return pooling.Layer{Weights: b.Values(module+".weight", rows, spec.Hidden), Bias: b.Vector(module+".bias", rows)}
	}
	return []pooling.Layer{read(weights.EncoderPrefix+"pooler.dense", spec.Hidden), read("classifier", 1)}
}

// Lookup issues the first step, which has no inputs.
func (e *Encoder) Lookup(ops kernels.Ops) { ops.Embed(e.stream.residual, e.embedding, 1) }

// Input returns the second step's input for the token at a position, which may lie in the
// second text of a pair.
func (e *Encoder) Input(position int, second bool) []float32 {
	if second {
		return e.places[len(e.places)-1][position]
	}
	return e.places[0][position]
}

// Forward issues the second step, which exports its rows.
func (e *Encoder) Forward(ops kernels.Ops) {
	s := &e.stream
	ops.AddInput(s.residual, 0)
	ops.PostNorm(s.normed, s.residual, 0, 1, e.embeddingNorm)
	for _, l := range e.layers {
		l.mixer.Forward(ops, s.delta, s.normed)
		s.postNorm(ops, l.mixerNorm)
		l.feedForward.Forward(ops, s.delta, s.normed)
		s.postNorm(ops, l.feedForwardNorm)
	}
	ops.Export(s.residual)
}
