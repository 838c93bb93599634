package cpu

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/conformance"
)

func TestTeamsGiveALoneDevicesBits(t *testing.T) {
	sizes := []int{2, 3, 8}
	if testing.Short() {
		sizes = []int{3}
	}
	conformance.RunTeams(t, conformance.Teams{
		Sizes: sizes,
		Subject: conformance.Subject{Tolerance: 0.03, QuantisedTolerance: 0.12, Open: func(t *testing.T, _ int) kernels.Device {
			device := newDevice(t, Options{Threads: 1})
			t.Cleanup(func() { require.NoError(t, device.Close()) })
			return device
		}},
		OpenTeam: func(t *testing.T, size int) kernels.Team {
			team, err := NewTeam(Options{Threads: 3}, size) // of two members, the first has two threads
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, team.Close()) })
			return team
		},
	})
}
