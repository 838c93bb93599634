package memory

import (
	"log/slog"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine/internal/device"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
)

// smallDevice has memory for so many pages of 1,000 bytes beside two models' weights.
type smallDevice struct {
	kernels.Device
	pages int64
}

func (smallDevice) Name() string { return "small" }

func (d smallDevice) Footprint(*kernels.Layout, kernels.Limits) (kernels.Footprint, error) {
	return kernels.Footprint{Fixed: 5 << 20, Page: 1000, Free: 10<<20 + 1000*d.pages}, nil
}

func TestModelsLoadedTogetherShareTheMemory(t *testing.T) {
	two := []string{"first", "second"}
	fit := func(names []string, pages int64, settings ...Claim) (cachePages []int, err error) {
		var claims []Claim
		for i, name := range names {
			claim := settings[i%len(settings)]
			claim.Name, claim.Model = name, &models.Model{ContextLength: 4096}
			claims = append(claims, claim)
		}
		limits, err := Budget{
			Device: &device.Device{Device: smallDevice{pages: pages}, TokenBudget: 512, CacheBytes: math.MaxInt64, CacheShare: 1}, // as a GPU
			Logger: slog.New(slog.DiscardHandler),
		}.Fit(claims)
		for _, l := range limits {
			cachePages = append(cachePages, l.Pages)
		}
		return cachePages, err
	}

	pages, err := fit(two, 600, Claim{})
	require.NoError(t, err)
	require.Equal(t, []int{300, 300}, pages)
	pages, err = fit(two, 600, Claim{KVCacheTokens: 1600})
	require.NoError(t, err)
	require.Equal(t, []int{100, 100}, pages)
	pages, err = fit(two, 600, Claim{}, Claim{KVCacheTokens: 6400})
	require.NoError(t, err)
	require.Equal(t, []int{200, 400}, pages)

	_, err = fit(two, 600, Claim{KVCacheTokens: 4816})
	require.ErrorContains(t, err, "memory for only 4800")
	_, err = fit(two, 20, Claim{MaxModelLen: 161})
	require.ErrorContains(t, err, two[0]+": max-model-len is 161, but the cache holds only 160 tokens")
	_, err = fit(append(two, two[0]), 600, Claim{})
	require.ErrorContains(t, err, "the models need 16 MiB")
}

func TestRoomForUpdatesIsKeptOnlyIfItCostsNoContext(t *testing.T) {
	pages := func(free int64, context int) int {
		d := &device.Device{Device: smallDevice{pages: free}, TokenBudget: 512, CacheBytes: 1 << 40, CacheShare: 1}
		limits, err := Budget{Device: d, Logger: slog.New(slog.DiscardHandler)}.Fit([]Claim{{Model: &models.Model{ContextLength: context}, Twice: true}})
		require.NoError(t, err)
		return limits[0].Pages
	}
	const besideOneModel = 5 << 20 / 1000
	require.Equal(t, 50, pages(100, 50*kernels.PageSize))
	require.Equal(t, besideOneModel+100, pages(100, 51*kernels.PageSize))
	require.Equal(t, besideOneModel-100, pages(-100, kernels.PageSize))
}

func TestASuccessorsCacheIsAtMostItsPredecessorsAndShrinksToFit(t *testing.T) {
	pages := func(free int64) int {
		d := &device.Device{Device: smallDevice{pages: free - 5<<20/1000}, TokenBudget: 512, CacheBytes: 1 << 40, CacheShare: 1}
		claim := Claim{Model: &models.Model{ContextLength: 64}, MaxModelLen: 64, Replaces: kernels.Limits{Pages: 100}}
		limits, err := Budget{Device: d, Logger: slog.New(slog.DiscardHandler)}.Fit([]Claim{claim})
		require.NoError(t, err)
		return limits[0].Pages
	}
	require.Equal(t, []int{100, 30}, []int{pages(500), pages(30)})
}
