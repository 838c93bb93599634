package engine

import (
	"context"
	"strings"
	"unicode/utf8"

	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/models/tokenizer"
)

// Tokenize returns the prompt that Generate would run, however long it is. A long
// prompt may wait for others of its size. Cancelling ctx ends the wait, and the work.
func (m *Model) Tokenize(ctx context.Context, request Request) ([]int, error) {
	return m.base.latest().tokenize(ctx, request)
}

func (m *instance) tokenize(ctx context.Context, request Request) ([]int, error) {
	if err := m.require(TaskGenerate); err != nil && len(request.Messages) > 0 {
		return nil, err
	}
	account, done := m.engine.accountFor(ctx)
	defer done()
	tokens, err := m.prompts.Tokenize(ctx, request.forPrompt(account, nil), prompt.Input{Text: request.Prompt, Tokens: request.Tokens})
	return prompt.ConvertIDs[int](tokens), publicError(err)
}

// Detokenize returns the text of tokens, with special ones spelled out.
func (m *Model) Detokenize(tokens []int) (string, error) {
	current := m.base.latest()
	if err := current.checkKnown(tokens); err != nil {
		return "", err
	}
	decoder := current.tokenizer.NewDecoder(tokenizer.DecodeOptions{KeepSpecial: true, Start: true})
	size := 0
	for _, id := range tokens {
		size += len(current.tokenizer.Bytes(int32(id)))
	}
	var text strings.Builder
	text.Grow(size + utf8.UTFMax)
	for _, id := range tokens {
		text.WriteString(decoder.Push(int32(id)))
	}
	text.WriteString(decoder.Flush())
	return text.String(), nil
}

// Spellings returns the tokens' entries in the tokenizer's vocabulary.
func (m *Model) Spellings(tokens []int) ([]string, error) {
	current := m.base.latest()
	if err := current.checkKnown(tokens); err != nil {
		return nil, err
	}
	spellings := make([]string, len(tokens))
	for i, id := range tokens {
		spellings[i] = current.tokenizer.Spelling(int32(id))
	}
	return spellings, nil
}

// checkKnown refuses ids that neither the model nor its tokenizer has.
func (m *instance) checkKnown(tokens []int) error {
	return publicError(prompt.CheckIDs("tokens", tokens, max(m.vocabulary, m.tokenizer.Size())))
}
