// Package memory decides how large each model's steps, cache and context may be,
// before any weight is read.
//
// The models that it fits take no more than the device's free memory together, and
// each one's cache holds at least one whole context, so any request can finish alone.
// A limit that the user set is kept or refused, and only a default is lowered. The
// exception is MaxNumSeqs, which is lowered to the rows in a step and to the slots of
// recurrent state: each sequence needs one of each. Settings that suit a model which generates
// text are also adapted to one that embeds or ranks: see retrieval.go.
package memory

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/stoic-llm/stoic/engine/internal/device"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/vision"
)

const (
	defaultMaxNumSeqs = 256
	defaultLoRARank   = 16
	// maxDefaultPages bounds the bookkeeping for a tiny model on a large device.
	maxDefaultPages = 1 << 20
)

// Claim is a model that is to be loaded, and the user's settings for it.
type Claim struct {
	Name  string // begins the model's errors, when it is one of several
	Model *models.Model
	// Draft is nil, or the model that drafts for it. That gets as many pages and slots of state.
	Draft *models.Model
	// Found, unless it is nil, offers smaller forms of a Model that does not fit.
	Found *models.Found
	// These are as in engine.ModelConfig. Zero asks for the default.
	MaxModelLen, MaxNumSeqs, MaxNumBatchedTokens, KVCacheTokens, MaxMambaCacheSize, MaxPixels int
	MaxLoRAs, MaxLoRARank                                                                     int
	// Twice asks for room for a second model like it, if there is that much.
	Twice bool
	// Replaces is zero, or the limits of a model that this one follows. Its pages and slots bound the defaults.
	Replaces kernels.Limits

	margin int64 // as in [models.Form]
}

// DraftLimits returns the limits of a claim's draft, given its model's.
func (c *Claim) DraftLimits(limits kernels.Limits) kernels.Limits {
	limits.Context, limits.AdapterBytes = min(limits.Context, c.Draft.ContextLength), 0
	return limits
}

// Budget is a device's free memory.
type Budget struct {
	Device *device.Device
	// Occupied says that the device holds other models already.
	Occupied bool
	Logger   *slog.Logger
}

// allotment is what a claim has been given so far.
type allotment struct {
	Claim
	label  string
	limits kernels.Limits
	need   kernels.Footprint
}

// Fit returns the limits to load each model with. It also sets the size of pictures
// in each model's tower.
func (b Budget) Fit(claims []Claim) (limits []kernels.Limits, err error) {
	if len(claims) == 0 {
		return nil, nil
	}
	all, err := b.allot(b.twiceIfRoom(claims))
	if short, ok := errors.AsType[shortage](err); ok {
		return nil, b.explain(short, claims)
	}
	for _, a := range all {
		limits = append(limits, a.limits)
	}
	return limits, err
}

// twiceIfRoom gives up on room for second models, if that would fail a load or shorten a context.
func (b Budget) twiceIfRoom(claims []Claim) []Claim {
	if !slices.ContainsFunc(claims, func(c Claim) bool { return c.Twice }) {
		return claims
	}
	once, quiet := slices.Clone(claims), b
	for i := range once {
		once[i].Twice = false
	}
	quiet.Logger = slog.New(slog.DiscardHandler)
	alone, err := quiet.allot(once)
	if err != nil {
		return once
	}
	doubled, err := quiet.allot(claims)
	if err == nil && slices.EqualFunc(alone, doubled, func(x, y *allotment) bool { return x.limits.Context == y.limits.Context }) {
		return claims
	}
	b.Logger.Warn("there is no memory for new weights beside the old, so updates may be refused; lower max-model-len or kv-cache-tokens to make room")
	return once
}

