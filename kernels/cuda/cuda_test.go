//go:build cuda

package cuda

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/conformance"
)

// open needs a GPU, or the emulator on LD_LIBRARY_PATH: see `make test-cuda`.
func open(t testing.TB) *Device {
	t.Setenv("STOIC_EMULATOR_MEMORY", fmt.Sprint(16<<30))
	device, err := New(Options{MemoryShare: 0.9})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, device.Close()) })
	return device
}

// conform compares the device as it is with the device after each of so many changes that
// must not matter.
func conform(t *testing.T, changes int, change func(d *Device, i int)) {
	drift := int64(64 << 20)
	if emulated(t) {
		drift = 0
	}
	conformance.Run(t, conformance.Subject{
		MemoryDrift: drift, Tolerance: 0.06, QuantisedTolerance: 0.1, LastVariant: changes,
		Open: func(t *testing.T, variant int) kernels.Device {
			device := open(t)
			if variant > 0 {
				change(device, variant-1)
			}
			return device
		},
	})
}

func TestConformance(t *testing.T) { conform(t, 1, func(*Device, int) {}) }

// Each variant forces one 16-bit tile and one quantised tile, smallest first. It also varies
// attention's plan: whether wide bands are cut, and whether the partials run out.
func TestEveryTileAndPlanGivesTheSameBits(t *testing.T) {
	conform(t, len(open(t).kernels.tiles), func(d *Device, i int) {
		d.kernels.tiles = d.kernels.tiles[i : i+1]
		quantised := d.kernels.quantisedExpertTiles[i%len(d.kernels.quantisedExpertTiles):][:1]
		d.kernels.quantisedTiles, d.kernels.quantisedExpertTiles = quantised, quantised
		d.gpu.Multiprocessors = []int{1, 132}[i%2]
		d.partialLimit = []int{d.partialLimit, 150, 0}[i%3]
	})
}

func TestTilesSuitLlama8BOnAnH100(t *testing.T) {
	tiles := open(t).kernels.tiles
	for _, c := range []struct {
		rows, columns int
		want          string
	}{{1, 4096, "16x32"}, {1, 28672, "16x32"}, {64, 4096, "32x64"}, {256, 4096, "128x64"}, {4096, 4096, "128x256"}, {4096, 28672, "128x256"}} {
		got := pickTile(tiles, 1, c.rows, c.columns, 132)
		require.Equal(t, c.want, fmt.Sprintf("%dx%d", got.rows, got.columns), "%+v", c)
	}
}
