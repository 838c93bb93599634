package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stoic-llm/stoic/models/chat"
	"github.com/stoic-llm/stoic/models/tokenizer"
)

// Tokenize returns the prompt that Generate would run, however long it is. Very
// long prompts take turns, and cancelling ctx ends the wait for one.
func (m *Model) Tokenize(ctx context.Context, request Request) ([]int, error) {
	tokens, _, err := m.encode(ctx, &request)
	return convert[int](tokens), err
}

// Detokenize returns the text of tokens, with special ones spelled out.
func (m *Model) Detokenize(tokens []int) (string, error) {
	if err := checkIDs("tokens", tokens, max(m.vocabulary, m.tokenizer.Size())); err != nil {
		return "", err
	}
	decoder := m.tokenizer.NewDecoder(tokenizer.DecodeOptions{KeepSpecial: true, Start: true})
	var text strings.Builder
	for _, id := range tokens {
		text.WriteString(decoder.Push(int32(id)))
	}
	return text.String() + decoder.Flush(), nil
}

// Spellings returns the tokens' entries in the tokenizer's vocabulary.
func (m *Model) Spellings(tokens []int) ([]string, error) {
	if err := checkIDs("tokens", tokens, max(m.vocabulary, m.tokenizer.Size())); err != nil {
		return nil, err
	}
	spellings := make([]string, len(tokens))
	for i, id := range tokens {
		spellings[i] = m.tokenizer.Spelling(int32(id))
	}
	return spellings, nil
}

// promptParam names the parameter that holds a request's prompt.
func (r *Request) promptParam() string {
	if r.Messages != nil && r.Prompt == "" && len(r.Tokens) == 0 {
		return "messages"
	}
	return "prompt"
}

// textBytes is the size of what must be tokenised.
func (r *Request) textBytes() int {
	size := len(r.Prompt)
	for _, tool := range r.Tools {
		size += len(tool.Description) + len(tool.Parameters)
	}
	for _, message := range r.Messages {
		size += len(message.Reasoning)
		for _, call := range message.ToolCalls {
			size += len(call.Arguments)
		}
		for _, part := range message.Parts {
			text, _ := part.(Text)
			size += len(text)
		}
	}
	return size
}

