// Package reply turns a job's tokens into events: text, thinking and tool calls, cut
// at stop strings. It runs on the goroutine that reads the request's stream.
//
// It looks at one token at a time, and ignores whatever the loop generated after a
// reply's end. So events and counts depend on the tokens alone: not on how they were
// batched, nor on how far the loop had run ahead.
package reply

import (
	"sync/atomic"

	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models/tokenizer"
)

// Options say how replies are written.
type Options struct {
	Stops *Stops
	// These are as in engine.Request.
	KeepStop, KeepSpecialTokens, Echo bool
	// RawPrompt is the prompt as it was written, if that was as text.
	RawPrompt string
	// NewMessage says that a reply begins a message, and continues no text.
	NewMessage bool
	// PromptLogprobs is how many alternatives PromptScore gives.
	PromptLogprobs int
}

// Event is an engine.Event, which documents the fields, with its token still as the
// device gave it.
type Event struct {
	Choice          int
	Text, Reasoning string
	ToolCalls       []ToolCallDelta
	Echo            bool
	Finish          loop.Finish
	Stop            string

	Token kernels.Result
	// HasToken is false only in the last event of a choice that generates nothing.
	HasToken bool
	// Scored says that Token has its logprobs.
	Scored bool
}

// ToolCallDelta converts to engine.ToolCallDelta.
type ToolCallDelta struct {
	Index               int
	ID, Name, Arguments string
}

// FinishToolCalls replaces [loop.FinishStop] after one or more whole calls.
const FinishToolCalls loop.Finish = "tool_calls"

// Reader makes the events of one job. Counts is safe for concurrent use, and the other
// methods are for one goroutine at a time.
type Reader struct {
	job     *loop.Job
	choices []choice
	open    int   // choices that have not finished
	echo    *echo // nil unless the prompt is echoed

	// scores are those of the prompt's tokens after its LogprobStart. They all come before the first event.
	scores         []kernels.Result
	promptLogprobs int

	outputs []loop.Output // taken from the job
	next    int           // the first of outputs that has not been read

	generated, thought atomic.Int64
}

// NewReader returns a reader at the start of a job.
func NewReader(job *loop.Job, tok *tokenizer.Tokenizer, options Options) *Reader {
	r := &Reader{job: job, choices: newChoices(job, tok, options), open: job.Options.Choices, promptLogprobs: options.PromptLogprobs}
	if options.Echo {
		r.echo = newEcho(tok, job.Prompt, options.RawPrompt)
	}
	return r
}

// More says whether an event is still to come.
func (r *Reader) More() bool { return r.open > 0 }

// Next waits for the next event, or for the job's error. More must be true.
func (r *Reader) Next() (Event, error) {
	for {
		if r.next == len(r.outputs) {
			outputs, err := r.job.Take(r.outputs)
			if err != nil {
				return Event{}, err
			}
			r.outputs, r.next = outputs, 0
		}
		out := &r.outputs[r.next]
		switch c := &r.choices[out.Choice]; {
		case out.InPrompt:
			r.scores = append(r.scores, out.Result)
		case c.finished: // the loop ran on past a stop string, or past the only call allowed
		case r.echo != nil && c.echoed < len(r.echo.tokens):
			c.echoed++
			return r.echoEvent(out.Choice, c.echoed-1), nil
		default:
			r.next++
			return r.read(c, out), nil
		}
		r.next++
	}
}

// Counts returns how many generated tokens have been read, and how many of those were thinking.
func (r *Reader) Counts() (generated, thought int) {
	return int(r.generated.Load()), int(r.thought.Load())
}

// read makes the event of a choice's output.
func (r *Reader) read(c *choice, out *loop.Output) Event {
	event := Event{Choice: out.Choice, Finish: out.Finish}
	if r.job.Prompt.MaxTokens > 0 {
		event.Token, event.HasToken, event.Scored = out.Result, true, r.job.Options.Logprobs
		thought := c.thought
		c.push(&event)
		r.generated.Add(1)
		r.thought.Add(int64(c.thought - thought))
	}
	if event.Finish == "" {
		return event
	}
	if out.Finish == "" { // the text ended the choice, which the loop cannot see
		r.job.EndChoice(out.Choice)
	}
	c.finished = true
	r.open--
	if r.open == 0 {
		r.outputs = nil
		r.job.Discard()
	}
	return event
}
