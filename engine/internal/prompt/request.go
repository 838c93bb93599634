package prompt

import (
	"encoding/json"

	"github.com/stoic-llm/stoic/engine/budget"
)

// Request is the part of an engine.Request that a prompt depends on. That type
// documents the fields.
type Request struct {
	// Account pays for the prompts' memory, and its budget runs the work.
	Account *budget.Account

	Messages []Message

	Truncate       int
	TruncationSide string
	LogprobStart   *int
	// Rescores says that the tokens after LogprobStart get processed scores, as a reply would.
	Rescores bool

	BarePrompt   bool
	Ending       Ending
	TemplateArgs map[string]any

	Tools          []Tool
	ToolChoice     ToolChoice
	ToolName       string
	SingleToolCall bool
	Schema         json.RawMessage
	Regex          string
	OneOf          []string
	// Confined says that the request has AllowedTokens.
	Confined bool

	MinTokens, MaxTokens  int
	PromptOnly, IgnoreEOS bool
	// StopTokens has every id that ends a reply, the model's own included.
	StopTokens map[int32]bool
}

// Input is one of a request's raw prompts, or is empty if the request has messages.
type Input struct {
	Text   string
	Tokens []int
}

// Message is one turn of a conversation.
type Message struct {
	Role, Name string
	// Parts has a string for text, and a []byte for a picture's file. Anything else
	// is refused.
	Parts      []any
	Reasoning  string
	ToolCalls  []ToolCall
	ToolCallID string
}

// Tool converts from engine.Tool.
type Tool struct {
	Name, Description string
	Parameters        json.RawMessage
	Strict            bool
}

// ToolCall converts from engine.ToolCall.
type ToolCall struct{ ID, Name, Arguments string }

// Ending converts from engine.Ending, whose values are public and so never change.
type Ending int

const (
	newTurn Ending = iota
	continueTurn
	closedTurn
)

// ToolChoice converts from engine.ToolChoice, likewise.
type ToolChoice int

const (
	toolsAuto ToolChoice = iota
	toolsNone
	toolsRequired
)

// promptParam names the parameter that holds the request's prompt.
func (r *Request) promptParam(in Input) string {
	if r.Messages != nil && in.Text == "" && len(in.Tokens) == 0 {
		return "messages"
	}
	return "prompt"
}

func (r *Request) mustCall() bool { return r.ToolChoice == toolsRequired || r.ToolName != "" }
