package engine

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/models/modeltest"
)

func TestOnlyALongPromptWaitsForAnotherAndOnlyUntilItIsCancelled(t *testing.T) {
	eng, err := New(Config{Device: "cpu", Threads: 1})
	require.NoError(t, err)
	defer eng.Close()
	model, err := eng.Load(t.Context(), modeltest.Folder(t, "qwen3"), ModelConfig{})
	require.NoError(t, err)
	eng.longPrompt <- struct{}{}

	_, err = model.Tokenize(t.Context(), Request{Prompt: "a"})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	_, err = model.Tokenize(ctx, Request{Prompt: strings.Repeat("a", 1<<20)})
	require.ErrorIs(t, err, context.Canceled)
}
