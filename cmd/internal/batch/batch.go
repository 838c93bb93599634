// Package batch runs files in OpenAI's batch format, and verifies their results.
// docs/batch.md is its specification.
//
// It keeps these invariants:
//
//   - Memory does not grow with the number of lines. What must be known of every line is in scratch files.
//   - A result is appended in one write as soon as it is finished. Otherwise the output only
//     loses a torn last line, or is replaced by a rename. So a kill loses no written result.
//   - An output is changed only once all its results are known to be of this input, seed and model.
//   - No line fails because others hold the queue or the memory.
//
// The files, in the order of their use:
//
//	source.go   a file or a pipe becomes lines of UTF-8, unless form.go finds that it is not JSONL
//	request.go  a line becomes a request, or a reason why it is none
//	input.go    the requests of a file, found by custom_id through scratch.go's tables
//	pool.go     requests are kept in flight, and tried again
//	record.go   a reply becomes a line of the output, and back
//	output.go   the output is locked, appended to and put in order
//	run.go      run-batch, which has resume.go take over an earlier run's results
//	verify.go   verify, which has compare.go find the first difference
package batch

import (
	"log/slog"

	"github.com/stoic-llm/stoic/server/offline"
)

// Config is what running and verifying share.
type Config struct {
	Server *offline.Server
	// Seed is --seed, or nil if that was not given.
	Seed *int64
	// Window is the most lines in flight.
	Window int
	// Progress is told how many lines are done: once before any work, and then after each. Calls do not overlap.
	Progress func(done, total int64)
	Log      *slog.Logger
}
