package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/stoic-llm/stoic/engine/internal/draftmodel"
	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/memory"
	"github.com/stoic-llm/stoic/engine/internal/ngram"
	"github.com/stoic-llm/stoic/engine/logqueue"
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/models"
	"github.com/stoic-llm/stoic/models/tokenizer"
)

// checkDraft refuses a draft model with another vocabulary, before the weights of either are read.
func checkDraft(target, draft *models.Model) error {
	if taskOf(draft) != TaskGenerate {
		return errors.New("it does not generate text; use a smaller model of the main one's family")
	}
	var tokenizers [2]*tokenizer.Tokenizer
	var sizes [2]int // without padding, which differs within a family
	for i, m := range []*models.Model{target, draft} {
		tok, err := m.Tokenizer()
		if err != nil {
			return err
		}
		tokenizers[i], sizes[i] = tok, min(tok.Size(), m.Layout.Vocabulary)
	}
	const advice = "use a smaller model of the same family, or --speculative ngram"
	if sizes[0] != sizes[1] {
		return fmt.Errorf("its vocabulary has %d tokens, but the main model's has %d; %s", sizes[1], sizes[0], advice)
	}
	// An added token decodes with a space before it only if its file has it normalized, so those count by name.
	sameName, added := map[int32]bool{}, tokenizers[1].AddedTokens()
	for name, id := range tokenizers[0].AddedTokens() {
		other, ok := added[name]
		sameName[id] = ok && other == id
	}
	for id := range int32(sizes[0]) {
		if want, got := tokenizers[0].Bytes(id), tokenizers[1].Bytes(id); !bytes.Equal(want, got) && !sameName[id] {
			return fmt.Errorf("in its vocabulary token %d is %.40q, but in the main model's it is %.40q; %s", id, got, want, advice)
		}
	}
	return nil
}

// loadDrafter returns nil without speculation.
func (m *instance) loadDrafter(ctx context.Context, claim memory.Claim, limits kernels.Limits) (loop.Drafter, error) {
	e, draft := m.engine, claim.Draft
	switch {
	case m.info.SpeculativeTokens == 0:
		return nil, nil
	case draft == nil:
		return ngram.Drafter{}, nil
	}
	network, err := loop.Load(ctx, e.device, draft, claim.DraftLimits(limits))
	if err != nil {
		return nil, fmt.Errorf("the draft model: %w", err)
	}
	return draftmodel.New(network, draftmodel.Config{
		Vocabulary: draft.Layout.Vocabulary, Spelled: m.spelled, PrefixCaching: m.info.PrefixCaching,
		Costs: e.device.Costs(&draft.Layout), TargetCosts: e.device.Costs(&claim.Model.Layout), Logger: logqueue.Wrap(e.logger),
	}), nil
}

// draftTokens is the most tokens in a draft, or 0 without speculation.
func (c *ModelConfig) draftTokens() int {
	if c.Speculative == "" && c.SpeculativeModel == "" {
		return 0
	}
	return min(cmp.Or(c.SpeculativeTokens, loop.MaxDraftTokens), loop.MaxDraftTokens)
}
