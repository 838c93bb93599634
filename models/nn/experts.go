package nn

import (
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/config"
	"github.com/stoic-llm/stoic/models/weights"
)

// Experts is a mixture of gated MLPs, of which a router chooses a few for each row.
type Experts struct {
	config.Experts
	// Normalised makes the weights of a row's chosen experts add up to 1.
	Normalised bool
	// Shared, unless it is nil, is the width of one more expert that every row takes,
	// weighted by the sigmoid of a gate of its own.
	Shared *config.Size
}

// Build implements [Spec].
func (e Experts) Build(s Scope) Block {
	module := s.prefix + "mlp"
	s = s.in("mlp")
	e.checkSizes(s, module)
	block := new(experts)
	scores := []weights.Linear{s.linear("gate", e.Count.N)}
	if e.Shared != nil {
		scores = append(scores, s.linear("shared_expert_gate", 1))
		block.shared = GatedMLP{Width: e.Shared.N}.build(s.in("shared_expert"))
		block.sharedOutput = s.buffer("shared output", s.hidden)
	}
	// A router is small, and an error in its scores can change which experts run.
	block.router = s.weights.Unquantised(s.weights.Layout).Matrix(kernels.Identity, s.hidden, false, scores...)
	s.weights.Layout.Feeding(block.router, kernels.Feed{Everyone: true})
	block.scores = s.buffer("scores", e.Count.N+len(scores)-1)
	up, down := s.weights.Experts(module, e.Count.N, s.hidden, e.Width.N)
	block.mixture = s.weights.Layout.Mixture(kernels.MixtureShape{Up: up, Down: down, Chosen: e.Chosen, Normalised: e.Normalised})
	return block
}

// checkSizes blames the config's field, not a tensor, if the two disagree.
func (e Experts) checkSizes(s Scope, module string) {
	if s.weights.Err() != nil {
		return
	}
	switch count, width := s.weights.StoredExperts(module, e.Count.N, e.Width.N); {
	case count != e.Count.N:
		s.weights.Fail(e.Count.Refuse("the weights have %d experts in layer %d", count, s.layer))
	case width != e.Width.N:
		s.weights.Fail(e.Width.Refuse("the weights have experts of width %d in layer %d", width, s.layer))
	case e.Shared != nil:
		if width := s.weights.Stored(module + ".shared_expert.up_proj"); width != 0 && width != e.Shared.N {
			s.weights.Fail(e.Shared.Refuse("the weights have a shared expert of width %d in layer %d", width, s.layer))
		}
	}
}

// Picked is the feed-forward of a layer that may have either experts or an MLP.
type Picked struct {
	Spec
	// By is the field that picked it, which is blamed if the weights are of the other kind.
	By config.Field
}

// Build implements [Spec].
func (p Picked) Build(s Scope) Block {
	_, wantsExperts := p.Spec.(Experts)
	switch {
	case wantsExperts && s.weights.Stored(s.prefix+"mlp.up_proj") != 0:
		s.weights.Fail(p.By.Refuse("the weights have a plain MLP in layer %d", s.layer))
	case !wantsExperts && s.weights.Stored(s.prefix+"mlp.gate") != 0:
		s.weights.Fail(p.By.Refuse("the weights have experts in layer %d", s.layer))
	}
	return p.Spec.Build(s)
}

type experts struct {
	router  kernels.Matrix
	scores  kernels.Buffer
	mixture kernels.Mixture

	shared       *mlp // nil if there is none
	sharedOutput kernels.Buffer
}

func (e *experts) Forward(ops kernels.Ops, dst, src kernels.Buffer) {
	ops.MatMul(e.scores, src, e.router)
	if e.shared != nil {
		e.shared.Forward(ops, e.sharedOutput, src)
	}
	ops.Mix(dst, src, e.scores, e.sharedOutput, e.mixture)
}
