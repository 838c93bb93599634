package memory

import (
	"cmp"
	"fmt"
)

// spareStates is the least that a model wants beyond a slot for each sequence, for snapshots and drafts.
const spareStates = 32

// reserveStates gives each model that has recurrent layers its slots of state, and counts them
// among its fixed memory. By default they take what a cache of pages may, out of half the memory.
func (b Budget) reserveStates(all []*allotment) error {
	spare := all[0].need.Free
	for _, a := range all {
		spare -= a.need.Fixed + int64(a.limits.Pages)*a.need.Page
	}
	for _, a := range all {
		if a.need.State == 0 {
			continue
		}
		states := a.MaxMambaCacheSize
		if fit := max(0, spare) / a.need.State; int64(states) > fit {
			return fmt.Errorf("%smax-mamba-cache-size is %d, but beside the weights there is memory for only %d slots of %d MiB; lower it",
				a.label, states, fit, a.need.State>>20)
		} else if states == 0 {
			states = b.defaultStates(a, spare/int64(2*len(all)))
		}
		bytes := int64(states) * a.need.State
		a.limits.States, a.need.Fixed, spare = states, a.need.Fixed+bytes, spare-bytes

		// A draft model that lacks a slot only stops guessing.
		if most := states - states/4; most < a.limits.Sequences && len(a.Model.Layout.Recurrences) > 0 {
			b.Logger.Info(a.label+"recurrent state limits the sequences that run at once; max-mamba-cache-size changes that",
				"max_num_seqs", most, "slots", states, "slot_mib", a.need.State>>20)
			a.limits.Sequences = most
		}
	}
	return nil
}

func (b Budget) defaultStates(a *allotment, bytes int64) int {
	if a.MaxNumSeqs == 0 {
		bytes = min(int64(float64(bytes)*b.Device.CacheShare), b.Device.CacheBytes)
	}
	wanted := a.limits.Sequences + max(a.limits.Sequences/3, spareStates)
	wanted = min(wanted, cmp.Or(a.Replaces.States, wanted))
	return int(max(1, min(int64(wanted), bytes/a.need.State)))
}
