package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
)

// Input is a file of requests.
type Input struct {
	*source
	scratchDir string
	index      *index
	// count is of the lines that are not blank, and lastLine the number of the last of those.
	count, lastLine int64
}

// OpenInput reads a path, or stdin for "-", and refuses it if none of its lines is a request.
// Scratch files go in scratchDir or, if that is empty, among the temporary files.
func OpenInput(ctx context.Context, path string, stdin io.Reader, scratchDir string) (*Input, error) {
	s, err := openSource(ctx, path, stdin, scratchDir)
	if err != nil {
		return nil, err
	}
	in := &Input{source: s, scratchDir: scratchDir}
	if err = in.countLines(ctx); err == nil {
		err = in.indexLines(ctx)
	}
	if err != nil {
		_ = in.Close()
		return nil, err
	}
	return in, nil
}

// Close frees the input and its scratch files.
func (in *Input) Close() error {
	if in.index != nil {
		defer in.index.Close()
	}
	return in.source.Close()
}

func (in *Input) countLines(ctx context.Context) error {
	for l, err := range in.lines(ctx, maxRequestBytes) {
		if err == nil && in.count == 0 {
			err = in.checkForm(l)
		}
		if err != nil {
			return err
		}
		in.count, in.lastLine = in.count+1, l.number
	}
	if in.count == 0 {
		return fmt.Errorf("%s is empty", in.name)
	}
	return nil
}

func (in *Input) indexLines(ctx context.Context) error {
	index, err := newIndex(in.scratchDir, in.count)
	if err != nil {
		return err
	}
	in.index = index
	var firstProblem error
	usable := false
	for l, err := range in.lines(ctx, maxRequestBytes) {
		if err != nil {
			return err
		}
		r := parseRequest(l)
		usable, firstProblem = usable || r.problem == nil, cmp.Or(firstProblem, wrap(r.problem, "line %d", r.line))
		if r.customID == "" {
			continue
		}
		if err := index.add(r.customID, l); err != nil {
			return err
		}
	}
	if !usable {
		return fmt.Errorf(`no line of %s is a request, such as {"custom_id": "1", "method": "POST", "url": "/v1/completions", "body": {...}}; %w`, in.name, firstProblem)
	}
	return nil
}

// requests yields, in order, those of the lines that have no record. It ends with any error.
func (in *Input) requests(ctx context.Context, records *table[span]) iter.Seq2[request, error] {
	return func(yield func(request, error) bool) {
		for l, err := range in.lines(ctx, maxRequestBytes) {
			var record span
			if err == nil && l.number > in.lastLine {
				err = errChanged
			} else if err == nil {
				record, err = records.get(l.number)
			}
			if err != nil {
				yield(request{}, err)
				return
			}
			if record.Length > 0 {
				continue
			}
			r, err := in.parse(l)
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// parse is parseRequest that also finds a repeated custom_id.
func (in *Input) parse(l line) (request, error) {
	r := parseRequest(l)
	if r.problem != nil {
		return r, nil
	}
	first, _, err := in.index.find(r.customID)
	switch {
	case err != nil:
		return r, err
	case first.Line == 0 || first.Line > r.line:
		return r, errChanged
	case first.Line < r.line:
		r.problem = fmt.Errorf("line %d has the same custom_id; give each line its own", first.Line)
	}
	return r, nil
}

var errNoRequest = errors.New("no line has this custom_id")

// find returns the first request that has a custom_id, or errNoRequest.
func (in *Input) find(customID string) (request, error) {
	first, _, err := in.index.find(customID)
	if err != nil || first.Line == 0 {
		return request{}, cmp.Or(err, errNoRequest)
	}
	text, err := first.Text.read(in)
	if err != nil {
		return request{}, wrap(err, "cannot read %s", in.name)
	}
	r := parseRequest(line{number: first.Line, text: text})
	if r.customID != customID {
		return r, errChanged
	}
	return r, nil
}

// newRecords returns a table for the place of each line's record, by the line's number.
func (in *Input) newRecords() (*table[span], error) {
	return newTable[span](in.scratchDir, in.lastLine+1)
}
