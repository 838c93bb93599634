package loop

import (
	"github.com/stoic-llm/stoic/engine/internal/seam"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/scheduler"
)

// batch is a plan in the device's terms. Its memory serves step after step.
type batch struct {
	step     kernels.Step
	outputs  []outputRow    // one for each of step.Outputs, and so for each result
	edits    []kernels.Edit // the memory behind the edits of draft rows, and of replies that are saved or rescored
	saves    []kernels.Save // likewise, behind the sequences' saves
	exported [][]float32    // likewise, behind the exported rows
}

// outputRow says whose one of a step's outputs is, and what became of it.
type outputRow struct {
	seq    *sequence
	prompt bool    // it scores a token of the prompt, and samples none
	draft  []int32 // the guesses that it follows
	place  int     // in the reply, if that is a saved one

	// accept sets these.
	discarded bool // one of those guesses was wrong, or the sequence ended before it
	finish    Finish
}

func (b *batch) reset() {
	step := &b.step
	step.Tokens, step.Positions, step.Sequences = step.Tokens[:0], step.Positions[:0], step.Sequences[:0]
	step.Inputs, step.Outputs, b.outputs, b.edits = step.Inputs[:0], step.Outputs[:0], b.outputs[:0], b.edits[:0]
	step.Exports, b.saves = step.Exports[:0], b.saves[:0]
}

// fill lays a plan's entries end to end.
func (b *batch) fill(plan *scheduler.Plan, pictures *encoder, hooks seam.Hooks) {
	b.reset()
	for i := range plan.Entries {
		if entry := &plan.Entries[i]; entry.Count > 0 {
			b.addOutputs(entry, hooks)
			b.addRows(entry, pictures)
		}
	}
}

// addOutputs asks for a score or a sample from each of an entry's rows that needs one.
// The rows themselves must be added next.
func (b *batch) addOutputs(entry *scheduler.Entry, hooks seam.Hooks) {
	seq := sequenceOf(entry)
	o := seq.job.Options
	for i := entry.FirstOutput; i < entry.Offset+entry.Count; i++ {
		out := kernels.Output{Row: len(b.step.Tokens) + i - entry.Offset, Logprobs: o.Logprobs, Top: o.TopLogprobs, Scores: o.Scores}
		row := outputRow{seq: seq, prompt: i+1 < len(seq.job.Prompt.Tokens)}
		if row.prompt {
			out = seq.promptOutput(out.Row, i, &b.edits)
		} else if seq.saved != nil {
			row.place = i + 1 - len(seq.job.Prompt.Tokens)
			out.Token, out.Sampling = hooks.Token(row.place), seq.redrawing(row.place, &b.edits)
		} else {
			row.draft = entry.Draft[:i+1-len(seq.Tokens)]
			out.Token, out.Sampling = hooks.Token(seq.generated()+len(row.draft)), seq.sampling(row.draft, &b.edits)
		}
		b.step.Outputs, b.outputs = append(b.step.Outputs, out), append(b.outputs, row)
	}
}

func (b *batch) addRows(entry *scheduler.Entry, pictures *encoder) {
	step, seq, end := &b.step, entry.Sequence, entry.Offset+entry.Count
	step.Tokens = append(append(step.Tokens, seq.Tokens[entry.Offset:end-len(entry.Draft)]...), entry.Draft...)
	for i := entry.Offset; i < end; i++ {
		position, input := pictures.row(seq.Pictures, i)
		step.Positions, step.Inputs = append(step.Positions, position), append(step.Inputs, input)
	}
	firstSave := len(b.saves)
	for _, save := range entry.Saves {
		b.saves = append(b.saves, kernels.Save(save))
	}
	step.Sequences = append(step.Sequences, kernels.Sequence{
		Offset: entry.Offset, Count: entry.Count, Pages: entry.Pages, State: entry.State, Saves: b.saves[firstSave:],
		Adapter: sequenceOf(entry).job.Options.Adapter.handle,
	})
}

// clear lets go of the sequences and encodings, which an idle loop must not keep alive.
func (b *batch) clear() {
	clear(b.outputs)
	clear(b.step.Inputs)
}
