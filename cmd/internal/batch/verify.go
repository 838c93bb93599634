package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/stoic-llm/stoic/server/offline"
)

// Saved is an output that is only read.
type Saved struct{ *source }

// OpenSaved reads a path, or stdin for "-", and refuses it if it does not start with a record.
func OpenSaved(ctx context.Context, path string, stdin io.Reader) (*Saved, error) {
	s, err := openSource(ctx, path, stdin, "")
	if err != nil {
		return nil, err
	}
	for first, err := range s.lines(ctx, maxRecordBytes) {
		if err == nil {
			_, unreadable := parseRecord(first)
			err = cmp.Or(s.checkForm(first), wrap(unreadable, "line %d of %s is no record of a batch", first.number, s.name))
		}
		if err != nil {
			_ = s.Close()
			return nil, err
		}
		break
	}
	return &Saved{s}, nil
}

// batchSeed returns that of the first result that run-batch wrote, or nil. One seed must hold for
// all records, or each could name whichever batch gave the answer that somebody liked.
func (s *Saved) batchSeed(ctx context.Context) (*int64, error) {
	for l, err := range s.lines(ctx, maxRecordBytes) {
		if err != nil {
			return nil, err
		}
		if r, err := parseRecord(l); err == nil && r.failure == "" && r.origin != nil {
			return &r.origin.Seed, nil
		}
	}
	return nil, nil
}

// Verdict counts what verifying has found.
type Verdict struct {
	// Verified replies are the model's. Regenerated of them had no token ids, and were generated again.
	Verified, Regenerated int64
	// Faults are replies that differ, and records that are missing, extra or errors.
	Faults int64
	// Foreign replies have another fingerprint than their model, and were not checked. FirstForeign describes one.
	Foreign      int64
	FirstForeign string
	// Unchecked replies have a request that could not be run.
	Unchecked int64
}

type verifier struct {
	cfg     Config
	in      *Input
	saved   *Saved
	pool    *pool
	records *table[span] // an error record is noted with an offset of -1

	mu      sync.Mutex
	report  func(finding string)
	verdict Verdict
}

// Verify checks that each line of the input has one record, and that its reply is what the model
// gives. It reports each fault and each unchecked reply in a line of its own. Calls of report do not overlap.
func Verify(ctx context.Context, cfg Config, in *Input, saved *Saved, report func(finding string)) (Verdict, error) {
	records, err := in.newRecords()
	if err != nil {
		return Verdict{}, err
	}
	defer records.Close()
	v := &verifier{cfg: cfg, in: in, saved: saved, pool: newPool(ctx, cfg), records: records, report: report}
	cfg.Progress(0, in.count)
	if cfg.Seed == nil {
		if v.cfg.Seed, err = saved.batchSeed(ctx); err != nil {
			return Verdict{}, err
		}
	}
	if err := v.pool.run(v.checkRecords); err != nil {
		return v.verdict, err
	}
	for req, err := range in.requests(ctx, records) {
		if err != nil {
			return v.verdict, err
		}
		if req.problem != nil {
			v.note(&v.verdict.Faults, "%s: it has no record, and is no request: %v", v.name(req), req.problem)
		} else {
			v.note(&v.verdict.Faults, "%s: it has no record", v.name(req))
		}
	}
	return v.verdict, nil
}

func (v *verifier) name(req request) string {
	return fmt.Sprintf("%.200q (line %d of %s)", req.customID, req.line, v.in.name)
}

// note adds one to a count of the verdict, and reports a finding if there is one.
func (v *verifier) note(count *int64, format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	*count++
	if format != "" {
		v.report(fmt.Sprintf(format, args...))
	}
	d := &v.verdict
	v.cfg.Progress(min(d.Verified+d.Faults+d.Foreign+d.Unchecked, v.in.count), v.in.count)
}

