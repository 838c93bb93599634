package engine

import (
	"errors"
	"fmt"

	"github.com/stoic-llm/stoic/engine/budget"
	"github.com/stoic-llm/stoic/engine/internal/loop"
	"github.com/stoic-llm/stoic/engine/internal/prompt"
	"github.com/stoic-llm/stoic/engine/internal/reply"
	"github.com/stoic-llm/stoic/kernels"
)

// The engine's parts cannot import this package, and its API names none of their
// types. This file converts between the two, and decides nothing.

func (r *Request) forPrompt(account *budget.Account, stopTokens map[int32]bool) *prompt.Request {
	return &prompt.Request{
		Account: account, Messages: convertAll(r.Messages, Message.forPrompt),
		Truncate: r.Truncate, TruncationSide: r.TruncationSide, LogprobStart: r.LogprobStart,
		BarePrompt: r.BarePrompt, Ending: prompt.Ending(r.Ending), TemplateArgs: r.TemplateArgs,
		Tools:      convertAll(r.Tools, func(tool Tool) prompt.Tool { return prompt.Tool(tool) }),
		ToolChoice: prompt.ToolChoice(r.ToolChoice), ToolName: r.ToolName, SingleToolCall: r.SingleToolCall, Schema: r.Schema,
		Regex: r.Regex, OneOf: r.OneOf, Confined: len(r.AllowedTokens) > 0,
		MinTokens: r.MinTokens, MaxTokens: r.MaxTokens, PromptOnly: r.PromptOnly, IgnoreEOS: r.IgnoreEOS, StopTokens: stopTokens,
	}
}

func (m Message) forPrompt() prompt.Message {
	return prompt.Message{
		Role: m.Role, Name: m.Name, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID,
		ToolCalls: convertAll(m.ToolCalls, func(call ToolCall) prompt.ToolCall { return prompt.ToolCall(call) }),
		Parts: convertAll(m.Parts, func(part Part) any {
			switch part := part.(type) {
			case Text:
				return string(part)
			case Image:
				return []byte(part)
			}
			return nil
		}),
	}
}

func (r *Request) forReply(rawPrompt string, stops *reply.Stops) reply.Options {
	return reply.Options{
		Stops: stops, KeepStop: r.KeepStop, KeepSpecialTokens: r.KeepSpecialTokens, Echo: r.Echo,
		RawPrompt: rawPrompt, NewMessage: len(r.Messages) > 0 && r.Ending != ContinueTurn, PromptLogprobs: or(r.PromptLogprobs, 0),
	}
}

func (m *instance) publicEvent(e *reply.Event) Event {
	event := Event{
		Choice: e.Choice, Text: e.Text, Reasoning: e.Reasoning, Echo: e.Echo, Finish: FinishReason(e.Finish), Stop: e.Stop,
		ToolCalls: convertAll(e.ToolCalls, func(delta reply.ToolCallDelta) ToolCallDelta { return ToolCallDelta(delta) }),
	}
	if e.HasToken {
		event.Token = new(m.publicResult(e.Token, e.Scored))
	}
	return event
}

func (m *instance) publicResult(result kernels.Result, scored bool) Token {
	token := m.publicToken(result.Candidate, scored)
	if len(result.Top) > 0 {
		token.Top = convertAll(result.Top, func(c kernels.Candidate) Token { return m.publicToken(c, scored) })
	}
	return token
}

func (m *instance) publicToken(c kernels.Candidate, scored bool) Token {
	token := Token{ID: int(c.Token), Bytes: m.tokenizer.Bytes(c.Token), Scored: scored}
	if scored {
		token.Logprob = float64(c.Logprob)
	}
	return token
}

func publicStats(s loop.Stats) Stats {
	return Stats{
		Running: s.Running, Waiting: s.Waiting, CacheUsage: s.CacheUsage, StateUsage: s.StateUsage, Snapshots: s.Snapshots,
		Steps: s.Steps, Preemptions: s.Preemptions, EncodedImages: s.EncodedImages,
		PromptTokens: s.PromptTokens, CachedTokens: s.CachedTokens, GeneratedTokens: s.GeneratedTokens,
		Drafts: s.Drafts, DraftTokens: s.DraftTokens, AcceptedTokens: s.AcceptedTokens, acceptedAt: s.AcceptedAt,
	}
}

// publicError leaves nil, and errors that are not a part's own, as they are.
func publicError(err error) error {
	if refusal, ok := errors.AsType[*prompt.Error](err); ok {
		return &RequestError{Param: refusal.Param, Message: refusal.Message, tooLong: refusal.TooLong}
	}
	if failure, ok := errors.AsType[*loop.DeviceError](err); ok {
		return fmt.Errorf("%w: %w", ErrDevice, failure.Cause)
	}
	switch {
	case errors.Is(err, loop.ErrQueueFull):
		return ErrQueueFull
	case errors.Is(err, budget.ErrFull):
		return fmt.Errorf("%w: %w", err, ErrQueueFull)
	case errors.Is(err, loop.ErrClosed):
		return errModelClosed
	}
	return err
}

// convertAll keeps a nil slice nil, and an empty one empty.
func convertAll[From, To any](values []From, convert func(From) To) []To {
	if values == nil {
		return nil
	}
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}
