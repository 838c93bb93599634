package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/require"

	"github.com/stoic-llm/stoic/server"
)

// reply is what a client made of a greedy chat completion.
type reply struct {
	Text             string `json:"text"`
	Finish           string `json:"finish"`
	PromptIDs        []int  `json:"prompt_ids"`
	TokenIDs         []int  `json:"token_ids"`
	CompletionTokens int64  `json:"completion_tokens"`
}

// addIDs takes what return_token_ids adds to a completion or a chunk.
func (r *reply) addIDs(t *testing.T, raw string) {
	var body struct {
		PromptIDs []int `json:"prompt_token_ids"`
		Choices   []struct {
			TokenIDs []int `json:"token_ids"`
		} `json:"choices"`
	}
	require.NoError(t, json.Unmarshal([]byte(raw), &body))
	r.PromptIDs = append(r.PromptIDs, body.PromptIDs...)
	for _, choice := range body.Choices {
		r.TokenIDs = append(r.TokenIDs, choice.TokenIDs...)
	}
}

func goClient(url string) *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey(apiKey), option.WithMaxRetries(0)))
}

func greedy(messages []message) openai.ChatCompletionNewParams {
	params := openai.ChatCompletionNewParams{Model: modelID, Temperature: openai.Float(0), MaxCompletionTokens: openai.Int(steps)}
	params.SetExtraFields(map[string]any{"return_token_ids": true})
	byRole := map[string]func(string) openai.ChatCompletionMessageParamUnion{
		"system": openai.SystemMessage[string], "user": openai.UserMessage[string], "assistant": openai.AssistantMessage[string],
	}
	for _, m := range messages {
		params.Messages = append(params.Messages, byRole[m.Role](m.Content))
	}
	return params
}

func (r *reply) addCompletion(t *testing.T, completion *openai.ChatCompletion) {
	require.Len(t, completion.Choices, 1)
	r.Text, r.Finish = completion.Choices[0].Message.Content, completion.Choices[0].FinishReason
	r.CompletionTokens = completion.Usage.CompletionTokens
}

// askGo also returns each token's logprob and spelling.
func askGo(t *testing.T, url string, messages []message) (r reply, tokens []openai.ChatCompletionTokenLogprob) {
	params := greedy(messages)
	params.Logprobs = openai.Bool(true)
	completion, err := goClient(url).Chat.Completions.New(t.Context(), params)
	require.NoError(t, err)
	r.addCompletion(t, completion)
	r.addIDs(t, completion.RawJSON())
	return r, completion.Choices[0].Logprobs.Content
}

func streamGo(t *testing.T, url string, messages []message) (r reply) {
	params := greedy(messages)
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := goClient(url).Chat.Completions.NewStreaming(t.Context(), params)
	defer stream.Close()
	var sum openai.ChatCompletionAccumulator
	for stream.Next() {
		require.True(t, sum.AddChunk(stream.Current()))
		r.addIDs(t, stream.Current().RawJSON())
	}
	require.NoError(t, stream.Err())
	r.addCompletion(t, &sum.ChatCompletion)
	return r
}

// askPython returns the whole reply and the streamed one.
func askPython(t *testing.T, url string, messages []message) (replies []reply) {
	request, err := json.Marshal(map[string]any{"url": url + "/v1", "key": apiKey, "model": modelID, "messages": messages, "max_tokens": steps})
	require.NoError(t, err)
	script := exec.CommandContext(t.Context(), os.Getenv("STOIC_TEST_PYTHON"), "client.py")
	script.Stdin = bytes.NewReader(request)
	require.NoError(t, json.Unmarshal([]byte(output(t, script)), &replies))
	return replies
}

func TestTheSDKReportsADeviceThatFailsInMidStream(t *testing.T) {
	model, script := saying(t, "tiny", "abcde")
	client := goClient(serveHere(t, server.Config{Models: []server.Model{model}}))
	ask := func() (text, finish string, err error) {
		stream := client.Chat.Completions.NewStreaming(t.Context(), openai.ChatCompletionNewParams{
			Model: "tiny", MaxTokens: openai.Int(5), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hi")},
		})
		defer stream.Close()
		for stream.Next() {
			choice := stream.Current().Choices[0]
			text, finish = text+choice.Delta.Content, finish+choice.FinishReason
		}
		return text, finish, stream.Err()
	}

	script.FailAfter(3)
	text, finish, err := ask()
	require.ErrorContains(t, err, "the device failed")
	require.Equal(t, []string{"abc", ""}, []string{text, finish})

	text, finish, err = ask()
	require.NoError(t, err)
	require.Equal(t, []string{"abcde", "length"}, []string{text, finish})
}
