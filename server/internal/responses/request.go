package responses

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/stoic-llm/stoic/engine"
	"github.com/stoic-llm/stoic/server/internal/fields"
	"github.com/stoic-llm/stoic/server/internal/generation"
	"github.com/stoic-llm/stoic/server/internal/options"
)

// request is what a body asks for.
type request struct {
	generation.Request
	// echo is the part of the response that repeats the request.
	echo  wireSettings
	tools toolbox
	// items is the conversation, if the response is to be stored.
	items []generation.Turn
	// recalledBytes is the size of what the conversation has taken from the store.
	recalledBytes int
}

// keptBytes is about how much of the request is held while its response is made.
func (r *request) keptBytes() int {
	const copies = 3 // a stream repeats the settings
	settings, _ := json.Marshal(r.echo)
	return copies*len(settings) + sizeOf(r.items)
}

// readRequest reads a body. recall returns the stored response of an id, or nil.
func readRequest(o fields.Object, recall func(id string) *record) *request {
	r := &request{}
	var req engine.Request
	req, r.Renamed = options.Read(o, "logprobs_mode")
	r.Stream = o.Flag("stream", false)
	o.RefuseUnless("n", "a response has one choice", "1")
	o.RefuseUnless("background", "stream the response, or wait for it", "false")
	o.RefuseUnless("conversation", "use previous_response_id")
	o.RefuseUnless("prompt", "use instructions and input")
	o.RefuseUnless("messages", "use input")
	o.RefuseUnless("context_management", "shorten the input yourself", "[]")
	o.OneOf("truncation", "auto", "disabled")

	req.MaxTokens = max(options.TokenLimit(o, 1, options.NoLimit), 0)
	req.TopLogprobs = options.TopLogprobs(o, "top_logprobs")
	req.LogprobsMode = o.Text("logprobs_mode")
	include := fields.Optional[[]string](o, "include", "a list of strings")
	req.Logprobs = req.TopLogprobs > 0 || include != nil && slices.Contains(*include, "message.output_text.logprobs")
	options.RefuseThinkingBudget(o)
	req.TemplateArgs = options.TemplateArgs(o, "")
	r.echo = readSettings(o, &req)
	r.readText(o.Object("text"), &req)

	r.tools.add(o, "")
	items := r.readItems(o, recall)
	r.Renamed = append(r.Renamed, r.tools.offer(o, &req)...)
	r.echo.Tools, r.echo.ToolChoice = append([]any{}, r.tools.echo...), r.tools.choice
	if r.echo.Store {
		r.items = items
	}
	if instructions := r.echo.Instructions; instructions != nil && *instructions != "" {
		items = slices.Concat([]generation.Turn{{Param: "instructions", Role: "system", Parts: []generation.Part{{Text: *instructions}}}}, items)
	}
	r.Converse(req, joinItems(items), "input")
	return r
}

func readSettings(o fields.Object, req *engine.Request) wireSettings {
	text := func(o fields.Object, name string) *string { return fields.Optional[string](o, name, "a string") }
	s := wireSettings{
		Instructions: text(o, "instructions"), Previous: text(o, "previous_response_id"),
		Store: o.Flag("store", true), Parallel: o.Flag("parallel_tool_calls", true), Truncation: "disabled", ServiceTier: "default",
		Temperature: req.Temperature, TopP: req.TopP, TopLogprobs: req.TopLogprobs,
		Presence: *cmp.Or(req.PresencePenalty, new(0.0)), Frequency: *cmp.Or(req.FrequencyPenalty, new(0.0)),
		MaxToolCalls: o.Integer("max_tool_calls"), SafetyIdentifier: text(o, "safety_identifier"), CacheKey: text(o, "prompt_cache_key"),
		Metadata: *cmp.Or(fields.Optional[map[string]string](o, "metadata", "an object of strings"), &map[string]string{}),
	}
	req.SingleToolCall = !s.Parallel
	if req.MaxTokens > 0 {
		s.MaxTokens = new(req.MaxTokens)
	}
	if effort, ok := req.TemplateArgs["reasoning_effort"].(string); ok {
		s.Reasoning.Effort = &effort
	}
	return s
}

// readText reads how the answer is to be written.
func (r *request) readText(text fields.Object, req *engine.Request) {
	if verbosity := text.OneOf("verbosity", "low", "medium", "high"); verbosity != "" {
		req.TemplateArgs["verbosity"], r.echo.Text.Verbosity = verbosity, verbosity
	}
	format := text.Object("format")
	if len(format.All()) > 0 {
		format.Require("type")
	}
	kind := cmp.Or(format.OneOf("type", "text", "json_object", "json_schema"), "text")
	r.echo.Text.Format = wireFormat{Type: kind}
	switch kind {
	case "json_object":
		r.Renamed = append(r.Renamed, options.SetSchema(req, text, "format", []byte(options.AnyObject))...)
	case "json_schema":
		format.Require("schema")
		schema := bytes.Clone(format.Raw("schema"))
		r.Renamed = append(r.Renamed, options.SetSchema(req, format, "schema", schema)...)
		r.echo.Text.Format = wireSchemaFormat{
			Type: kind, Name: format.Text("name"), Schema: schema, Strict: format.Flag("strict", false),
			Description: fields.Optional[string](format, "description", "a string"),
		}
	}
}
