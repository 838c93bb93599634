package prompt

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/stoic-llm/stoic/models/tokenizer"
)

// tokenized is one of a request's inputs, as tokens.
type tokenized struct {
	tokens      []int32
	attachments []attachment // the pictures that lie among them
	now         string       // as in [Prompt]
	cut         *Cut         // likewise
}

// tokenize refuses a text as soon as that is known to have more than limit tokens, unless
// the request truncates it.
func (b *Builder) tokenize(ctx context.Context, r *Request, in Input, limit int) (out tokenized, err error) {
	keep, err := b.truncation(r)
	if err != nil {
		return out, err
	}
	if keep.tokens > 0 {
		limit = keep.mostEncoded()
	}
	hasText, hasTokens, hasMessages := in.Text != "", len(in.Tokens) > 0, len(r.Messages) > 0
	err = r.Account.Work(ctx, b.scratch(r, in, limit), func() (err error) {
		if err := r.checkTools(); err != nil {
			return err
		}
		switch {
		case hasText && hasTokens, hasText && hasMessages, hasTokens && hasMessages:
			err = Invalid("prompt", "a request holds only one of a prompt, tokens and messages")
		case hasTokens:
			out.tokens, err = ConvertIDs[int32](in.Tokens), CheckIDs("prompt", in.Tokens, b.config.Vocabulary)
			out.cutTo(keep, Cut{})
		case hasMessages:
			out, err = b.render(ctx, r, limit, keep)
		case hasText:
			out, err = b.encodeText(ctx, in.Text, r.BarePrompt, limit, keep)
		}
		return err
	})
	param := r.promptParam(in)
	switch _, refused := errors.AsType[*Error](err); {
	case err == nil:
		// Some tokenizers have added tokens that their model has no embeddings for.
		return out, CheckIDs(param, out.tokens, b.config.Vocabulary)
	case refused:
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, tokenizer.ErrTooLong):
		err = b.tooLong(param, "prompt has more than %d tokens", limit)
	default:
		err = Invalid(param, "%s cannot be tokenised: %v", param, err)
	}
	return tokenized{}, err
}

func (b *Builder) encodeText(ctx context.Context, text string, bare bool, limit int, keep truncation) (out tokenized, err error) {
	out.tokens, err = keep.encode(text, limit, func(from, to, limit int) ([]int32, error) {
		return b.config.Tokenizer.EncodeWithin(ctx, limit, text[from:to], !bare)
	})
	var added Cut
	if before, after := b.config.Tokenizer.Frame(); !bare {
		added = Cut{Before: len(before), After: len(after)}
	}
	out.cutTo(keep, added)
	return out, err
}

// scratch estimates the bytes that rendering and tokenising an input allocate.
func (b *Builder) scratch(r *Request, in Input, limit int) int64 {
	const perItem, perRenderedByte, perJSONByte = 1 << 10, 5, 32
	var items, text, structured int
	for _, tool := range r.Tools {
		items, text, structured = items+1, text+len(tool.Description), structured+len(tool.Parameters)
	}
	for _, value := range r.TemplateArgs {
		raw, _ := value.(json.RawMessage)
		items, structured = items+1, structured+len(raw)
	}
	for _, message := range r.Messages {
		items += 1 + len(message.Parts) + len(message.ToolCalls)
		text += len(message.Name) + len(message.Reasoning) + len(message.ToolCallID)
		for _, call := range message.ToolCalls {
			text, structured = text+len(call.ID)+len(call.Name), structured+len(call.Arguments)
		}
		for _, part := range message.Parts {
			part, _ := part.(string)
			text += len(part)
		}
	}
	rendering := perItem*int64(items) + perRenderedByte*int64(text) + perJSONByte*int64(structured)
	return rendering + b.config.Tokenizer.Scratch(len(in.Text)+text+structured, limit) + 4*int64(len(in.Tokens))
}

// ConvertIDs converts between the public API's type for token ids and the model's.
func ConvertIDs[To, From int | int32](ids []From) []To {
	converted := make([]To, len(ids))
	for i, id := range ids {
		converted[i] = To(id)
	}
	return converted
}
