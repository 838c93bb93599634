package main

import (
	"bytes"
	"image"
	"image/png"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
)

// chatAbout returns a chat with a vision model, in a folder that holds a.png, its
// first half as cut.png, and notes.txt.
func chatAbout(t *testing.T, input string) (*scripted, engine.Image) {
	s := &scripted{}
	s.conversation = &conversation{
		app:      &app{in: strings.NewReader(input), out: &s.out, console: newConsole(&s.notice)},
		model:    enginetest.Load(t, enginetest.Options{Model: "qwen2-vl", Threads: 1}),
		sampling: engine.Request{MaxTokens: 1},
	}
	var file bytes.Buffer
	require.NoError(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 56, 56))))
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("a.png", file.Bytes(), 0o666))
	require.NoError(t, os.WriteFile("cut.png", file.Bytes()[:file.Len()/2], 0o666))
	require.NoError(t, os.WriteFile("notes.txt", []byte("text"), 0o666))
	return s, file.Bytes()
}

func TestPicturesGoWithTheNextMessageAlone(t *testing.T) {
	s, file := chatAbout(t, "/image a.png\n/clear\n/image a.png\n/image\t'a.png' \none\n/images\n")
	require.NoError(t, s.run(t.Context()))
	require.Len(t, s.history, 4)
	assert.Equal(t, []engine.Part{file, file, engine.Text("one")}, s.history[0].Parts)
	assert.Equal(t, engine.TextMessage("user", "/images"), s.history[2])
}

func TestABadPictureDoesNotSpoilTheConversation(t *testing.T) {
	s, file := chatAbout(t, "/image a.png\n/image\n/image none.png\n/image .\n/image notes.txt\none\n/image cut.png\ntwo\nthree\n/image a.png\n")
	require.ErrorIs(t, s.run(t.Context()), errReported)
	for _, want := range []string{
		"needs a file's path", "no file none.png", "not a regular file", "notes.txt: the file is not a picture", "truncated", "was not sent",
	} {
		assert.Contains(t, s.notice.String(), want)
	}
	assert.Equal(t, []engine.Part{file, engine.Text("one")}, s.history[0].Parts)
	assert.Equal(t, engine.TextMessage("user", "three"), s.history[len(s.history)-2])
}

func TestATextModelRefusesAPictureAndGoesOn(t *testing.T) {
	s := newScripted(t, "/image a.png\nhello\n", engine.ModelConfig{}, "ok")
	require.ErrorIs(t, s.run(t.Context()), errReported)
	assert.Contains(t, s.notice.String(), "takes only text")
	assert.Equal(t, "ok\n", s.out.String())
}

func TestTooManyPicturesForgetTheOldestTurns(t *testing.T) {
	s, _ := chatAbout(t, strings.Repeat("/image a.png\n", 32)+"one\n/image a.png\ntwo\n")
	require.NoError(t, s.run(t.Context()))
	assert.Contains(t, s.notice.String(), "may hold 32 pictures; the oldest 2 messages are forgotten")
	assert.Equal(t, 1, countPictures(s.history...))
}

func TestAPathIsReadAsTerminalsWriteIt(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("these are the spellings of Unix terminals")
	}
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	path := filepath.Join(dir, "Ann's photo (1).png")
	require.NoError(t, os.WriteFile(path, nil, 0o666))
	for _, typed := range []string{
		path,
		`"` + path + `"`,
		`'` + dir + `/Ann'\''s photo (1).png'`,
		dir + `/Ann\'s\ photo\ \(1\).png`,
		"~/Ann's photo (1).png",
		(&url.URL{Scheme: "file", Path: path}).String(),
	} {
		assert.Equal(t, path, findFile(typed), typed)
	}
}
