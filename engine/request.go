package engine

import "encoding/json"

// Request asks for one or more continuations of a prompt. It holds exactly one
// of Prompt, Tokens and Messages. A nil option takes the default of the model's
// generation_config.json.
type Request struct {
	// Prompt is raw text. The spelling of a special token in it is that token.
	Prompt string
	// Tokens is a prompt that is already tokenised.
	Tokens []int
	// Messages is a conversation, which the model's chat template renders. The
	// spelling of a special token in a message stays text.
	Messages []Message

	// BarePrompt keeps the tokenizer from adding its own special tokens, such
	// as BOS, to Prompt.
	BarePrompt bool
	// Truncate cuts a longer prompt to so many tokens, or with -1 to the most that leave
	// the reply a token, or its MinTokens. By default, a prompt that is too long is refused
	// with [ErrContextLength]. The tokenizer's own special tokens stay, and a cut that would
	// take any of a picture is refused.
	Truncate int
	// TruncationSide is "left", the default, to drop the prompt's start, or "right".
	TruncationSide string
	// Ending says how the rendering of Messages ends.
	Ending Ending
	// TemplateArgs are further variables for the chat template, such as
	// "enable_thinking". Values are those that encoding/json decodes; a
	// json.RawMessage keeps the order of its keys.
	TemplateArgs map[string]any

	// Tools are the functions that the model may call. They need Messages.
	Tools []Tool
	// ToolChoice says whether the model may, must or must not call them.
	ToolChoice ToolChoice
	// ToolName, if set, makes the reply exactly one call of the tool of that name.
	ToolName string
	// SingleToolCall allows a reply one call at most.
	SingleToolCall bool
	// Schema is a JSON Schema that the answer must fit: {"type":"object"} for any
	// object. It does not bind the model's reasoning, or its tool calls.
	Schema json.RawMessage
	// Regex is a regular expression that the whole answer must match, and OneOf lists
	// the texts that it may be. A request has at most one of Schema, Regex and OneOf,
	// and the last two allow no tool calls.
	Regex string
	OneOf []string

	// N is the number of choices, from 1 to 128. Zero means 1.
	N int
	// MaxTokens limits each choice. Zero, or more than the context has room
	// for, means all of that room.
	MaxTokens int
	// PromptOnly generates nothing. With Echo and Logprobs it scores a prompt.
	PromptOnly bool
	// MinTokens is how many tokens a choice has before anything may stop it.
	MinTokens int
	// Stop ends a choice where its text first holds one of these strings. They are
	// not looked for in its reasoning or its tool calls. One that holds a special token's
	// spelling matches that token, even where the text leaves it out.
	Stop []string
	// StopTokens ends a choice at one of these ids.
	StopTokens []int
	// IgnoreEOS lets a choice run past the model's end-of-sequence tokens.
	IgnoreEOS bool
	// KeepStop leaves the stop string or stop token in the text.
	KeepStop bool
	// KeepSpecialTokens spells special tokens out in the text.
	KeepSpecialTokens bool

	// Temperature is 0, which picks the likeliest token, or more.
	Temperature *float64
	// TopK keeps the likeliest k tokens. 0 and -1 turn it off.
	TopK *int
	// TopP, from 0 to 1, keeps the fewest tokens that hold that probability.
	TopP *float64
	// MinP, from 0 to 1, drops tokens below that share of the top probability.
	MinP *float64
	// RepetitionPenalty, above 0, scales the logits of tokens in the prompt or
	// the reply. 1 turns it off.
	RepetitionPenalty *float64
	// PresencePenalty, from -2 to 2, is taken from the logit of each token
	// that the reply holds.
	PresencePenalty *float64
	// FrequencyPenalty, from -2 to 2, is taken once for each time that the
	// reply holds the token.
	FrequencyPenalty *float64
	// LogitBias, from -100 to 100, is added to the logits of the given ids.
	LogitBias map[int]float64
	// AllowedTokens, unless empty, are the only ids that may be drawn. A choice can end
	// at a stop token only if that is among them.
	AllowedTokens []int
	// Seed makes sampling repeatable. Nil picks one at random.
	Seed *int64

	// Logprobs fills in each token's Logprob.
	Logprobs bool
	// TopLogprobs, at most 20, is how many alternatives come with each Logprob.
	TopLogprobs int
	// Echo starts each choice with the events of the prompt's tokens.
	Echo bool
	// PromptLogprobs scores the prompt for [Stream.PromptLogprob], with so many
	// alternatives for each token, from 0 to 20.
	PromptLogprobs *int
	// LogprobStart is the index of the prompt's last token that needs no score, or -1 for
	// all of them. The prefix cache can supply what lies before it. It needs PromptLogprobs,
	// or Echo and Logprobs.
	LogprobStart *int
	// LogprobsMode says what every Logprob holds. The default is the model's.
	//
	//   - "raw_logprobs": the model's own.
	//   - "processed_logprobs": those that tokens are drawn with, after bias, penalties,
	//     constraints, temperature and filters. A token that those rule out has minus
	//     infinity. Temperature 0 counts as 1, without TopK, TopP and MinP.
	//   - "raw_logits" and "processed_logits": the same, before they are normalised.
	//
	// A prompt's scores are processed only if LogprobStart is set. The tokens after that
	// one then score as they would have as the reply to those up to it.
	LogprobsMode string

	// CacheSalt confines prefix-cache hits to requests with the same salt.
	CacheSalt string
}

// Prompt is one prompt of a batch. It holds one of Text and Tokens, which are like a
// [Request]'s Prompt and Tokens, or neither if the request has Messages.
type Prompt struct {
	Text   string
	Tokens []int
	// Seed, unless nil, replaces the request's.
	Seed *int64
}

// Ending is the way that a rendered conversation ends.
type Ending int

const (
	// NewTurn opens a turn for the assistant.
	NewTurn Ending = iota
	// ContinueTurn leaves the last message open, for the model to continue.
	ContinueTurn
	// ClosedTurn ends with the last message's own closing tokens.
	ClosedTurn
)

// Message is one turn of a conversation.
type Message struct {
	// Role is "system", "developer", "user", "assistant" or "tool".
	Role string
	// Name tells apart speakers of one role, for templates that show it.
	Name string
	// Parts is the content. Adjacent text parts are joined by a newline, unless the
	// chat template takes a list of parts and joins them itself.
	Parts []Part
	// Reasoning is what an assistant thought before it answered.
	Reasoning string
	// ToolCalls are the calls that an assistant made.
	ToolCalls []ToolCall
	// ToolCallID names the call whose result a tool's message holds.
	ToolCallID string
}

// Part is a piece of a message's content. It is a [Text] or an [Image].
type Part interface{ isPart() }

// Text is a part that is plain text.
type Text string

func (Text) isPart() {}

// Image is a part that is a picture: the bytes of a JPEG, PNG, WebP or GIF file.
type Image []byte

func (Image) isPart() {}

// TextMessage returns a message that holds only text.
func TextMessage(role, text string) Message {
	return Message{Role: role, Parts: []Part{Text(text)}}
}
