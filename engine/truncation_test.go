package engine_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/engine/enginetest"
)

func tokenize(t *testing.T, model *engine.Model, r engine.Request) []int {
	t.Helper()
	tokens, err := model.Tokenize(t.Context(), r)
	require.NoError(t, err)
	return tokens
}

func TestATruncatedPromptIsOneEndOfTheWholePromptsTokens(t *testing.T) {
	words := strings.Split("the, tide,  ,\n\n, at, 12345, 潮,🌊,e\u0301,<|im_end|>,<s>,'s,..., Brest", ",")
	for _, name := range []string{"qwen3", "llama2", "llama3"} {
		model, rng := enginetest.Load(t, enginetest.Options{Model: name}), rand.New(rand.NewPCG(1, 2))
		for trial := range 24 {
			var text strings.Builder
			for range []int{3, 300, 6000}[trial%3] {
				text.WriteString(words[rng.IntN(len(words))])
			}
			request, own := engine.Request{Prompt: text.String(), BarePrompt: trial%8 == 1}, 0
			switch {
			case trial%4 == 2:
				request = engine.Request{Messages: []engine.Message{
					engine.TextMessage("user", text.String()), engine.TextMessage("assistant", "So."), engine.TextMessage("user", "and <|im_end|></s>"),
				}}
			case trial%4 == 3:
				request = engine.Request{Tokens: tokenize(t, model, request)}
			case !request.BarePrompt && name != "qwen3":
				own = 1 // BOS
			}
			whole := tokenize(t, model, request)
			request.Truncate = 1 + rng.IntN(500)
			kept := min(request.Truncate, len(whole))
			require.Equal(t, slices.Concat(whole[:own], whole[len(whole)-kept+own:]), tokenize(t, model, request), "%s, trial %d", name, trial)
			request.TruncationSide = "right"
			require.Equal(t, whole[:kept], tokenize(t, model, request), "%s, trial %d", name, trial)
		}
	}
}

func TestTruncatingToWhatFitsLeavesRoomForTheReply(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{Config: engine.ModelConfig{MaxModelLen: 64}})
	long := randomTokens(rand.New(rand.NewPCG(1, 2)), 100)
	for kept, request := range map[int]engine.Request{63: {MaxTokens: 9}, 64: {PromptOnly: true}, 59: {MinTokens: 5}} {
		request.Tokens, request.Truncate, request.Seed, request.Logprobs = long, -1, new(int64(1)), true
		got := generate(t, model, request)
		request.Tokens, request.Truncate = long[100-kept:], 0
		assert.Equal(t, generate(t, model, request), got)
	}
	_, err := model.Generate(t.Context(), engine.Request{Tokens: long, Truncate: 64})
	assert.ErrorIs(t, err, engine.ErrContextLength)
	_, err = model.Generate(t.Context(), engine.Request{Tokens: long, Truncate: 65})
	assert.ErrorContains(t, err, "from 1 to 64")
}

func TestATruncatedPromptEchoesOnlyWhatIsLeft(t *testing.T) {
	model := enginetest.Load(t, enginetest.Options{Model: "llama3"})
	for want, request := range map[string]engine.Request{"7!8": {Truncate: 4}, "1?2": {Truncate: 4, TruncationSide: "right"}, "": {Truncate: 1}} {
		request.Prompt, request.Echo, request.PromptOnly = "1?2!3?4!5?6?7!8", true, true
		assert.Equal(t, want, generate(t, model, request).text(0))
	}
}

func TestWhatTruncationDropsIsNotTokenised(t *testing.T) {
	model, huge := enginetest.Load(t, enginetest.Options{}), strings.Repeat("a", 16<<20)
	for _, side := range []string{"left", "right"} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		stream := start(t, model, engine.Request{Prompt: huge, Truncate: 50, TruncationSide: side, Echo: true, MaxTokens: 1})
		runtime.ReadMemStats(&after)
		assert.Len(t, stream.Prompt(), 50)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(len(huge)/4))
	}
}

func TestTruncationNeverTakesAnyOfAPicture(t *testing.T) {
	for _, name := range []string{"qwen2-vl", "smolvlm"} {
		model := enginetest.Load(t, enginetest.Options{Model: name, Config: engine.ModelConfig{MaxPixels: 96 * 96}})
		picture, long := asPNG(t, drawing(1, 90, 70)), engine.Text(strings.Repeat("the tide ", 3000))
		asking := func(side string, keep int, parts ...engine.Part) engine.Request {
			return engine.Request{
				Messages: []engine.Message{{Role: "user", Parts: parts}}, Truncate: keep, TruncationSide: side, MaxTokens: 2, Temperature: new(0.0), Logprobs: true,
			}
		}
		// The shortest cut that is allowed still has every row.
		whole := tokenize(t, model, asking("", 0, long, picture))
		shortest := 1
		for ; ; shortest++ {
			_, err := model.Tokenize(t.Context(), asking("left", shortest, long, picture))
			if err == nil {
				break
			}
			require.ErrorContains(t, err, "would split or drop the picture at messages[0].content[1]")
		}
		placeholder := enginetest.Encode(t, model, map[string]string{"qwen2-vl": "<|image_pad|>", "smolvlm": "<image>"}[name])[0]
		require.Contains(t, whole, placeholder)
		require.NotContains(t, whole[:len(whole)-shortest], placeholder)

		// The rows move with the cut: less text before them gives the same answer, and another picture does not.
		got := generate(t, model, asking("left", shortest+20, long, picture))
		require.Equal(t, generate(t, model, asking("left", shortest+20, long[:900], picture)), got)
		require.NotEqual(t, generate(t, model, asking("left", shortest+20, long, asPNG(t, drawing(2, 90, 70)))), got)

		generate(t, model, asking("right", shortest+200, picture, long))
		for _, dropped := range []engine.Request{asking("left", 400, picture, long), asking("right", 400, long, picture), asking("right", 9, picture)} {
			_, err := model.Generate(t.Context(), dropped)
			require.ErrorContains(t, err, "would split or drop the picture")
		}
	}
}
