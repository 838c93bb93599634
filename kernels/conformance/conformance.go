// Package conformance is the one test suite that every device passes. It sees a
// device only through its interface, and takes its expected values from plain
// float64 arithmetic. It is test support, not an API.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
)

// Subject is a kind of device.
type Subject struct {
	// Open returns a device. Tests compare the bits of variants 0 and 1, which
	// should differ in whatever must not matter, such as the number of threads.
	Open func(t *testing.T, variant int) kernels.Device
	// LastVariant, if it is more than 1, has each variant up to it compared with variant 0.
	LastVariant int
	// Tolerance bounds the error of a logprob, or of an operation's output of up to 1.
	Tolerance float64
	// QuantisedTolerance, if it is more, replaces that for quantised weights.
	QuantisedTolerance float64
	// MemoryDrift is how many bytes of free memory a driver or other programs may take or give during a test.
	MemoryDrift int64
}

// others opens the variants from 1 up.
func (s Subject) others(t *testing.T) (devices []kernels.Device) {
	for i := range max(s.LastVariant, 1) {
		devices = append(devices, s.Open(t, 1+i))
	}
	return devices
}

func (s Subject) tolerance(quantised bool) float64 {
	if quantised {
		return max(s.Tolerance, s.QuantisedTolerance)
	}
	return s.Tolerance
}

// Run runs the suite: single operations first, and then whole networks.
func Run(t *testing.T, s Subject) {
	t.Run("operations", func(t *testing.T) { testOperations(t, s) })
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			net := newNetwork(shape)
			rng := rand.New(rand.NewPCG(1, 2))
			sequences := make([][]int32, len(shape.lengths))
			for i, length := range shape.lengths {
				sequences[i] = net.randomTokens(rng, length)
			}
			alone := make([][]kernels.Result, len(sequences))
			d := newDriver(t, s.Open(t, 0), net, sequences, 0)
			for i := range sequences {
				alone[i] = d.run(sequences[i:i+1], wholeChunks)[0]
			}
			t.Run("agrees with float64", func(t *testing.T) {
				if testing.Short() {
					t.Skip("the reference runs on one thread, and is slow under the race detector")
				}
				for i, tokens := range sequences {
					requireClose(t, net.reference(tokens), alone[i], s.tolerance(shape.types[0].Quantised()))
				}
			})
			t.Run("bits do not depend on batch, chunks, pages or stale memory", func(t *testing.T) {
				for i, device := range s.others(t) {
					d := newDriver(t, device, net, sequences, 0)
					d.poison()
					d.rewinds = true
					require.Equal(t, alone, d.run(sequences, raggedChunks(rng)), "variant %d", 1+i)
				}
			})
			t.Run("a NaN spoils no row before it", func(t *testing.T) {
				tokens := append(slices.Clone(sequences[0][:19]), net.poisonToken(), 1)
				got := d.run([][]int32{tokens}, wholeChunks)[0]
				require.Equal(t, alone[0][:19], got[:19])
				require.EqualValues(t, kernels.Invalid, got[20].Token)
			})
		})
	}
	t.Run("a cache of more than 2^31 elements", func(t *testing.T) { testFarPages(t, s) })
	t.Run("sampling", func(t *testing.T) { testSampling(t, s, 2503, 300) })
	t.Run("sampling from a large vocabulary", func(t *testing.T) { testSampling(t, s, 33001, 12) })
	t.Run("scores", func(t *testing.T) { testScores(t, s, 1009, 240) })
	t.Run("scores from a large vocabulary", func(t *testing.T) { testScores(t, s, 33001, 8) })
	t.Run("adapters", func(t *testing.T) { testAdapters(t, s) })
	t.Run("a vision tower", func(t *testing.T) { testTower(t, s) })
	t.Run("loading", func(t *testing.T) { testLoading(t, s) })
}

// requireClose passes over the rows that are nil in want, which must be few.
func requireClose(t *testing.T, want [][]float64, got []kernels.Result, tolerance float64) {
	t.Helper()
	worst, passedOver := 0.0, 0
	for row, result := range got {
		if want[row] == nil {
			passedOver++
			continue
		}
		require.Len(t, result.Top, kernels.MaxTop)
		for _, c := range append([]kernels.Candidate{result.Candidate}, result.Top...) {
			worst = math.Max(worst, math.Abs(want[row][c.Token]-float64(c.Logprob)))
			if !(worst <= tolerance) {
				t.Fatalf("row %d, token %d: logprob %v, want %v", row, c.Token, c.Logprob, want[row][c.Token])
			}
		}
	}
	require.LessOrEqual(t, passedOver, 1+len(got)/3)
	t.Logf("%d rows, largest error %.2g", len(got), worst)
}

// Pages are used in pairs that lie 2^31 and then 2^32 elements apart, which a
// 32-bit offset of either sign would miss or confuse.
func testFarPages(t *testing.T, s Subject) {
	net := newNetwork(shapes[0])
	sequences := [][]int32{net.randomTokens(rand.New(rand.NewPCG(1, 2)), 90)}
	near := newDriver(t, s.Open(t, 0), net, sequences, 0).run(sequences, wholeChunks)
	for _, bytes := range []int64{2 << 31, 2 << 32} {
		t.Run(fmt.Sprintf("%d GiB", bytes>>30), func(t *testing.T) {
			device := s.Open(t, 0)
			need, err := device.Footprint(&net.layout, kernels.Limits{Rows: stepRows, Sequences: 1})
			require.NoError(t, err)
			if need.Free < need.Fixed+bytes+1<<30 {
				t.Skipf("the device has only %d MiB", need.Free>>20)
			}
			d := newDriver(t, device, net, sequences, int((bytes+need.Page-1)/need.Page))
			require.Equal(t, near, d.run(sequences, func() int { return 5 }))
		})
	}
}

func testLoading(t *testing.T, s Subject) {
	device, limits := s.Open(t, 0), kernels.Limits{Rows: 8, Sequences: 2, Context: 64, Pages: 4}
	footprint := func() kernels.Footprint {
		footprint, err := device.Footprint(&newNetwork(shapes[0]).layout, limits)
		require.NoError(t, err)
		return footprint
	}
	limits.Pages += int(4 * s.MemoryDrift / footprint().Page) // so that a leak stands out
	before := footprint().Free
	requireRestored := func(t *testing.T) { require.InDelta(t, before, footprint().Free, float64(s.MemoryDrift)) }

	t.Run("a failed read fails it", func(t *testing.T) {
		net, broken := newNetwork(shapes[0]), errors.New("broken")
		net.layout.Matrices[2].Parts[0].Read = func(int, []byte) error { return fmt.Errorf("a tensor: %w", broken) }
		_, err := device.Load(t.Context(), &net.layout, limits)
		require.ErrorIs(t, err, broken)
		requireRestored(t)
	})
	t.Run("a cancelled context stops it", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := device.Load(ctx, &newNetwork(shapes[0]).layout, limits)
		require.ErrorIs(t, err, context.Canceled)
		requireRestored(t)
	})
	t.Run("memory counts against the budget until it is freed", func(t *testing.T) {
		runner, err := device.Load(t.Context(), &newNetwork(shapes[0]).layout, limits)
		require.NoError(t, err)
		require.Less(t, footprint().Free, before-s.MemoryDrift)
		require.NoError(t, runner.Close())
		requireRestored(t)
	})
}