func (v *verifier) checkRecords() error {
	for l, err := range v.saved.lines(v.pool.ctx, maxRecordBytes) {
		if err == nil {
			err = v.checkRecord(l)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRecord pairs a line of the output with its request, and starts checking its reply.
func (v *verifier) checkRecord(l line) error {
	saved, err := parseRecord(l)
	if errors.Is(err, errNewer) {
		return wrap(err, "line %d of %s", l.number, v.saved.name)
	} else if err != nil {
		v.note(&v.verdict.Faults, "line %d of %s is no record: %v", l.number, v.saved.name, err)
		return nil
	}
	req, err := v.in.find(saved.customID)
	if err != nil && !errors.Is(err, errNoRequest) {
		return err
	}
	where := fmt.Sprintf("%.200q (line %d of %s)", saved.customID, l.number, v.saved.name)
	if saved.failure != "" {
		v.note(&v.verdict.Faults, "%s: it is an error record: %.300s", where, saved.failure)
		return v.noteFailure(saved, req)
	}
	if err != nil {
		v.note(&v.verdict.Faults, "%s: it is extra, since %s has no such custom_id", where, v.in.name)
		return nil
	}
	switch earlier, err := v.records.get(req.line); {
	case err != nil:
		return err
	case earlier.Length > 0 && earlier.Offset >= 0:
		v.note(&v.verdict.Faults, "%s: it is extra, since an earlier record has this custom_id", where)
		return nil
	}
	return cmp.Or(v.records.set(req.line, l.span), v.startReply(req, saved, l.Length))
}

// noteFailure keeps the line of an error record from being reported as missing too.
func (v *verifier) noteFailure(saved record, req request) error {
	number := req.line
	if saved.origin != nil && saved.origin.Line > 0 && saved.origin.Line <= v.in.lastLine {
		number = saved.origin.Line // a bad line may have no custom_id, or another's
	}
	if earlier, err := v.records.get(number); err != nil || earlier.Length > 0 {
		return err
	}
	return v.records.set(number, span{-1, 1})
}

func (v *verifier) startReply(req request, saved record, recordBytes int64) error {
	switch own, err := v.cfg.Server.Fingerprint(req.model); {
	case req.problem != nil:
		v.note(&v.verdict.Unchecked, "%s: it was not checked: %v", v.name(req), req.problem)
	case err != nil:
		v.note(&v.verdict.Unchecked, "%s: it was not checked: %v%s", v.name(req), err, nameAdvice)
	case own != saved.fingerprint():
		if v.verdict.FirstForeign == "" {
			v.verdict.FirstForeign = fmt.Sprintf("%s has %.80s, and the model has %s", v.name(req), cmp.Or(saved.fingerprint(), "none"), own)
		}
		v.note(&v.verdict.Foreign, "")
	default:
		return v.pool.start(int64(len(req.body))+recordBytes, func() error { return v.checkReply(req, saved) })
	}
	return nil
}

func (v *verifier) checkReply(req request, saved record) error {
	c := readClaim(saved, req.choices)
	reply, err := v.pool.answer(offline.Request{ID: req.id(), Path: req.url, Body: req.body, Seeds: c.seeds, Now: c.now, Saved: c.tokens})
	if err != nil {
		return err
	}
	if reply.Status != http.StatusOK {
		v.note(&v.verdict.Unchecked, "%s: it was not checked: %s", v.name(req), reply.Message)
		return nil
	}
	var faults []string
	for _, fault := range []string{compare(saved, c, reply), v.checkSeed(req, c, reply)} {
		if fault != "" {
			faults = append(faults, fault)
		}
	}
	if len(faults) == 0 {
		v.mu.Lock()
		if c.tokens == nil && reply.Tokens != nil {
			v.verdict.Regenerated++
		}
		v.mu.Unlock()
		v.note(&v.verdict.Verified, "")
		return nil
	}
	if saved.origin != nil && saved.origin.Request != req.digest() {
		faults = append(faults, "the request's text is not what it was when the reply was made")
	}
	v.note(&v.verdict.Faults, "%s: %s", v.name(req), strings.Join(faults, "; "))
	return nil
}

// checkSeed finds a seed that the batch should have given and did not. The tokens need not show
// that: they may be greedy, or honestly drawn with a seed that somebody picked for its answer.
func (v *verifier) checkSeed(req request, c claim, reply offline.Reply) string {
	batchSeed := v.cfg.Seed
	if batchSeed == nil || !reply.Seeded {
		return ""
	}
	for _, seed := range c.seeds {
		if want := req.seed(*batchSeed); seed != want {
			return fmt.Sprintf("its seed is %d, but --seed %d gives this custom_id %d", seed, *batchSeed, want)
		}
	}
	return ""
}
