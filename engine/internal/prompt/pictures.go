package prompt

import (
	"context"
	"slices"

	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/models/vision"
	"github.com/stoic-llm/stoic/scheduler"
)

// MaxPictures is the most that a request may hold.
const MaxPictures = 32

// attachment is a picture of which only the header has been read.
type attachment struct {
	vision.Size
	param   string
	file    []byte
	offsets []int // of the first row of each picture that it becomes, in the prompt
	// first and end bound its rows and the tower's text around them, in the prompt before any cut.
	first, end int
}

// measurePicture reads the header of a picture that follows so many earlier ones.
func (b *Builder) measurePicture(param string, file []byte, earlier int) (attachment, error) {
	switch {
	case b.config.Tower == nil:
		return attachment{}, Invalid(param, "%s is a picture, but this model takes only text", param)
	case earlier == MaxPictures:
		return attachment{}, Invalid(param, "%s is one picture too many; a request may hold %d", param, MaxPictures)
	}
	size, err := b.config.Tower.Measure(file)
	if err != nil {
		return attachment{}, Invalid(param, "%s: %v", param, err)
	}
	return attachment{Size: size, param: param, file: file}, nil
}

// placePictures repeats each placeholder that the template wrote, once for each row of its
// picture, within any text that the tower asks for. It records the pictures' offsets. From here on a
// picture is known by its offset, so the placeholder's id is an ordinary token anywhere else.
func (b *Builder) placePictures(rendered []int32, attachments []attachment) (tokens []int32, err error) {
	placeholder, placed := b.config.Tower.Placeholder(), 0
	for _, token := range rendered {
		if token != placeholder {
			tokens = append(tokens, token)
			continue
		}
		if placed < len(attachments) {
			if tokens, err = b.place(tokens, &attachments[placed]); err != nil {
				return nil, err
			}
		}
		placed++
	}
	if placed != len(attachments) {
		return nil, Invalid("messages", "messages holds %d pictures, but the chat template made a place for %d", len(attachments), placed)
	}
	return tokens, nil
}

func (b *Builder) place(tokens []int32, a *attachment) ([]int32, error) {
	texts := a.Text
	if texts == nil {
		texts = []string{"", ""}
	}
	a.first = len(tokens)
	for i, text := range texts {
		if i > 0 {
			a.offsets = append(a.offsets, len(tokens))
			tokens = append(tokens, slices.Repeat([]int32{b.config.Tower.Placeholder()}, a.Rows)...)
		}
		spelled, err := b.config.Tokenizer.Encode(text, false)
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, spelled...)
	}
	a.end = len(tokens)
	return tokens, nil
}

// preparePictures reads a request's pictures in full. release gives their memory back. A
// request keeps its pictures to the end, since preemption may have them encoded again.
func (b *Builder) preparePictures(ctx context.Context, account *budget.Account, attachments []attachment) (_ []scheduler.Picture, release func(), err error) {
	if len(attachments) == 0 {
		return nil, func() {}, nil
	}
	var bytes int64
	for _, a := range attachments {
		bytes += a.Bytes
	}
	if err := account.Take(ctx, bytes); err != nil {
		return nil, nil, err
	}
	var pictures []scheduler.Picture
	release = func() {
		clear(pictures)
		account.Give(bytes)
	}
	for _, a := range attachments {
		parts, err := b.prepareAttachment(ctx, account, a)
		if err != nil {
			release()
			return nil, nil, err
		}
		for i, part := range parts {
			pictures = append(pictures, scheduler.Picture{Offset: a.offsets[i], Tokens: a.Rows, Digest: part.Digest(), StageCost: part.StageCost(), Owner: part})
		}
	}
	return pictures, release, nil
}

func (b *Builder) prepareAttachment(ctx context.Context, account *budget.Account, a attachment) (parts []vision.Picture, err error) {
	err = account.Work(ctx, a.Scratch, func() (err error) {
		parts, err = b.config.Tower.Prepare(ctx, a.file)
		return err
	})
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, Invalid(a.param, "%s: %v", a.param, err)
	}
	return parts, nil
}
