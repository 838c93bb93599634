package kernels

// Layout declares all that a model keeps on a device, so that the device can
// size and place it before a weight is read.
type Layout struct {
	NormEps float32
	// Vocabulary is the height of the embedding and output matrices, if any.
	Vocabulary int
	// InputWidth is the length of a step's inputs, if it may have any.
	InputWidth int
	// Float32 asks a device that has the choice not to round the inputs of products
	// with unquantised weights.
	Float32 bool
	// Whole is nil, unless this is a [Team] member's shard of that layout. Whatever a device decides
	// from the layout and its bits depend on, it decides from Whole. Both have the same handles.
	Whole *Layout `json:"-"`

	// A handle is its index in one of these, plus one.
	Matrices   []Weights
	Vectors    [][]float32
	Buffers    []BufferShape
	Ropes      []Rotation
	Attentions []AttentionShape
	Mixtures   []MixtureShape
	// The fingerprint reads a layout as JSON. With omitzero, a new field changes no other model's.
	Recurrences []RecurrenceShape `json:",omitzero"`
}

// BufferShape is the size of a buffer, which has one row for every Merge rows
// of the largest step.
type BufferShape struct{ Width, Merge int }

// Handles name what a layout declared. The zero handle means none.
type (
	// Matrix is a packed weight matrix.
	Matrix int
	// Vector is a norm's weight.
	Vector int
	// Buffer holds a row of activations for each token of a step.
	Buffer int
	// Rope is a table of rotations, worked out once in a step.
	Rope int
	// Attention is a layer's attention, with its cache.
	Attention int
	// Recurrence is a layer's delta net, with its state.
	Recurrence int
	// Mixture is a layer's experts.
	Mixture int
)

// Matrix declares a weight matrix.
func (l *Layout) Matrix(w Weights) Matrix {
	l.Matrices = append(l.Matrices, w)
	return Matrix(len(l.Matrices))
}

// Vector declares a vector of weights.
func (l *Layout) Vector(values []float32) Vector {
	l.Vectors = append(l.Vectors, values)
	return Vector(len(l.Vectors))
}

// Buffer declares activations of the given width.
func (l *Layout) Buffer(width int) Buffer { return l.MergedBuffer(width, 1) }

// MergedBuffer declares activations for steps whose rows each stand for a run of
// merge rows of an earlier step.
func (l *Layout) MergedBuffer(width, merge int) Buffer {
	l.Buffers = append(l.Buffers, BufferShape{width, merge})
	return Buffer(len(l.Buffers))
}

// Rope declares rotary positions.
func (l *Layout) Rope(r Rotation) Rope {
	l.Ropes = append(l.Ropes, r)
	return Rope(len(l.Ropes))
}

// Attention declares a layer's attention, and so its cache.
func (l *Layout) Attention(shape AttentionShape) Attention {
	l.Attentions = append(l.Attentions, shape)
	return Attention(len(l.Attentions))
}

// Recurrence declares a layer's delta net, and so its state.
func (l *Layout) Recurrence(shape RecurrenceShape) Recurrence {
	l.Recurrences = append(l.Recurrences, shape)
	return Recurrence(len(l.Recurrences))
}

// Mixture declares a layer's experts.
func (l *Layout) Mixture(shape MixtureShape) Mixture {
	l.Mixtures = append(l.Mixtures, shape)
	return Mixture(len(l.Mixtures))
}