func (m *Model) encode(ctx context.Context, request *Request) (tokens []int32, attachments []attachment, err error) {
	const longPromptBytes = 512 << 10
	if request.textBytes() > longPromptBytes {
		select {
		case m.engine.longPrompt <- struct{}{}:
			defer func() { <-m.engine.longPrompt }()
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}

	if err := request.checkTools(); err != nil {
		return nil, nil, err
	}
	hasText, hasTokens, hasMessages := request.Prompt != "", len(request.Tokens) > 0, len(request.Messages) > 0
	switch {
	case hasText && hasTokens, hasText && hasMessages, hasTokens && hasMessages:
		err = invalid("prompt", "a request holds only one of a prompt, tokens and messages")
	case hasTokens:
		tokens, err = convert[int32](request.Tokens), checkIDs("prompt", request.Tokens, m.vocabulary)
	case hasMessages:
		tokens, attachments, err = m.render(request)
	case hasText:
		if tokens, err = m.tokenizer.Encode(request.Prompt, !request.BarePrompt); err != nil {
			err = invalid("prompt", "prompt cannot be tokenised: %v", err)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	// Some tokenizers have added tokens that their model never got.
	return tokens, attachments, checkIDs(request.promptParam(), tokens, m.vocabulary)
}

func (m *Model) render(request *Request) (tokens []int32, attachments []attachment, err error) {
	messages := make([]chat.Message, len(request.Messages))
	for i := range messages {
		if messages[i], attachments, err = m.readMessage(&request.Messages[i], i, attachments); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case m.template == nil:
		return nil, nil, invalid("messages", "this model has no chat template; send a prompt, or load the model with a chat template")
	case request.Ending < NewTurn || request.Ending > ClosedTurn:
		return nil, nil, invalid("add_generation_prompt", "ending %d is unknown", request.Ending)
	}
	template := m.templateFor(request)
	for i := range messages {
		if messages[i].Calls, err = readCalls(request, i, template.Habits()); err != nil {
			return nil, nil, err
		}
	}
	opts := chat.Options{
		AddGenerationPrompt: request.Ending == NewTurn, ContinueFinalMessage: request.Ending == ContinueTurn,
		Args: request.TemplateArgs,
	}
	for _, tool := range request.Tools {
		opts.Tools = append(opts.Tools, chat.Tool{Name: tool.Name, Description: tool.Description, Parameters: tool.Parameters})
	}
	if tokens, err = template.Encode(messages, opts); err != nil {
		return nil, nil, invalid("messages", "%v", err)
	}
	if len(attachments) > 0 {
		tokens, err = m.expand(tokens, attachments)
	}
	return tokens, attachments, err
}

func (m *Model) templateFor(request *Request) *chat.Template {
	if len(request.Tools) > 0 {
		return m.template.ForTools()
	}
	return m.template
}

// readCalls returns a message's calls, unless the prompt would lose them.
func readCalls(request *Request, index int, habits chat.Habits) (calls []chat.Call, err error) {
	message := &request.Messages[index]
	if len(message.ToolCalls) == 0 {
		return nil, nil
	}
	param := fmt.Sprintf("messages[%d].tool_calls", index)
	switch {
	case message.Role != "assistant":
		return nil, invalid(param, "%s is in a message of the %s; only the assistant makes calls", param, message.Role)
	case habits.Call == "":
		return nil, invalid(param, "%s would be lost: this model's chat template does not show calls; load the model with one that does", param)
	case request.Ending == ContinueTurn && index == len(request.Messages)-1:
		return nil, invalid(param, "continue_final_message cannot continue a message that has tool calls")
	}
	for i, call := range message.ToolCalls {
		function := fmt.Sprintf("%s[%d].function", param, i)
		arguments := []byte(cmp.Or(strings.TrimSpace(call.Arguments), "{}"))
		switch {
		case call.Name == "":
			return nil, invalid(function+".name", "%s.name is empty", function)
		case arguments[0] != '{' || !json.Valid(arguments):
			return nil, invalid(function+".arguments", "%s.arguments must be the text of a JSON object", function)
		}
		calls = append(calls, chat.Call{ID: call.ID, Name: call.Name, Arguments: arguments})
	}
	return calls, nil
}

var roles = []string{"system", "developer", "user", "assistant", "tool"}

// readMessage joins a message's runs of text, so that the template's guard sees a
// special token that parts spell between them, and appends its pictures.
func (m *Model) readMessage(message *Message, index int, attachments []attachment) (chat.Message, []attachment, error) {
	turn := chat.Message{Role: message.Role, Name: message.Name, Reasoning: message.Reasoning, CallID: message.ToolCallID}
	if !slices.Contains(roles, message.Role) {
		param := fmt.Sprintf("messages[%d].role", index)
		return turn, nil, invalid(param, "%s is %.40q; it must be one of %s", param, message.Role, strings.Join(roles, ", "))
	}
	var text strings.Builder
	endText := func() {
		if text.Len() > 0 {
			turn.Parts = append(turn.Parts, chat.Part{Text: text.String()})
			text.Reset()
		}
	}
	for i, part := range message.Parts {
		if part, ok := part.(Text); ok {
			text.WriteString(string(part))
			continue
		}
		param := fmt.Sprintf("messages[%d].content[%d]", index, i)
		file, ok := part.(Image)
		if !ok {
			return turn, nil, invalid(param, "%s is neither text nor a picture", param)
		}
		picture, err := m.inspect(param, file, len(attachments))
		if err != nil {
			return turn, nil, err
		}
		endText()
		turn.Parts, attachments = append(turn.Parts, chat.Part{Picture: true}), append(attachments, picture)
	}
	if turn.Parts == nil {
		turn.Content = text.String()
	} else {
		endText()
	}
	return turn, attachments, nil
}

func checkIDs[T int | int32](param string, ids []T, size int) error {
	for _, id := range ids {
		if id < 0 || int(id) >= size {
			return invalid(param, "%s holds the token id %d; this model's ids are from 0 to %d", param, id, size-1)
		}
	}
	return nil
}

func convert[To, From int | int32](ids []From) []To {
	converted := make([]To, len(ids))
	for i, id := range ids {
		converted[i] = To(id)
	}
	return converted
}
