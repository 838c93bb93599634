package kernels

import "slices"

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
	// TanhGELU is x * sigmoid(sqrt(8/pi) * (x + 0.044715 x^3)).
	TanhGELU
)

// Weights describes a matrix with one row per output, as checkpoints hold it.
type Weights struct {
	Inputs int // whole blocks of any quantised part
	// Parts are stacked, first on top, so that one product serves them all.
	Parts []Part
	// Bias is nil, or has one value for each row of the stacked parts.
	Bias       []float32
	Activation Activation
	Feed       Feed   `json:"-"`
	Shares     Shares `json:"-"`
}

// Part is one tensor of a matrix.
type Part struct {
	Type DType
	Rows int
	// Read fills dst with whole rows, little-endian, starting at row first. A
	// device reads each row exactly once, from any goroutine, during Load.
	Read func(first int, dst []byte) error
	// Order is nil, or a permutation: weight k of each row multiplies input Order[k]. Only a
	// quantised part of a product has one. The experts of a mixture each have their own, but
	// must fall into [Weights.Pieces] alike.
	Order []int32
}

// Rows is the height of the stacked parts.
func (w *Weights) Rows() int {
	rows := 0
	for _, part := range w.Parts {
		rows += part.Rows
	}
	return rows
}

// Piece is a run of a matrix's parts that have one type and one order.
type Piece struct {
	Weights
	Type  DType
	Order []int32
	// First is the number of rows above it.
	First int
}

// Pieces cuts a matrix wherever the type or the order changes, as they may in a quantised file.
// Each piece keeps the activation, so a gated one may be just a gate or an up.
func (w *Weights) Pieces() (pieces []Piece) {
	for start, first := 0, 0; start < len(w.Parts); {
		piece, end := Piece{Weights: *w, Type: w.Parts[start].Type, Order: w.Parts[start].Order, First: first}, start+1
		for end < len(w.Parts) && w.Parts[end].Type == piece.Type && slices.Equal(w.Parts[end].Order, piece.Order) {
			end++
		}
		piece.Parts = w.Parts[start:end]
		if w.Bias != nil {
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
