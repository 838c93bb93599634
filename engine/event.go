package engine

import "time"

// Event is one token of one choice. A choice's events come in order, and are
// the same under any load; only their interleaving with other choices varies.
// Choices first appear in order of index.
type Event struct {
	// Choice is the index of the choice, from 0.
	Choice int
	// Text is what the choice's text grows by: always valid UTF-8, and empty
	// while a character, a possible stop string or a possible call is incomplete.
	Text string
	// Reasoning is what a chat model's thinking grows by. It comes before any Text.
	Reasoning string
	// ToolCalls is what the choice's calls grow by. [AppendToolCalls] joins them.
	ToolCalls []ToolCallDelta
	// Token is nil only in the last event of a PromptOnly request's choice.
	Token *Token
	// Echo is set on the events of the prompt's own tokens.
	Echo bool
	// Finish is set on a choice's last event, and on no other.
	Finish FinishReason
	// Stop is the stop string that ended the choice, if one did.
	Stop string
}

// Token is a token of a prompt or reply.
type Token struct {
	ID int
	// Bytes is what the token spells, which need not be whole characters. It
	// is shared, and must not be changed.
	Bytes []byte
	// Scored says that Logprob and Top are filled in. They are when the request
	// asked for them, except on a prompt's first token and those up to LogprobStart.
	Scored bool
	// Logprob is the model's own, before penalties, bias and temperature, unless
	// [Request.LogprobsMode] says otherwise.
	Logprob float64
	// Top lists the likeliest tokens at this place, likeliest first.
	Top []Token
}

// FinishReason says why a choice ended.
type FinishReason string

const (
	// FinishStop means an end-of-sequence token, a stop token or a stop string.
	FinishStop FinishReason = "stop"
	// FinishLength means MaxTokens, or the end of the context.
	FinishLength FinishReason = "length"
	// FinishToolCalls means that the model stopped after one or more whole calls.
	FinishToolCalls FinishReason = "tool_calls"
)

// Usage is what a request has consumed.
type Usage struct {
	// PromptTokens counts the prompt once, however many choices there are.
	PromptTokens int
	// CachedTokens is how many of them the prefix cache supplied.
	CachedTokens int
	// CompletionTokens counts the generated tokens of all choices.
	CompletionTokens int
	// ReasoningTokens is how many of them were thinking, its tags included.
	ReasoningTokens int
	// QueueTime is how long the request waited for its first step.
	QueueTime time.Duration
}
