package kernels

// Team is several devices of one kind, which each hold a shard of a model and run the same
// forward pass on it. Package shard cuts layouts for them, and makes a team one [Device].
//
// A member computes an output wholly, by the same arithmetic as a lone device, or not at
// all. The members then gather their outputs, which only copies. So their number cannot change a bit.
type Team interface {
	// Members are in the order of their [Shares]. Their runners take steps only within Together.
	// Once that returns, the first member's results and exports are the step's. The others need not have any.
	Members() []Device
	// Together calls step for all the members at once, while no other call does, and waits for
	// them. If one fails, the others stop waiting for it, and its error is returned. A team that
	// has failed so fails every later call.
	Together(step func(member int) error) error
	// Close releases the members. Close their runners first.
	Close() error
}

// Shares has, for each member of a team, how many outputs of an operation it gives. A member
// computes only its own, as if they were all. Its dst then gets every member's, end to end. A member
// whose share is 0 computes something that nobody takes. With nil shares, nothing is gathered.
//
// The shares of a gated matrix count pairs of rows. Those of an embedding are the tokens that each
// member holds, and Embed gives every member the row from the one that has it.
type Shares []int

// Feed says what reads a matrix's outputs, if that decides how a team divides them.
type Feed struct {
	// The outputs are the inputs of the heads of an Attention or a Recurrence. Each member
	// computes what its own heads read. All that feeds those heads must say so, or none.
	Attention  Attention
	Recurrence Recurrence
	// Everyone has each member compute all the outputs, which are too few to be worth gathering.
	Everyone bool
}

// Feeding records what reads a matrix's outputs. It ignores the zero handle.
func (l *Layout) Feeding(m Matrix, feed Feed) Matrix {
	if m != 0 {
		l.Matrices[m-1].Feed = feed
	}
	return m
}
