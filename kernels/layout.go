package kernels

// Layout declares all that a model keeps on a device, so that the device can
// size and place it before a weight is read.
type Layout struct {
	Attention Attention
	NormEps   float32
	// Vocabulary is the height of the embedding and output matrices, if any.
	Vocabulary int
	// InputWidth is the length of a step's inputs, if it may have any.
	InputWidth int
	// Float32 asks a device that has the choice not to round the inputs of products
	// with unquantised weights.
	Float32 bool

	// A handle is its index in one of these, plus one.
	Matrices []Weights
	Vectors  [][]float32
	Buffers  []BufferShape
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

// Attention is the shape of a model's attention and cache.
type Attention struct {
	Layers   int
	Heads    int // a multiple of KVHeads
	KVHeads  int
	HeadSize int // even; scores are divided by its square root
	// Frequencies has HeadSize/2 entries. Elements i and i+HeadSize/2 of a head
	// turn by the float32 product of the position and Frequencies[i].
	Frequencies []float32
	// The last Sections[1] frequencies take a position's third number, the
	// Sections[0] before them its second, and the rest its first.
	Sections [2]int
	// RopeScale multiplies the sines and cosines. It is 1 except under YaRN.
	RopeScale float32
	// Bidirectional lets a query see all the keys of its sequence.
	Bidirectional bool
}

// Axis tells which number of a position a frequency takes.
func (a *Attention) Axis(frequency int) int {
	switch fromEnd := len(a.Frequencies) - frequency; {
	case fromEnd <= a.Sections[1]:
		return 2
	case fromEnd <= a.Sections[1]+a.Sections[0]:
		return 1
	}
	return 0
}

// Activation is the function that ends a matrix product.
type Activation uint8

// The activations.
const (
	Identity Activation = iota
	// Gated is silu(gate) * up, of two parts of equal height.
	Gated
	GELU
	// QuickGELU is x * sigmoid(1.702 x).
	QuickGELU
)

// Weights describes a matrix with one row per output, as checkpoints hold it.
type Weights struct {
	Inputs int // whole blocks of any quantised part
	// Parts are stacked, first on top, so that one product serves them all.
	Parts []Part
	// Bias is nil, or has one value for each row of the stacked parts.
	Bias       []float32
	Activation Activation
}

// Part is one tensor of a matrix.
type Part struct {
	Type DType
	Rows int
	// Read fills dst with whole rows, little-endian, starting at row first. A
	// device reads each row exactly once, from any goroutine, during Load.
	Read func(first int, dst []byte) error
}

// Rows is the height of the stacked parts.
func (w *Weights) Rows() int {
	rows := 0
	for _, part := range w.Parts {
		rows += part.Rows
	}
	return rows
}

// Piece is a run of a matrix's parts that have one type.
type Piece struct {
	Weights
	Type DType
	// First is the number of rows above it.
	First int
}

// Pieces cuts a matrix wherever the type changes, as it may in a quantised file.
// Each piece keeps the activation, so a gated one may be just a gate or an up.
func (w *Weights) Pieces() (pieces []Piece) {
	for start, first := 0, 0; start < len(w.Parts); {
		piece, end := Piece{Weights: *w, Type: w.Parts[start].Type, First: first}, start+1
		for end < len(w.Parts) && w.Parts[end].Type == piece.Type {
			end++
		}
		if piece.Parts = w.Parts[start:end]; w.Bias != nil {
			piece.Bias = w.Bias[first:][:piece.Rows()]
		}
		pieces, start, first = append(pieces, piece), end, first+piece.Rows()
	}
	return pieces
}

// ReadRows fills dst with whole rows of the stacked parts, from row first.
func (w *Weights) ReadRows(first int, dst []byte) error {
	for _, part := range w.Parts {
		if n := min(len(dst), (part.Rows-first)*part.Type.Bytes(w.Inputs)); n > 0 {
			if err := part.Read(first, dst[:n]); err != nil {
				return err
			}
			dst = dst[n:]
		}
		first = max(first-part.Rows, 0)
	}
	return nil
}
