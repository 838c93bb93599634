package conformance

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/kernels"
)

const stepRows = 300

// position differs from a token's offset, and between its axes, as under M-RoPE.
func position(offset int) kernels.Position {
	return kernels.Position{int32(offset + offset/7 + 3), int32(offset / 5), int32(offset % 11)}
}

// driver runs sequences through a device, and scores a token after each row.
type driver struct {
	t      *testing.T
	net    *network
	runner kernels.Runner
	limits kernels.Limits
	rng    *rand.Rand
	// far moves every other page this much further into the cache.
	far int
	// rewinds makes a sequence with state go on from any of its saves, as after a wrong draft.
	rewinds bool
	// adapters has one for each of the first sequences of a run.
	adapters []kernels.Adapter
}

func pagesFor(tokens int) int { return (tokens + kernels.PageSize - 1) / kernels.PageSize }

func newDriver(t *testing.T, device kernels.Device, net *network, sequences [][]int32, far int, adapters ...[]kernels.Update) *driver {
	d := &driver{t: t, net: net, far: far, rng: rand.New(rand.NewPCG(5, 6))}
	d.limits = kernels.Limits{Rows: stepRows, Sequences: len(sequences), Pages: 2, States: slotsEach * len(sequences)}
	for _, tokens := range sequences {
		d.limits.Pages += pagesFor(len(tokens))
	}
	d.limits.Context = d.limits.Pages * kernels.PageSize
	limits := d.limits
	limits.Pages += far
	if adapters != nil {
		limits.AdapterBytes = adapterRoom
	}
	d.runner = load(t, device, &net.layout, limits)
	for _, updates := range adapters {
		d.adapters = append(d.adapters, d.add(updates))
	}
	return d
}

// add returns the zero handle for no updates.
func (d *driver) add(updates []kernels.Update) kernels.Adapter {
	if updates == nil {
		return 0
	}
	adapter, err := d.runner.AddAdapter(updates)
	require.NoError(d.t, err)
	return adapter
}

func load(t *testing.T, device kernels.Device, layout *kernels.Layout, limits kernels.Limits) kernels.Runner {
	runner, err := device.Load(t.Context(), layout, limits)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, runner.Close()) })
	return runner
}

func compute(t *testing.T, runner kernels.Runner, step *kernels.Step, forward func(kernels.Ops)) []kernels.Result {
	require.NoError(t, runner.Submit(step, forward))
	results, err := runner.Collect()
	require.NoError(t, err)
	require.Len(t, results, len(step.Outputs))
	results = slices.Clone(results)
	for i := range results {
		results[i].Top = append([]kernels.Candidate(nil), results[i].Top...)
	}
	return results
}

// chunker says how many rows a sequence should have in the next step.
type chunker func() int

func wholeChunks() int { return stepRows }

// raggedChunks mixes decoding, tiles of every height, and sitting a step out.
func raggedChunks(rng *rand.Rand) chunker {
	return func() int {
		sizes := [...]int{0, 1, 1, 1, 1, rng.IntN(8), rng.IntN(20), rng.IntN(140)}
		return sizes[rng.IntN(len(sizes))]
	}
}

// slotsEach is the number of slots of state that each sequence has.
const slotsEach = 4

// saves cuts the rows of the sequence with that index at random. Any save may be in place.
func (d *driver) saves(seq *kernels.Sequence, index int) (saves []kernels.Save) {
	end := seq.Offset
	for _, i := range d.rng.Perm(slotsEach) {
		slot, last := int32(index*slotsEach+i), seq.Offset+seq.Count
		if end += 1 + d.rng.IntN(last-end); len(saves) == slotsEach-1 {
			end = last
		}
		if saves = append(saves, kernels.Save{End: end, Slot: slot}); end == last {
			break
		}
	}
	return saves
}

// poison fills the cache and the buffers with NaN.
func (d *driver) poison() {
	tokens := slices.Repeat([]int32{d.net.poisonToken()}, d.limits.Context)
	for _, result := range d.run([][]int32{tokens}, wholeChunks)[0] {
		require.EqualValues(d.t, kernels.Invalid, result.Token)
	}
}

// run gives the sequences pages at random, and returns each one's results.
func (d *driver) run(sequences [][]int32, chunk chunker) [][]kernels.Result {
	free, tables := d.rng.Perm(d.limits.Pages), make([][]int32, len(sequences))
	left := 0
	for i, tokens := range sequences {
		for range pagesFor(len(tokens)) {
			page := free[0]
			if d.far > 0 {
				page = page/2 + page%2*d.far
			}
			tables[i], free = append(tables[i], int32(page)), free[1:]
		}
		left += len(tokens)
	}

	results, states := make([][]kernels.Result, len(sequences)), make([]int32, len(sequences))
	for left > 0 {
		var step kernels.Step
		var owners []int
		ends := map[int]int{}
		for _, i := range d.rng.Perm(len(sequences)) {
			offset := len(results[i])
			count := min(chunk(), len(sequences[i])-offset, stepRows-len(step.Tokens))
			if count > 0 {
				seq := kernels.Sequence{Offset: offset, Count: count, Pages: tables[i][:pagesFor(offset+count)], State: states[i]}
				if i < len(d.adapters) {
					seq.Adapter = d.adapters[i]
				}
				if len(d.net.layout.Recurrences) > 0 {
					if seq.Saves = d.saves(&seq, i); d.rewinds {
						kept := seq.Saves[d.rng.IntN(len(seq.Saves))]
						ends[i], states[i] = kept.End, kept.Slot
					} else {
						states[i] = seq.Saves[len(seq.Saves)-1].Slot
					}
				}
				step.Sequences = append(step.Sequences, seq)
			}
			for at := offset; at < offset+count; at++ {
				step.Outputs = append(step.Outputs, kernels.Output{
					Row: len(step.Tokens), Token: int32(at % d.net.layout.Vocabulary), Logprobs: true, Top: kernels.MaxTop,
				})
				step.Tokens, step.Positions = append(step.Tokens, sequences[i][at]), append(step.Positions, position(at))
				owners, step.Inputs = append(owners, i), append(step.Inputs, d.net.input(sequences[i][at]))
			}
		}
		if len(owners) == 0 {
			continue
		}
		for row, result := range compute(d.t, d.runner, &step, d.net.forward) {
			results[owners[row]] = append(results[owners[row]], result)
		}
		left -= len(owners)
		for i, end := range ends {
			left, results[i] = left+len(results[i])-end, results[i][:end]
		}
	}
	return results
}
