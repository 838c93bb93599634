package anthropic

import (
	"bytes"
	"encoding/json"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/catalog"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// signature stands in each thinking block, since clients send back only those that have one.
const signature = "unsigned"

// reply builds a message from blocks, and tells a stream, if it has one, of each change.
type reply struct {
	generation         *generation.Generation
	blocks             generation.Blocks
	message            wireMessage
	maxTokens, context int

	events *transport.EventWriter // nil unless it is streamed
	begun  bool                   // message_start has been sent
}

func newReply(x *transport.Exchange, model *catalog.Model, g *generation.Generation, maxTokens int) *reply {
	r := &reply{generation: g, maxTokens: maxTokens, context: model.Info().MaxModelLen, message: wireMessage{
		ID: "msg_" + x.ID, Type: "message", Role: "assistant", Model: model.Name(), Content: []wireBlock{},
		Fingerprint: g.Fingerprint(), Seed: g.Seed(0), Now: g.Now(),
	}}
	r.blocks.Writer = r
	return r
}

func (r *reply) stream(w *transport.EventWriter) error {
	r.events = w
	w.OnFailure = func(e *transport.Error) { w.AddNamed("error", failure(e)) }
	usage, err := r.generation.Relay(w, r.blocks.Add, func() { r.send(wireEvent{Type: "ping"}) })
	if err == nil {
		r.finish(usage)
	}
	return err
}

// send holds message_start back until there is another event. By then the prompt has been
// looked up in the cache, unless the event is a ping.
func (r *reply) send(event wireEvent) {
	if r.events == nil {
		return
	}
	if !r.begun {
		r.begun = true
		r.message.Usage = usageOf(engine.Usage{PromptTokens: r.generation.PromptTokens(0), CachedTokens: r.generation.CachedTokens(0)})
		r.send(wireEvent{Type: "message_start", Message: &r.message})
	}
	r.events.AddNamed(event.Type, event)
}

func (r *reply) sendDelta(b *generation.Block, delta wireBlock) {
	r.send(wireEvent{Type: "content_block_delta", Index: &b.Index, Delta: delta})
}

func (r *reply) Begin(b *generation.Block) {
	r.send(wireEvent{Type: "content_block_start", Index: &b.Index, Block: new(contentOf(b, ""))})
}

// Grow sends nothing of a call. Clients fail on input that is not JSON, and only its end shows that.
func (r *reply) Grow(b *generation.Block, more string) {
	switch b.Kind {
	case generation.Thought:
		r.sendDelta(b, wireBlock{Type: "thinking_delta", Thinking: &more})
	case generation.Text:
		r.sendDelta(b, wireBlock{Type: "text_delta", Text: &more})
	case generation.Call:
	}
}

func (r *reply) End(b *generation.Block) {
	content := contentOf(b, signature)
	switch b.Kind {
	case generation.Thought:
		r.sendDelta(b, wireBlock{Type: "signature_delta", Signature: content.Signature})
	case generation.Call:
		r.sendDelta(b, wireBlock{Type: "input_json_delta", PartialJSON: new(string(content.Input))})
	case generation.Text:
	}
	r.send(wireEvent{Type: "content_block_stop", Index: &b.Index})
	r.message.Content = append(r.message.Content, content)
}

func (r *reply) finish(usage engine.Usage) {
	reason := "end_turn"
	switch finish := r.blocks.Finish; {
	case finish == engine.FinishToolCalls:
		reason = "tool_use"
	case finish == engine.FinishLength && usage.CompletionTokens != r.maxTokens && usage.PromptTokens+usage.CompletionTokens >= r.context:
		reason = "model_context_window_exceeded"
	case finish == engine.FinishLength:
		reason = "max_tokens"
	case r.blocks.Stop != "":
		reason, r.message.Sequence = "stop_sequence", &r.blocks.Stop
	}
	r.message.Reason, r.message.Usage = &reason, usageOf(usage)
	r.send(wireEvent{Type: "message_delta", Delta: r.message.wireStop, Usage: &r.message.Usage})
	r.send(wireEvent{Type: "message_stop"})
}

func contentOf(b *generation.Block, signature string) wireBlock {
	switch b.Kind {
	case generation.Thought:
		return wireBlock{Type: "thinking", Thinking: new(string(b.Text)), Signature: &signature}
	case generation.Call:
		return wireBlock{Type: "tool_use", ID: b.CallID, Name: &b.Name, Input: inputOf(b.Text)}
	default:
		return wireBlock{Type: "text", Text: new(string(b.Text))}
	}
}

// inputOf keeps arguments that are no JSON object, such as those that were cut off, as a string in one.
func inputOf(arguments []byte) json.RawMessage {
	switch arguments = bytes.TrimSpace(arguments); {
	case len(arguments) == 0:
		return []byte("{}")
	case arguments[0] == '{' && json.Valid(arguments):
		return arguments
	}
	return transport.Marshal(map[string]string{"invalid_json": string(arguments)})
}

func usageOf(u engine.Usage) wireUsage {
	return wireUsage{Input: u.PromptTokens - u.CachedTokens, CacheRead: u.CachedTokens, Output: u.CompletionTokens}
}
