package responses

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/openai"
	"github.com/stoic-llm/stoic/server/internal/transport"
)

// reply builds a response from blocks, and tells a stream, if it has one, of each change.
type reply struct {
	generation *generation.Generation
	blocks     generation.Blocks
	response   wireResponse
	origins    map[string]toolOrigin
	scores     scores
	open       wireItem // the item that is being written, as it began

	items []generation.Turn // the conversation, to which the output is added
	keep  func(*record)     // nil unless the response is stored

	events *transport.EventWriter // nil unless it is streamed
	sent   int
}

func newReply(x *transport.Exchange, req *request, g *generation.Generation, logprobs bool) *reply {
	r := &reply{generation: g, origins: req.tools.origins, items: req.items, scores: scores{wanted: logprobs}, response: wireResponse{
		// The id is not the request's, which a client may choose, and so repeat.
		ID: responsePrefix + rand.Text(), Object: "response", CreatedAt: x.Arrived.Unix(), Status: "in_progress",
		Model: req.Model.Name(), Output: []wireItem{}, wireSettings: req.echo,
		Fingerprint: g.Fingerprint(), Seed: g.Seed(0), Now: g.Now(),
	}}
	info := req.Model.Info()
	r.response.Temperature, r.response.TopP = cmp.Or(req.echo.Temperature, &info.Temperature), cmp.Or(req.echo.TopP, &info.TopP)
	r.blocks.Writer = r
	return r
}

// add takes in an event, and returns about how many bytes it has kept.
func (r *reply) add(event engine.Event) (kept int) {
	return r.scores.add(event) + r.blocks.Add(event)
}

func (r *reply) stream(w *transport.EventWriter) error {
	r.events, w.OnFailure = w, r.fail
	// Some clients give up on a stream that has had no event for long, whatever comments it has had.
	progress := func() { r.send(wireEvent{Type: "response.in_progress", Response: &r.response}) }
	r.send(wireEvent{Type: "response.created", Response: &r.response})
	progress()
	usage, err := r.generation.Relay(w, r.add, progress)
	if err != nil {
		return err
	}
	body := r.finish(usage)
	r.send(wireEvent{Type: "response." + r.response.Status, Response: json.RawMessage(body)})
	w.AddDone()
	return nil
}

func (r *reply) send(event wireEvent) {
	if r.events != nil {
		event.Sequence = r.sent
		r.events.AddNamed(event.Type, event)
		r.sent++
	}
}

// finish completes the response, stores it, and returns its JSON.
func (r *reply) finish(usage engine.Usage) []byte {
	w := &r.response
	w.Usage = &wireUsage{Input: usage.PromptTokens, Output: usage.CompletionTokens, Total: usage.PromptTokens + usage.CompletionTokens}
	w.Usage.InputDetails.Cached, w.Usage.OutputDetails.Reasoning = usage.CachedTokens, usage.ReasoningTokens
	if r.blocks.Finish == engine.FinishLength {
		w.Status, w.Incomplete = "incomplete", &wireIncomplete{"max_output_tokens"}
	} else {
		w.Status, w.CompletedAt = "completed", new(time.Now().Unix())
	}
	body := transport.Marshal(w)
	if r.keep != nil {
		r.keep(&record{id: w.ID, body: body, items: r.items, outputs: len(w.Output)})
	}
	return body
}

func (r *reply) fail(e *transport.Error) {
	var body struct{ Error json.RawMessage }
	_ = json.Unmarshal(openai.ErrorBody(e), &body) // it is our own
	r.send(wireEvent{Type: "error", Code: e.Code, Message: e.Message, Error: body.Error})

	code := "server_error" // a response's error has one of few codes
	if e.Status == fasthttp.StatusTooManyRequests {
		code = "rate_limit_exceeded"
	}
	r.response.Status, r.response.Error = "failed", &wireFailure{code, e.Message}
	r.send(wireEvent{Type: "response.failed", Response: &r.response})
	r.events.AddDone()
}
