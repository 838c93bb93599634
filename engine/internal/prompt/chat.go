package prompt

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stoic-llm/stoic/models/chat"
)

// render passes a conversation through the chat template.
func (b *Builder) render(ctx context.Context, r *Request, limit int, keep truncation) (out tokenized, err error) {
	messages := make([]chat.Message, len(r.Messages))
	for i := range messages {
		if messages[i], out.attachments, err = b.readMessage(&r.Messages[i], i, out.attachments); err != nil {
			return out, err
		}
	}
	switch {
	case b.config.Template == nil:
		return out, Invalid("messages", "this model has no chat template; send a prompt, or load the model with a chat template")
	case r.Ending < newTurn || r.Ending > closedTurn:
		return out, Invalid("add_generation_prompt", "ending %d is unknown", r.Ending)
	}
	style := b.callStyle(r)
	if err := style.checkNames(r.Tools); err != nil {
		return out, err
	}
	for i := range messages {
		if messages[i].Calls, err = readCalls(ctx, r, i); err != nil {
			return out, err
		}
	}
	opts := chat.Options{
		AddGenerationPrompt: r.Ending == newTurn, ContinueFinalMessage: r.Ending == continueTurn,
		Args: r.TemplateArgs, Written: style.written,
	}
	for _, tool := range r.Tools {
		opts.Tools = append(opts.Tools, chat.Tool{Name: tool.Name, Description: tool.Description, Parameters: tool.Parameters})
	}
	rendered, err := b.templateFor(r).Render(ctx, messages, opts)
	switch {
	case ctx.Err() != nil:
		return out, ctx.Err()
	case err != nil:
		return out, Invalid("messages", "%v", err)
	}
	out.now = rendered.Now
	whole := true
	out.tokens, err = keep.encode(rendered.Text, limit, func(from, to, limit int) ([]int32, error) {
		whole = to-from == len(rendered.Text)
		return b.config.Tokenizer.EncodeChatWithin(ctx, limit, rendered.Text[from:to], shifted(rendered.Literal, -from))
	})
	if err == nil && len(out.attachments) > 0 {
		err = b.fitPictures(&out, keep, whole)
	}
	out.cutTo(keep, Cut{})
	return out, err
}

func (b *Builder) templateFor(r *Request) *chat.Template {
	if len(r.Tools) > 0 {
		return b.config.Template.ForTools()
	}
	return b.config.Template
}

var roles = []string{"system", "developer", "user", "assistant", "tool"}

// readMessage returns a message as the template takes it, and appends its pictures
// to attachments.
func (b *Builder) readMessage(message *Message, index int, attachments []attachment) (chat.Message, []attachment, error) {
	turn := chat.Message{Role: message.Role, Name: message.Name, Reasoning: message.Reasoning, CallID: message.ToolCallID}
	if !slices.Contains(roles, message.Role) {
		param := fmt.Sprintf("messages[%d].role", index)
		return turn, nil, Invalid(param, "%s is %.40q; it must be one of %s", param, message.Role, strings.Join(roles, ", "))
	}
	for i, part := range message.Parts {
		if part, ok := part.(string); ok {
			turn.Parts = append(turn.Parts, chat.Part{Text: part})
			continue
		}
		param := fmt.Sprintf("messages[%d].content[%d]", index, i)
		file, ok := part.([]byte)
		if !ok {
			return turn, nil, Invalid(param, "%s is neither text nor a picture", param)
		}
		picture, err := b.measurePicture(param, file, len(attachments))
		if err != nil {
			return turn, nil, err
		}
		turn.Parts, attachments = append(turn.Parts, chat.Part{Picture: true}), append(attachments, picture)
	}
	return turn, attachments, nil
}

// readCalls returns a message's tool calls.
func readCalls(ctx context.Context, r *Request, index int) (calls []chat.Call, err error) {
	message := &r.Messages[index]
	if len(message.ToolCalls) == 0 {
		return nil, nil
	}
	param := fmt.Sprintf("messages[%d].tool_calls", index)
	switch {
	case message.Role != "assistant":
		return nil, Invalid(param, "%s is in a message of the %s; only the assistant makes calls", param, message.Role)
	case r.Ending == continueTurn && index == len(r.Messages)-1:
		return nil, Invalid(param, "continue_final_message cannot continue a message that has tool calls")
	}
	for i, call := range message.ToolCalls {
		function := fmt.Sprintf("%s[%d].function", param, i)
		arguments := readArguments(ctx, call.Arguments)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case call.Name == "":
			return nil, Invalid(function+".name", "%s.name is empty", function)
		case arguments == nil:
			return nil, Invalid(function+".arguments", "%s.arguments must be the text of a JSON object", function)
		}
		calls = append(calls, chat.Call{ID: call.ID, Name: call.Name, Arguments: arguments})
	}
	return calls, nil
}
