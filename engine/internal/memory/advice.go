package memory

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
)

// shortage is the error for weights that leave no room for a cache.
type shortage []*allotment

func (s shortage) Error() string {
	subject := "the model needs %d MiB for its"
	drafts := slices.ContainsFunc(s, func(a *allotment) bool { return a.Draft != nil })
	switch {
	case len(s) > 1 && drafts:
		subject = "the models and their draft models need %d MiB for their"
	case len(s) > 1:
		subject = "the models need %d MiB for their"
	case drafts:
		subject = "the model and its draft model need %d MiB for their"
	}
	total := sum(s)
	return fmt.Sprintf(subject+" weights and a step of %d tokens, but only %d MiB of memory is free",
		mibAbove(total.Fixed+total.State+total.Page), s[0].limits.Rows, max(total.Free, 0)>>20)
}

// mibAbove rounds a need up, so that it shows as more than a supply that is rounded down.
func mibAbove(bytes int64) int64 { return (bytes + 1<<20 - 1) >> 20 }

// explain adds what to do about a shortage.
func (b Budget) explain(short shortage, claims []Claim) error {
	advice := "use a smaller model"
	if form := b.findSmaller(short, claims); form != "" {
		advice = "use " + form
	}
	if b.Occupied {
		advice += "; or load the models together with LoadAll, or set kv-cache-tokens so that earlier ones leave room"
	} else {
		advice += "; or "
		if setting := b.Device.MemorySetting; setting != "" {
			advice += "raise " + setting + ", or "
		}
		advice += shrinkStep(slices.ContainsFunc(short, func(a *allotment) bool { return a.Model.Vision != nil }))
	}
	where := b.Device.Name()
	if b.Device.Shards > 1 {
		where += fmt.Sprintf(", over all %d shards", b.Device.Shards)
	}
	return fmt.Errorf("%w on %s; %s", short, where, advice)
}

// Advise adds the sizes, and the settings that lower them, to the error of a load for which
// the system refused memory that seemed free, as it does under ulimit -v or when another
// program has taken it. It returns any other error as it is.
func Advise(err error, device kernels.Device, model *models.Model, limits kernels.Limits) error {
	if !errors.Is(err, kernels.ErrNoMemory) {
		return err
	}
	need, _ := device.Footprint(&model.Layout, limits) // Fit has measured the same without an error
	if limits.States > 0 {
		err = fmt.Errorf("%w: recurrent state takes %d MiB, so lower max-mamba-cache-size", err, int64(limits.States)*need.State>>20)
	}
	return fmt.Errorf("%w: the cache of %d tokens takes %d MiB, so lower kv-cache-tokens; the weights and a step take %d MiB, and for less use a smaller or quantised model, or %s",
		err, limits.Pages*kernels.PageSize, int64(limits.Pages)*need.Page>>20, need.Fixed>>20, shrinkStep(model.Vision != nil))
}

// shrinkStep says how to lower the memory that a step needs.
func shrinkStep(pictures bool) string {
	if pictures {
		return "lower max-num-batched-tokens or max-pixels"
	}
	return "lower max-num-batched-tokens"
}
