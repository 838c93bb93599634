package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/shard"
)

// Teams is a kind of device that forms teams.
type Teams struct {
	// Subject opens a lone device as variant 0. Its other variants are not used.
	Subject
	// OpenTeam returns a team that it will close itself, at cleanup.
	OpenTeam func(t *testing.T, size int) kernels.Team
	Sizes    []int
}

// RunTeams checks that teams of each size give a lone device's bits, and fail without hanging.
func RunTeams(t *testing.T, teams Teams) {
	s := teams.Subject
	s.LastVariant, s.Open = len(teams.Sizes), func(t *testing.T, variant int) kernels.Device {
		if variant == 0 {
			return teams.Open(t, 0)
		}
		return shard.Group(teams.OpenTeam(t, teams.Sizes[variant-1]))
	}
	t.Run("operations", func(t *testing.T) { testOperations(t, s) })
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			net, sequences, alone := shortAnswers(t, s, shape)
			for i, device := range s.others(t) {
				d := newDriver(t, device, net, sequences, 0)
				d.poison()
				d.rewinds = true
				require.Equal(t, alone, d.run(sequences, raggedChunks(d.rng)), "%d shards", teams.Sizes[i])
			}
		})
	}
	t.Run("adapters", func(t *testing.T) { testAdapters(t, s) })
	t.Run("a vision tower", func(t *testing.T) { testTower(t, s) })
	t.Run("a dropped gather shows", func(t *testing.T) { testDroppedGathers(t, teams) })
	t.Run("a failing member hangs nothing", func(t *testing.T) { testFailingMember(t, teams) })
}

// shortAnswers runs short sequences on a lone device. Long ones have nothing more to gather.
func shortAnswers(t *testing.T, s Subject, shape shape) (net *network, sequences [][]int32, alone [][]kernels.Result) {
	net, rng := newNetwork(shape), rand.New(rand.NewPCG(1, 2))
	for _, length := range []int{21, 3, 1} {
		sequences = append(sequences, net.randomTokens(rng, length))
	}
	return net, sequences, newDriver(t, s.Open(t, 0), net, sequences, 0).run(sequences, wholeChunks)
}

func testDroppedGathers(t *testing.T, teams Teams) {
	net, sequences, alone := shortAnswers(t, teams.Subject, shapes[0])
	const output, up, down = 2, 3, 4 // the first layer's matrices
	for name, drop := range map[string]func(*kernels.Layout){
		"attention":  func(l *kernels.Layout) { l.Attentions[0].Shares = nil },
		"its output": func(l *kernels.Layout) { l.Matrices[output].Shares = nil },
		"up":         func(l *kernels.Layout) { l.Matrices[up].Shares = nil },
		"down":       func(l *kernels.Layout) { l.Matrices[down].Shares = nil },
	} {
		team := tampered{Team: teams.OpenTeam(t, 2), edit: drop}
		require.NotEqual(t, alone, newDriver(t, shard.Group(team), net, sequences, 0).run(sequences, wholeChunks), name)
	}
}

var errMember = errors.New("a planted fault")

func testFailingMember(t *testing.T, teams Teams) {
	net, size := newNetwork(shapes[0]), slices.Max(teams.Sizes)
	step := &kernels.Step{
		Tokens: []int32{1}, Positions: make([]kernels.Position, 1),
		Sequences: []kernels.Sequence{{Count: 1, Pages: []int32{0}}}, Outputs: []kernels.Output{{Token: 1}},
	}
	for _, member := range []int{0, size - 1} {
		team := tampered{Team: teams.OpenTeam(t, size), edit: func(*kernels.Layout) {}, member: member, fails: new(atomic.Bool)}
		runner, err := shard.Group(team).Load(t.Context(), &net.layout, kernels.Limits{Rows: 8, Sequences: 1, Context: 16, Pages: 1})
		require.NoError(t, err)
		compute(t, runner, step, net.forward)
		team.fails.Store(true)
		require.ErrorIs(t, runner.Submit(step, net.forward), errMember)
		team.fails.Store(false)
		require.ErrorIs(t, runner.Submit(step, net.forward), errMember, "the members' caches may no longer agree")
		_ = runner.Close() // it may repeat the fault, but must return
	}
}

// tampered is a team whose members load edited layouts, and of which one can fail before its step.
type tampered struct {
	kernels.Team
	edit   func(*kernels.Layout)
	member int
	fails  *atomic.Bool // may be nil
}

func (t tampered) Members() (members []kernels.Device) {
	for _, device := range t.Team.Members() {
		members = append(members, editing{device, t.edit})
	}
	return members
}

func (t tampered) Together(step func(member int) error) error {
	return t.Team.Together(func(member int) error {
		if member == t.member && t.fails != nil && t.fails.Load() {
			return errMember
		}
		return step(member)
	})
}

type editing struct {
	kernels.Device
	edit func(*kernels.Layout)
}

func (e editing) Load(ctx context.Context, layout *kernels.Layout, limits kernels.Limits) (kernels.Runner, error) {
	e.edit(layout)
	return e.Device.Load(ctx, layout, limits)
}