// allot is Fit without the advice for a [shortage].
func (b Budget) allot(claims []Claim) ([]*allotment, error) {
	all := make([]*allotment, len(claims))
	for i, claim := range claims {
		all[i] = &allotment{Claim: claim}
		if len(claims) > 1 {
			all[i].label = claim.Name + ": "
			all[i].besideOthers()
		}
		if err := b.measure(all[i]); err != nil {
			return nil, fmt.Errorf("%s%w", all[i].label, err)
		}
	}
	// No setting for a cache or for state could mend this, so it comes before their errors.
	if total := sum(all); total.Fixed+total.State+total.Page > total.Free {
		return nil, shortage(all)
	}
	if err := b.reserveStates(all); err != nil {
		return nil, err
	}
	extra, err := b.reserve(all)
	if err != nil {
		return nil, err
	}
	b.shareOut(all, extra)
	for _, a := range all {
		if err := b.fitContext(a); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// sum adds up what the models need.
func sum(all []*allotment) (total kernels.Footprint) {
	for _, a := range all {
		total = kernels.Footprint{Fixed: total.Fixed + a.need.Fixed, Page: total.Page + a.need.Page, State: total.State + a.need.State, Free: a.need.Free}
	}
	return total
}

// measure gives a model its limits, with the fewest pages that its settings allow,
// and asks the device how much memory those take.
func (b Budget) measure(a *allotment) (err error) {
	a.limits = kernels.Limits{
		Pages:   pagesFor(cmp.Or(a.KVCacheTokens, a.MaxModelLen, 1)),
		Rows:    cmp.Or(a.MaxNumBatchedTokens, b.Device.TokenBudget),
		Context: cmp.Or(a.MaxModelLen, a.Model.ContextLength),
	}
	a.limits.Sequences = min(cmp.Or(a.MaxNumSeqs, defaultMaxNumSeqs), a.limits.Rows)
	if a.MaxLoRAs > 0 && a.Model.Pooler == nil {
		// An adapter that is replaced stays until its successor has loaded.
		a.limits.AdapterBytes = int64(a.MaxLoRAs+1) * a.Model.AdapterBytes(cmp.Or(a.MaxLoRARank, defaultLoRARank))
	}
	if a.limits.Context > a.Model.ContextLength {
		return fmt.Errorf("max-model-len is %d, but its config limits this model to %d tokens", a.limits.Context, a.Model.ContextLength)
	}
	if err := a.holdWholeTexts(); err != nil {
		return err
	}
	if a.need, err = b.Device.Footprint(&a.Model.Layout, a.limits); err != nil {
		return err
	}
	a.need.Fixed += a.margin
	if a.Draft != nil {
		need, err := b.Device.Footprint(&a.Draft.Layout, a.DraftLimits(a.limits))
		if err != nil {
			return fmt.Errorf("the draft model: %w", err)
		}
		a.need.Fixed, a.need.Page, a.need.State = a.need.Fixed+need.Fixed, a.need.Page+need.Page, a.need.State+need.State
	}
	if a.Model.Vision != nil {
		tower, err := b.measureTower(a.Model.Vision, a.MaxPixels)
		if err != nil {
			return err
		}
		a.need.Fixed += tower
	}
	if a.Twice && a.Model.Pooler == nil {
		a.need.Fixed, a.need.Page, a.need.State = 2*a.need.Fixed, 2*a.need.Page, 2*a.need.State
	}
	return nil
}

// measureTower sets the size of pictures, and returns the bytes that the tower then needs.
func (b Budget) measureTower(tower vision.Tower, maxPixels int) (int64, error) {
	perRow, most := tower.Pixels()
	switch {
	case maxPixels >= perRow:
		most = maxPixels
	case maxPixels > 0:
		return 0, fmt.Errorf("max-pixels is %d, but one token of this model covers %d", maxPixels, perRow)
	case most > b.Device.MaxPixels:
		b.Logger.Info("pictures are scaled down further on a CPU; max-pixels overrides that", "model_max_pixels", most, "max_pixels", b.Device.MaxPixels)
		most = b.Device.MaxPixels
	}
	tower.LimitPixels(most)
	limits := tower.Limits()
	need, err := b.Device.Footprint(tower.Layout(), limits)
	return need.Fixed + int64(limits.Pages)*need.Page, err
}

// reserve sets memory aside for all the weights, and for the pages that the settings
// call for. It returns the bytes that caches of no given size may take beyond those.
func (b Budget) reserve(all []*allotment) (extra int64, err error) {
	total := sum(all)
	var asked int64 // bytes of cache
	for _, a := range all {
		asked += int64(a.limits.Pages) * a.need.Page
	}
	spare := total.Free - total.Fixed
	pagesEach := int(spare / total.Page)
	if pagesEach < 1 {
		return 0, shortage(all)
	}
	for _, a := range all {
		if asked > spare && a.limits.Pages > pagesEach {
			if a.KVCacheTokens != 0 {
				return 0, fmt.Errorf("%skv-cache-tokens is %d, but beside the weights there is memory for only %d; lower it",
					a.label, a.KVCacheTokens, pagesEach*kernels.PageSize)
			}
			a.limits.Pages = pagesEach
		}
	}
	return max(0, min(spare, int64(float64(spare)*b.Device.CacheShare))-asked), nil
}

// shareOut gives each cache of no given size an equal share of the extra bytes.
// What one does not want goes to those that want more.
func (b Budget) shareOut(all []*allotment, extra int64) {
	wanted := func(a *allotment) int64 {
		if a.KVCacheTokens != 0 {
			return 0
		}
		pages := max(pagesFor(a.limits.Context), int(min(b.Device.CacheBytes/a.need.Page, int64(cmp.Or(a.Replaces.Pages, maxDefaultPages)))))
		return int64(pages-a.limits.Pages) * a.need.Page
	}
	for i, a := range slices.SortedStableFunc(slices.Values(all), func(x, y *allotment) int { return cmp.Compare(wanted(x), wanted(y)) }) {
		pages := min(wanted(a), extra/int64(len(all)-i)) / a.need.Page
		a.limits.Pages += int(pages)
		extra -= pages * a.need.Page
	}
}

// fitContext lowers a model's context to what its cache holds.
func (b Budget) fitContext(a *allotment) error {
	cacheTokens := a.limits.Pages * kernels.PageSize
	switch {
	case cacheTokens >= a.limits.Context:
		return nil
	case a.MaxModelLen != 0:
		advice := "lower it"
		if a.KVCacheTokens != 0 { // otherwise the cache has all the memory that there is
			advice += ", or raise kv-cache-tokens"
		}
		return fmt.Errorf("%smax-model-len is %d, but the cache holds only %d tokens; %s", a.label, a.limits.Context, cacheTokens, advice)
	}
	b.Logger.Warn(a.label+"lowered the context length to what the cache holds", "from", a.limits.Context, "to", cacheTokens)
	a.limits.Context = cacheTokens
	return nil
}

func pagesFor(tokens int) int { return (tokens + kernels.PageSize - 1) / kernels.PageSize }
