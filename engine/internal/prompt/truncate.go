package prompt

import (
	"math"
	"slices"
	"unicode/utf8"
)

// Cut describes a truncated prompt: how many of its first and last tokens are the tokenizer's
// own, such as BOS, and spell none of the text.
type Cut struct{ Before, After int }

// truncation says which tokens of a prompt to keep.
type truncation struct {
	tokens int  // how many; 0 for all
	last   bool // those at its end
}

const truncateParam = "truncate_prompt_tokens"

// CutsLeft reads a truncation_side. An empty one is the fallback.
func CutsLeft(side string, fallback bool) (bool, error) {
	switch side {
	case "":
		return fallback, nil
	case "left", "right":
		return side == "left", nil
	}
	return false, Invalid("truncation_side", "truncation_side is %.40q; it must be left or right", side)
}

func (b *Builder) truncation(r *Request) (truncation, error) {
	left, err := CutsLeft(r.TruncationSide, true)
	keep := truncation{tokens: r.Truncate, last: left}
	switch context := b.config.Context; {
	case r.Truncate < -1 || r.Truncate > context:
		err = Invalid(truncateParam, "%s is %d; it must be from 1 to %d, or -1 for as many as fit", truncateParam, r.Truncate, context)
	case r.Truncate == -1 && r.PromptOnly:
		keep.tokens = context
	case r.Truncate == -1:
		keep.tokens = max(1, context-max(1, r.MinTokens))
	}
	return keep, err
}

// spareTokens is how many tokens are encoded beyond those that are kept. A part of a text has
// the whole text's tokens, but for the word in which it breaks off. So the kept ones are the
// whole text's, unless a single word spans all the spare ones.
const spareTokens = 1024

// mostEncoded is a limit for [tokenizer.Tokenizer.Scratch] that covers encode's longest part.
func (keep truncation) mostEncoded() int { return 2 * (keep.tokens + spareTokens) }

// encode returns the tokens of a text, or of enough of one end of it. It tries parts of twice the
// length until one is enough, so its work depends on what is kept, and not on what is dropped.
func (keep truncation) encode(text string, limit int, part func(from, to, limit int) ([]int32, error)) ([]int32, error) {
	if keep.tokens == 0 {
		return part(0, len(text), limit)
	}
	const bytesPerToken = 5 // a little more than in English
	enough := keep.tokens + spareTokens
	for size := bytesPerToken * enough; ; size *= 2 {
		from, to := 0, len(text)
		if size < len(text) && keep.last {
			from = characterStart(text, len(text)-size)
		} else if size < len(text) {
			to = characterStart(text, size)
		}
		if tokens, err := part(from, to, math.MaxInt); err != nil || len(tokens) >= enough || to-from == len(text) {
			return tokens, err
		}
	}
}

func characterStart(text string, at int) int {
	for least := max(0, at-utf8.UTFMax+1); at > least && !utf8.RuneStart(text[at]); {
		at--
	}
	return at
}

func shifted(offsets []int, by int) []int {
	if by == 0 {
		return offsets
	}
	moved := make([]int, len(offsets))
	for i, offset := range offsets {
		moved[i] = offset + by
	}
	return moved
}

// span returns the range that is kept of so many tokens.
func (keep truncation) span(tokens int) (from, to int) {
	switch {
	case keep.tokens == 0 || tokens <= keep.tokens:
		return 0, tokens
	case keep.last:
		return tokens - keep.tokens, tokens
	}
	return 0, keep.tokens
}

// cutTo truncates the tokens. Those that the tokenizer added stay, unless they alone are too many.
func (t *tokenized) cutTo(keep truncation, added Cut) {
	all := t.tokens
	if from, to := keep.span(len(all)); to-from == len(all) {
		return
	}
	if added.Before+added.After > keep.tokens {
		added = Cut{}
	}
	own := all[added.Before : len(all)-added.After]
	room := keep.tokens - added.Before - added.After
	if keep.last {
		own = own[len(own)-room:]
	}
	t.tokens, t.cut = slices.Concat(all[:added.Before], own[:room], all[len(all)-added.After:]), &added
}

// fitPictures places the pictures where they will lie once the tokens are cut, and refuses
// a cut that would take any of one. whole says that the tokens are those of the whole text.
func (b *Builder) fitPictures(t *tokenized, keep truncation, whole bool) (err error) {
	placeholders := 0
	for _, token := range t.tokens {
		if token == b.config.Tower.Placeholder() {
			placeholders++
		}
	}
	if !whole && placeholders < len(t.attachments) {
		if keep.last {
			return cutPicture(&t.attachments[0], keep)
		}
		return cutPicture(&t.attachments[placeholders], keep)
	}
	if t.tokens, err = b.placePictures(t.tokens, t.attachments); err != nil {
		return err
	}
	from, to := keep.span(len(t.tokens))
	for i := range t.attachments {
		a := &t.attachments[i]
		if a.first < from || a.end > to {
			return cutPicture(a, keep)
		}
		a.offsets = shifted(a.offsets, -from)
	}
	return nil
}

func cutPicture(a *attachment, keep truncation) error {
	return Invalid(truncateParam, "%s keeps %d tokens, which would split or drop the picture at %s; keep more, or leave the picture out",
		truncateParam, keep.tokens, a.param)
}
