package cpu

import (
	"math"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/conformance"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// eachISA covers all that the processor has, or only the one that STOIC_CPU names.
func eachISA(t *testing.T, test func(t *testing.T, isa *isa)) {
	named := os.Getenv("STOIC_CPU")
	require.True(t, named == "" || slices.ContainsFunc(choices(), func(c choice) bool { return c.present && c.name == named }), "STOIC_CPU")
	for _, c := range choices() {
		t.Run(c.name, func(t *testing.T) {
			if !c.present {
				t.Skipf("this processor lacks %s", c.name)
			}
			if named != "" && c.name != named {
				t.Skipf("STOIC_CPU is %s", named)
			}
			test(t, c.isa)
		})
	}
}

func newDevice(t testing.TB, opts Options) *Device {
	device, err := New(opts)
	require.NoError(t, err)
	return device
}

func TestTheEnvironmentPicksTheInstructionSet(t *testing.T) {
	t.Setenv("STOIC_CPU", "Portable")
	device := newDevice(t, Options{})
	defer device.Close()
	require.Equal(t, "cpu-portable", device.Name())
	t.Setenv("STOIC_CPU", "mmx")
	_, err := New(Options{})
	require.ErrorContains(t, err, `STOIC_CPU="mmx" is not an instruction set`)
}

func TestTheDefaultIsTheBestPresentThatIsNotOptIn(t *testing.T) {
	isas := [4]isa{portable, portable, portable, portable}
	from := []choice{{"absent", &isas[0], false, false}, {"untried", &isas[1], true, true}, {"good", &isas[2], true, false}, {"poor", &isas[3], true, false}}
	for name, want := range map[string]*isa{"": &isas[2], "untried": &isas[1], "poor": &isas[3]} {
		got, _, err := choose(from, name)
		require.NoError(t, err)
		require.Same(t, want, got, name)
	}
	_, _, err := choose(from, "absent")
	require.EqualError(t, err, `STOIC_CPU="absent" needs instructions that this processor lacks; unset it, or use one of: untried, good, poor`)
}

func TestConformance(t *testing.T) {
	eachISA(t, func(t *testing.T, isa *isa) {
		conformance.Run(t, conformance.Subject{
			Tolerance: 0.03, QuantisedTolerance: 0.12,
			Open: func(t *testing.T, variant int) kernels.Device {
				device := newDevice(t, Options{Threads: 1 + 2*variant})
				device.isa = isa
				t.Cleanup(func() { require.NoError(t, device.Close()) })
				return device
			},
		})
	})
}

func TestGateStaysFiniteAtExtremes(t *testing.T) {
	eachISA(t, func(t *testing.T, isa *isa) {
		gate := []float32{-1e6, -200, -89, -88, -20, -1, 0, 1e-20, 1, 20, 87, 88, 89, 200, 1e6, 1e30}
		up, got := make([]float32, len(gate)), make([]float32, len(gate))
		fill(up, 2)
		isa.gate(got, gate, up)
		for i, g := range gate {
			want := 2 * float64(g) / (1 + math.Exp(-float64(g)))
			require.InDelta(t, want, got[i], 1e-30+1e-6*math.Abs(want), "silu(%v)", g)
		}
	})
}

func TestTheCacheSaturatesRatherThanOverflows(t *testing.T) {
	eachISA(t, func(t *testing.T, isa *isa) {
		x, got := make([]float32, 16), make([]uint16, 16)
		copy(x, []float32{1e9, -1e9, 65520, 1, 1 + 1.0/2048, 1 + 3.0/2048})
		isa.narrow(got, x)
		require.Equal(t, []uint16{0x7bff, 0xfbff, 0x7bff, 0x3c00, 0x3c00, 0x3c02}, got[:6])
	})
}

func TestPoolRunsEachTaskOnce(t *testing.T) {
	p := newPool(5, nil)
	defer p.close()
	for tasks := range 300 {
		counts := make([]atomic.Int32, tasks)
		p.run(tasks, func(_, task int) { counts[task].Add(1) })
		for i := range counts {
			require.EqualValues(t, 1, counts[i].Load())
		}
	}
}
