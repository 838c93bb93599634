package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stoic-llm/stoic/engine"
)

const (
	imageCommand    = "/image"
	maxPictureBytes = 256 << 20
)

// attach keeps a picture for the next message. Its header is judged now, so that a
// wrong file costs no message.
func (c *conversation) attach(ctx context.Context, typed string) error {
	switch limit := c.model.Info().MaxImages; {
	case limit == 0:
		return errors.New("this model takes only text")
	case typed == "":
		return errors.New("/image needs a file's path")
	case len(c.attached) == limit:
		return fmt.Errorf("a message may hold %d pictures", limit)
	}
	path := findFile(typed)
	file, err := readPicture(path)
	if err != nil {
		return err
	}
	alone := engine.Message{Role: "user", Parts: []engine.Part{file, engine.Text("Hello")}}
	if _, err := c.model.Tokenize(ctx, c.request(nil, alone)); err != nil {
		reason := err.Error()
		if refusal, ok := errors.AsType[*engine.RequestError](err); ok {
			reason = strings.TrimPrefix(reason, refusal.Param+": ")
		}
		return fmt.Errorf("%s: %s", path, reason)
	}
	c.attached = append(c.attached, file)
	return nil
}

func readPicture(path string) (engine.Image, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return nil, fmt.Errorf("there is no file %s (write the message on a line of its own)", path)
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > maxPictureBytes:
		return nil, fmt.Errorf("%s is over the limit of %d MiB", path, maxPictureBytes>>20)
	}
	return os.ReadFile(path)
}

// shellQuoting matches a quoted run, or a character after a backslash.
var shellQuoting = regexp.MustCompile(`'([^']*)'|"([^"]*)"|\\(.)`)

// findFile reads a path as typed, or as terminals write a file that is dragged in:
// quoted, with backslashes, or as a file: URL. The first reading that exists wins.
func findFile(typed string) string {
	readings := []string{typed, shellQuoting.ReplaceAllString(typed, "$1$2$3")}
	if u, err := url.Parse(readings[1]); err == nil && u.Scheme == "file" {
		readings = append(readings, u.Path)
	}
	for _, path := range readings {
		if rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/"); ok {
			if home, err := os.UserHomeDir(); err == nil {
				path = filepath.Join(home, rest)
			}
		}
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return typed
}

func countPictures(messages ...engine.Message) (n int) {
	for _, message := range messages {
		for _, part := range message.Parts {
			if _, ok := part.(engine.Image); ok {
				n++
			}
		}
	}
	return n
}
