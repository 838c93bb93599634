package loop

import (
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/scheduler"
)

// commit makes a step's results part of their sequences, and sends them to their jobs.
func (l *Loop) commit(plan *scheduler.Plan, results []kernels.Result) {
	l.accept(results)
	l.scheduler.Commit(plan)
	l.endFinished(results)
	l.followGrammars()
	l.publish() // before sending, so that whoever sees a job end also sees its pages freed
	l.send(results)
	l.batch.clear()
}

// abandon fails the jobs of a step that failed. None of its pages enters the prefix cache.
func (l *Loop) abandon(plan *scheduler.Plan, err error) {
	l.config.Logger.Error("a step failed", "sequences", len(plan.Entries), "error", err)
	l.scheduler.ForgetEncodings()
	l.network.encoder.forget()
	for _, entry := range plan.Entries {
		l.endJob(sequenceOf(&entry).job)
	}
	l.publish()
	for _, entry := range plan.Entries {
		sequenceOf(&entry).job.fail(err)
	}
}

// accept extends each sequence by the tokens that it sampled. The output after a
// guess stands only if the output before it stands, and sampled that very guess.
func (l *Loop) accept(results []kernels.Result) {
	rows := l.batch.outputs
	for i := range rows {
		row := &rows[i]
		if place := len(row.draft) - 1; place >= 0 {
			before := &rows[i-1]
			row.discarded = before.discarded || before.finish != "" || results[i-1].Token != row.draft[place]
			l.status.countGuess(place, !row.discarded)
		}
		if row.seq.saved != nil && i > 0 && rows[i-1].seq == row.seq {
			row.discarded = rows[i-1].discarded || rows[i-1].finish != ""
		}
		if row.prompt || row.discarded || results[i].Token == kernels.Invalid {
			continue
		}
		if row.seq.saved != nil {
			row.finish = row.seq.check(row.place, results[i].Token)
			continue
		}
		if row.seq.job.Prompt.MaxTokens > 0 {
			l.status.GeneratedTokens++
		}
		row.finish = row.seq.extend(results[i].Token)
	}
}

// endFinished ends the sequences that finished or failed in the step.
func (l *Loop) endFinished(results []kernels.Result) {
	for i, row := range l.batch.outputs {
		switch {
		case row.discarded:
		case results[i].Token == kernels.Invalid:
			l.endJob(row.seq.job)
		case row.finish != "":
			l.end(row.seq)
		}
	}
}

// send passes the results that stand to their jobs.
func (l *Loop) send(results []kernels.Result) {
	for i, row := range l.batch.outputs {
		switch {
		case row.discarded:
		case results[i].Token == kernels.Invalid:
			row.seq.job.fail(errNotFinite)
		default:
			row.seq.job.send(Output{Result: results[i], Choice: row.seq.choice, InPrompt: row.prompt, Finish: row.finish})
		}
	}
}
