package generation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/server/internal/media"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// Picture is the URL of a picture, and the part of a message that its file will be.
type Picture struct {
	Message, Part int
	URL           string
}

func (p Picture) refuse(cause error) error {
	param := fmt.Sprintf("messages[%d].content[%d]", p.Message, p.Part)
	return transport.BadRequest(param, "%s: %v", param, cause)
}

func (p Picture) place(conversation engine.Request, file []byte) {
	conversation.Messages[p.Message].Parts[p.Part] = engine.Image(file)
}

// standIn is a GIF of one pixel, which holds the place of a picture not yet fetched.
const standIn = "GIF89a\x01\x00\x01\x00\x80\x00\x00\x00\x00\x00\xff\xff\xff" +
	",\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"

// attachPictures puts the pictures' files into req's conversation. It first tokenises
// that with stand-ins, so that nothing is fetched for a request which must fail.
// Fetched files count against the request's account until release is called.
func (s *Service) attachPictures(ctx context.Context, x *transport.Exchange, req Request) (release func(), err error) {
	conversation, pictures := req.Prompts[0], req.Pictures
	switch limit := req.Model.Info().MaxImages; {
	case len(pictures) == 0:
		return func() {}, nil
	case limit == 0:
		return nil, pictures[0].refuse(fmt.Errorf("the model %s takes only text, not pictures", req.Model.Name()))
	case len(pictures) > limit:
		return nil, pictures[limit].refuse(fmt.Errorf("too many pictures; the request has %d, and the limit is %d", len(pictures), limit))
	}
	x.Note(slog.Int("pictures", len(pictures)))

	sources, remote := make([]media.Source, len(pictures)), false
	for i, p := range pictures {
		if err := x.Work(2*len(p.URL), func() (err error) {
			if sources[i], err = s.Fetcher.Parse(p.URL); err != nil {
				return p.refuse(err)
			}
			return nil
		}); err != nil {
			return nil, err
		}
		file := sources[i].File
		if sources[i].URL != nil {
			file, remote = []byte(standIn), true
		}
		p.place(conversation, file)
		pictures[i].URL = "" // a data: URL is as large as its file
	}
	if !remote {
		return func() {}, nil
	}
	if _, err := req.Model.Tokenize(ctx, conversation); err != nil {
		return nil, CauseOr(ctx, err)
	}

	files, release, err := s.Fetcher.Fetch(ctx, x.Account, sources)
	if errors.Is(err, budget.ErrFull) {
		return nil, err
	}
	if failure, ok := errors.AsType[*media.Error](err); ok {
		return nil, pictures[failure.Index].refuse(failure)
	}
	for i, file := range files {
		pictures[i].place(conversation, file)
	}
	return release, err
}
