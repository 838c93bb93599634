package engine_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stoic-llm/stoic/engine"
)

// patternClock times an adapter's patterns, and ends by itself a second after the last.
var patternClock = goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, patternClock) }

// answer is the events of each choice.
type answer [][]engine.Event

func (a answer) text(choice int) (text string) {
	for _, event := range a[choice] {
		text += event.Text
	}
	return text
}

func (a answer) ids(choice int) (ids []int) {
	for _, event := range a[choice] {
		ids = append(ids, event.Token.ID)
	}
	return ids
}

func (a answer) finish(choice int) engine.FinishReason { return a[choice][len(a[choice])-1].Finish }

func start(t testing.TB, model *engine.Model, request engine.Request) *engine.Stream {
	t.Helper()
	stream, err := model.Generate(t.Context(), request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = stream.Close() })
	return stream
}

func read(stream *engine.Stream) (a answer, err error) {
	for event, err := range stream.Events() {
		if err != nil {
			return a, err
		}
		for len(a) <= event.Choice {
			a = append(a, nil)
		}
		a[event.Choice] = append(a[event.Choice], event)
	}
	return a, nil
}

func finish(t testing.TB, stream *engine.Stream) answer {
	t.Helper()
	a, err := read(stream)
	require.NoError(t, err)
	return a
}

func generate(t testing.TB, model *engine.Model, request engine.Request) answer {
	t.Helper()
	return finish(t, start(t, model, request))
}

func randomTokens(rng *rand.Rand, n int) []int {
	tokens := make([]int, n)
	for i := range tokens {
		tokens[i] = 3 + rng.IntN(250)
	}
	return tokens
}

func await(t testing.TB, model *engine.Model, holds func(engine.Stats) bool) {
	t.Helper()
	require.Eventually(t, func() bool { return holds(model.Stats()) }, time.Minute, time.Millisecond)
}

func idle(s engine.Stats) bool { return s.Running == 0 && s.Waiting == 0 && s.CacheUsage == 0 }
