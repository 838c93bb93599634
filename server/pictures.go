package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/valyala/fasthttp"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/media"
)

// pictureURL is an image_url part, whose place among the messages is still empty.
type pictureURL struct {
	message, part int
	url           string
}

func (p pictureURL) param() string {
	return fmt.Sprintf("messages[%d].content[%d]", p.message, p.part)
}

func (p pictureURL) refuse(cause error) error {
	return badRequest(p.param(), "%s: %v", p.param(), cause)
}

func (p pictureURL) place(req engine.Request, file []byte) {
	req.Messages[p.message].Parts[p.part] = engine.Image(file)
}

// readImageURL reads OpenAI's object, or the bare string that some clients send.
func readImageURL(part object) string {
	part.require("image_url")
	if url, ok := parseString(part.raw("image_url")); ok {
		return url
	}
	image := part.child("image_url", part.raw("image_url"))
	image.require("url")
	image.text("detail") // a hint; the model's max_pixels sets the size
	return image.text("url")
}

// standIn is a GIF of one pixel, which holds the place of a picture not yet fetched.
const standIn = "GIF89a\x01\x00\x01\x00\x80\x00\x00\x00\x00\x00\xff\xff\xff" +
	",\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"

// attach puts the pictures' files into req's messages. It fetches none until the
// rest of the prompt is known to be sound. Call release when the files are dropped.
func (s *Server) attach(ctx context.Context, c *call, model *servedModel, req engine.Request, pictures []pictureURL) (release func(), err error) {
	switch limit := model.Info().MaxImages; {
	case len(pictures) == 0:
		return func() {}, nil
	case limit == 0:
		return nil, pictures[0].refuse(fmt.Errorf("the model %s takes only text, not pictures", model.name()))
	case len(pictures) > limit:
		return nil, pictures[limit].refuse(fmt.Errorf("too many pictures; the request has %d, and the limit is %d", len(pictures), limit))
	}
	c.details = append(c.details, slog.Int("pictures", len(pictures)))

	sources, remote := make([]media.Source, len(pictures)), false
	for i, p := range pictures {
		if sources[i], err = s.fetcher.Parse(p.url); err != nil {
			return nil, p.refuse(err)
		}
		file := sources[i].File
		if sources[i].URL != nil {
			file, remote = []byte(standIn), true
		}
		p.place(req, file)
		pictures[i].url = "" // as large as the file
	}
	if !remote {
		return func() {}, nil
	}
	if _, err := model.Tokenize(ctx, req); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}

	files, release, err := s.fetcher.Fetch(ctx, sources)
	if errors.Is(err, media.ErrBusy) {
		return nil, &apiError{status: fasthttp.StatusTooManyRequests, code: "queue_full", message: err.Error()}
	}
	if failure, ok := errors.AsType[*media.Error](err); ok {
		return nil, pictures[failure.Index].refuse(failure)
	}
	for i, file := range files {
		pictures[i].place(req, file)
	}
	return release, err
}
