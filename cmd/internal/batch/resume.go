package batch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// ErrFingerprint matches the refusal of an output that another model wrote.
var ErrFingerprint = errors.New("another fingerprint")

// resume takes over the results that an earlier run left, and drops its error records and a torn
// last line. If the output holds anything else, it is left as it is.
func (r *runner) resume(ctx context.Context) error {
	end, failures := int64(0), false
	for l, err := range r.out.written().lines(ctx, maxRecordBytes) {
		if err != nil {
			return err
		}
		saved, err := parseRecord(l)
		if err != nil && l.torn && isCutShort(l.text) {
			break
		}
		if err = r.adopt(l, saved, err); err != nil {
			return fmt.Errorf("%s is left as it is, since line %d %w; choose another output, or remove it", r.out.name, l.number, err)
		}
		end, failures = l.Offset+l.Length, failures || saved.failure != ""
	}
	if err := r.out.cut(end); err != nil || !failures {
		return err
	}
	return r.out.arrange(ctx, r.records)
}

// isCutShort says whether text is the start of one line of ours. After a power cut, zeros may stand for the rest.
// Whole records that have lost the line feeds between them are not: they are someone's results.
func isCutShort(text []byte) bool {
	text, _, zeroed := bytes.Cut(text, []byte{0})
	if !bytes.HasPrefix(text, []byte(recordStart)) {
		return strings.HasPrefix(recordStart, string(text))
	}
	err := json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage))
	return errors.Is(err, io.ErrUnexpectedEOF) || zeroed && json.Valid(text)
}

// adopt notes a line of the output, or completes the sentence "line N ..." with why it is not this batch's.
func (r *runner) adopt(l line, saved record, unreadable error) error {
	switch {
	case unreadable != nil:
		return fmt.Errorf("is no record: %w", unreadable)
	case saved.origin == nil:
		return errors.New("was not written by stoic run-batch")
	case saved.failure != "":
		return nil
	case saved.origin.Seed != r.origin.Seed:
		return fmt.Errorf("was made with --seed %d, not %d", saved.origin.Seed, r.origin.Seed)
	}
	req, err := r.in.find(saved.customID)
	switch {
	case errors.Is(err, errNoRequest):
		return fmt.Errorf("is of another input: %s has no custom_id %.80q", r.in.name, saved.customID)
	case err != nil:
		return fmt.Errorf("cannot be checked: %w", err)
	case req.digest() != saved.origin.Request:
		return fmt.Errorf("is of another input: the url or the body of %.80q, or the order of its keys, has changed in line %d of %s", saved.customID, req.line, r.in.name)
	}
	switch own, err := r.cfg.Server.Fingerprint(req.model); {
	case err != nil:
		return fmt.Errorf("is of a model that is not loaded: %w%s", err, nameAdvice)
	case own != saved.fingerprint():
		return fmt.Errorf("has %w: %.80s, where the model's is %s", ErrFingerprint, saved.fingerprint(), own)
	}
	switch earlier, err := r.records.get(req.line); {
	case err != nil:
		return fmt.Errorf("cannot be checked: %w", err)
	case earlier.Length > 0:
		return fmt.Errorf("is a second result for the custom_id %.80q", saved.customID)
	}
	r.origin.Now = saved.origin.Now
	r.summary.Kept++
	return wrap(r.records.set(req.line, l.span), "cannot be checked")
}
