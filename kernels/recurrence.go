package kernels

// The bounds of a recurrence, which every device supports.
const (
	// DeltaUnit divides the sizes of a delta net's keys and values, and MaxDeltaSize bounds them.
	DeltaUnit    = 16
	MaxDeltaSize = 128
	MaxTaps      = 8
)

// RecurrenceShape describes one layer's gated delta net. In place of a cache that grows, each
// head keeps a matrix S, KeySize by ValueSize, and its last few inputs. Both start as zeros. A
// slot of the runner holds that state for every recurrence.
//
// For each row, in order, a head does this:
//
//  1. Its query, key and value are each filtered along the sequence, and pass through SiLU.
//  2. The key is scaled to length 1, and the query to 1/sqrt(KeySize). Each gains 1e-6 on its
//     squared length first.
//  3. S is multiplied by exp(Rate * softplus(forget + Bias)).
//  4. S gains the outer product of the key and sigmoid(write) * (value - key·S).
//  5. The output is the RMS norm of query·S, times silu(gate).
//
// Prompts take the same steps as single tokens do, so the bits do not depend on chunking.
type RecurrenceShape struct {
	KeySize, ValueSize int
	// Taps is how many rows the filter takes, the current one last.
	Taps int
	// Filter has, for each head and then each tap, the weights of a query, a key and a value.
	Filter Vector
	Norm   Vector
	Heads  []DeltaHead
	Shares Shares `json:"-"`
}

// DeltaHead is one head of a delta net. Heads may share a query and a key.
type DeltaHead struct {
	// These are the columns at which its inputs start.
	Query, Key, Value, Gate int32
	// These are the columns of its two rates.
	Write, Forget int32
	Rate, Bias    float32 // Rate is negative
}

// Filtered is the number of a head's inputs that are filtered.
func (r *RecurrenceShape) Filtered() int { return 2*r.KeySize + r.ValueSize }

// HeadState is the number of float32s in a head's state.
func (r *RecurrenceShape) HeadState() int { return r.KeySize*r.ValueSize + (r.Taps-1)*r.Filtered() }

// Save asks for a sequence's state, as it is after its first End tokens, to be left in a slot.
type Save struct {
	End  int
	Slot int32
}
