package kernels

// AttentionShape describes one layer's attention. Each has a cache of its own, in
// pages: a page of the runner holds PageSize tokens of every one.
type AttentionShape struct {
	Heads    int // a multiple of KVHeads
	KVHeads  int
	HeadSize int // even
	// Scale multiplies the scores. It is positive, and usually 1/sqrt(HeadSize).
	Scale float64
	Rope  Rope // zero for none
	// QueryNorm and KeyNorm are zero, or the weights of an RMS norm that each
	// head takes before it is rotated.
	QueryNorm, KeyNorm Vector
	// A query sees its own key and the Window-1 before it; with 0, all before it.
	Window int
	// Bidirectional lets a query see all the keys of its sequence.
	Bidirectional bool
	// Gated puts a gate of a head's size after each query. Its sigmoid multiplies that head's output.
	Gated  bool   `json:",omitzero"`
	Shares Shares `json:"-"`
}

// QueryStride is the distance from one query of a row to the next.
func (a *AttentionShape) QueryStride() int {
	if a.Gated {
		return 2 * a.HeadSize
	}
	return a.HeadSize
}

// Rotation describes rotary positions (RoPE), which many layers may share.
type Rotation struct {
	// Frequencies has n entries, at most HeadSize/2. Elements i and i+n of a head turn by
	// the float32 product of the position and Frequencies[i]. Those from 2n on do not turn.
	Frequencies []float32
	// The last Sections[1] frequencies take a position's third number, the
	// Sections[0] before them its second, and the rest its first.
	Sections [2]int
	// Interleaved deals those out from the start instead: the frequencies take the first,
	// second and third number in turn, and the first once a section has had its share.
	Interleaved bool `json:",omitzero"`
	// Scale multiplies the sines and cosines. It is 1 except under YaRN.
	Scale float32
}

// Axis tells which number of a position a frequency takes.
func (r *Rotation) Axis(frequency int) int {
	if r.Interleaved {
		if axis := frequency % 3; axis > 0 && frequency/3 < r.Sections[axis-1] {
			return axis
		}
		return 0
	}
	switch fromEnd := len(r.Frequencies) - frequency; {
	case fromEnd <= r.Sections[1]:
		return 2
	case fromEnd <= r.Sections[1]+r.Sections[0]:
		return 1
	}
	return 0
}
