package kernels

// The bounds of an adapter, which every device supports.
const (
	MaxRank = 512
	// MaxUpdates is the most that an adapter may have for one matrix.
	MaxUpdates = 4
)

// Adapter names the updates that a runner holds for one LoRA adapter. The zero handle means none.
type Adapter int32

// Update changes some outputs of a matrix, for the sequences that have its adapter. In MatMul, and in no
// other operation, those outputs gain Scale·B·A·x, before the bias and the activation.
//
// A device may round A, B and their products to 16 bits, so f16 must hold the weights. A row without an adapter keeps
// the bits that it has on a runner that takes none.
type Update struct {
	Matrix Matrix
	// It changes Rows of the matrix's stacked parts, from row First. The updates of a matrix do not overlap.
	First, Rows int
	Rank        int
	Scale       float32
	// A has Rank rows, each with a weight for every input, in the inputs' own order. B has Rows rows of Rank weights.
	A, B []float32
}
