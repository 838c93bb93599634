// Package retrieval turns the texts of a request to embed or rerank into token ids, on the
// caller's goroutine and in the request's budget.
//
// A [Text] is a function of the request's options and of its own input, never of the others.
// It fits in the context, and all its ids are the model's. An input that is too long is
// refused with a [*prompt.Error], unless the request asks for truncation.
package retrieval

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/models/chat"
	"github.com/stoic-llm/stoic/models/pooling"
	"github.com/stoic-llm/stoic/models/tokenizer"
)

// Model is what making a model's texts takes.
type Model struct {
	*pooling.Pooler
	Tokenizer *tokenizer.Tokenizer
	// Template is nil but for a decoder that reranks.
	Template            *chat.Template
	Vocabulary, Context int
}

// Text is ready to run.
type Text struct {
	Tokens []int32
	// SecondType is the first token that has the second token type, or the number of tokens.
	SecondType int
}

// Batch makes the texts of one request.
type Batch struct {
	model     *Model
	account   *budget.Account
	limit     int // on a text's tokens
	truncates bool
	cutsLeft  bool // a text loses its start
}

// truncateParam is vLLM's name for the option.
const truncateParam = "truncate_prompt_tokens"

// NewBatch takes 0 to refuse long texts, a length to cut them to, or -1 for the model's limit.
func (m *Model) NewBatch(account *budget.Account, truncate int, side string) (*Batch, error) {
	left, err := prompt.CutsLeft(side, false)
	b := &Batch{model: m, account: account, limit: m.Context, truncates: truncate != 0, cutsLeft: left}
	switch {
	case err != nil:
		return nil, err
	case truncate < -1 || truncate > m.Context:
		return nil, prompt.Invalid(truncateParam, "%s is %d; it must be from 1 to %d, or -1 for the model's limit", truncateParam, truncate, m.Context)
	case truncate > 0:
		b.limit = truncate
	}
	return b, nil
}

// FromTokens takes ids as they are, and adds none.
func (b *Batch) FromTokens(param string, ids []int) (Text, error) {
	if err := prompt.CheckIDs(param, ids, b.model.Vocabulary); err != nil {
		return Text{}, err
	}
	if b.truncates {
		ids = cut(ids, b.limit, b.cutsLeft)
	}
	return b.finish(param, prompt.ConvertIDs[int32](ids))
}

// FromText adds the model's special tokens, unless the text is to stay bare. Truncation keeps them.
func (b *Batch) FromText(ctx context.Context, param, text string, bare bool) (Text, error) {
	var before, after []int32
	if !bare {
		before, after = b.model.Tokenizer.Frame()
	}
	room, err := b.room(len(before) + len(after))
	if err != nil {
		return Text{}, err
	}
	ids, _, err := b.encode(ctx, param, b.model.Prompt, text)
	if err != nil {
		return Text{}, err
	}
	if b.truncates {
		ids = cut(ids, room, b.cutsLeft)
	}
	return b.finish(param, slices.Concat(before, ids, after))
}

// cut returns at most n of the ids.
func cut[T any](ids []T, n int, left bool) []T {
	if left {
		return ids[max(0, len(ids)-n):]
	}
	return ids[:min(len(ids), n)]
}

// room returns what so many tokens of the model's own leave of the limit.
func (b *Batch) room(frame int) (int, error) {
	if b.truncates && frame >= b.limit {
		return 0, prompt.Invalid(truncateParam, "%s leaves no room: it is %d, and the model adds %d tokens of its own", truncateParam, b.limit, frame)
	}
	return b.limit - frame, nil
}

// encode returns the tokens of a text after its prefix, and their number. If the batch truncates,
// it keeps only as many as could be used.
func (b *Batch) encode(ctx context.Context, param, prefix, text string) (ids []int32, count int, err error) {
	err = b.tokenize(ctx, param, len(prefix)+len(text), func(limit int) (err error) {
		ids, err = b.model.Tokenizer.EncodeWithin(ctx, limit, prefix+text, false)
		if count = len(ids); b.truncates && count > b.limit {
			ids = slices.Clone(cut(ids, b.limit, b.cutsLeft))
		}
		return err
	})
	return ids, count, err
}

// tokenize runs work on a text of so many bytes, in its turn. It tells work at how many tokens
// to give up, and makes a refusal of its error.
func (b *Batch) tokenize(ctx context.Context, param string, bytes int, work func(limit int) error) error {
	// A text that is only a little too long is told its size, so that it can be cut to fit.
	const countedExcess, perCopiedByte = 8192, 5
	limit := b.limit + countedExcess
	if b.truncates {
		limit = math.MaxInt
	}
	scratch := b.model.Tokenizer.Scratch(bytes, limit) + perCopiedByte*int64(bytes)
	switch err := b.account.Work(ctx, scratch, func() error { return work(limit) }); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, tokenizer.ErrTooLong):
		return b.tooLong(param, fmt.Sprint("more than ", limit))
	default:
		return prompt.Invalid(param, "%s cannot be tokenised: %v", param, err)
	}
}

// finish refuses tokens that the model cannot run.
func (b *Batch) finish(param string, tokens []int32) (Text, error) {
	switch {
	case len(tokens) == 0:
		return Text{}, prompt.Invalid(param, "%s is empty", param)
	case len(tokens) > b.limit:
		return Text{}, b.tooLong(param, fmt.Sprint(len(tokens)))
	}
	// Some tokenizers have added tokens that their model has no embeddings for.
	return Text{tokens, len(tokens)}, prompt.CheckIDs(param, tokens, b.model.Vocabulary)
}

func (b *Batch) tooLong(param, count string) error {
	refusal := prompt.Invalid(param, "%s comes to %s tokens; this model's maximum context length is %d tokens, so shorten it, or set %s to -1",
		param, count, b.model.Context, truncateParam)
	refusal.TooLong = true
	return refusal
}
