// Package bulk marks the requests of an offline batch, through their context. It is one of
// the engine's parts, which the server shares, and not an API.
//
// Nobody waits for any one such request. So together they have one share of the scheduler:
// they start in order, fill every step, and are not preempted for each other's sake.
package bulk

import "context"

// Terms say how a request runs.
type Terms struct {
	// Saved has, for choice c of prompt p at p*N + c, the tokens that it is said to have
	// generated. The engine then decodes nothing. It computes those tokens as it would a prompt,
	// draws the token at each place, and ends the choice with the first that is not the saved one.
	// So a choice yields exactly its saved tokens only if generating it would. One that
	// has none is generated.
	Saved [][]int
}

// SavedAt returns a choice's tokens, or nil.
func (t *Terms) SavedAt(index int) []int {
	if t == nil || index >= len(t.Saved) {
		return nil
	}
	return t.Saved[index]
}

type key struct{}

// With returns a context whose requests belong to an offline batch.
func With(ctx context.Context, terms *Terms) context.Context {
	return context.WithValue(ctx, key{}, terms)
}

// From returns the context's terms, or nil.
func From(ctx context.Context) *Terms {
	terms, _ := ctx.Value(key{}).(*Terms)
	return terms
}
